# A library of its own, so that tests can give it a job of any size, or an MPI that damages data.
add_library(cohort_info STATIC advice.cpp command.cpp report.cpp self_check.cpp survey.cpp
                               thread_levels.cpp)
cohort_target_defaults(cohort_info)
target_include_directories(cohort_info PUBLIC ${PROJECT_SOURCE_DIR}/tools
                                       PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_compile_definitions(cohort_info PRIVATE PROJECT_VERSION="${PROJECT_VERSION}")
target_link_libraries(cohort_info
  PUBLIC cohort_static
  PRIVATE CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# These are slow to optimise and run once.
set_source_files_properties(advice.cpp command.cpp report.cpp survey.cpp thread_levels.cpp
                            PROPERTIES COMPILE_OPTIONS -O0)

add_executable(cohort-info main.cpp)
cohort_target_defaults(cohort-info)
target_link_libraries(cohort-info PRIVATE cohort_info)

if(COHORT_INSTALL)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(cohort-info PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}"
                                               INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS cohort-info)
endif()
