add_library(cohort)
add_library(cohort::cohort ALIAS cohort)
cohort_library_defaults(cohort)

target_include_directories(cohort
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cohort
  # The package makes this of those below that depend on which languages its user has enabled.
  INTERFACE $<INSTALL_INTERFACE:cohort::dependencies>
  PUBLIC $<BUILD_INTERFACE:MPI::MPI_CXX> $<BUILD_INTERFACE:cereal::cereal>
  PRIVATE cohort::cblas $<BUILD_INTERFACE:Boost::context> $<BUILD_INTERFACE:Threads::Threads>
          fmt::fmt ${CMAKE_DL_LIBS}
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# A parent project with no build type would otherwise get kernels that are not optimised.
target_compile_options(cohort PRIVATE $<$<CONFIG:>:-O3>)
target_compile_options(cohort PRIVATE ${cohort_library_options})

foreach(layer core gpu serial tensor autograd comm trace nn optim io rpc rpc/references
              data_parallel model_parallel checkpoint differentiable surrogate)
  add_subdirectory(${layer})
endforeach()
add_subdirectory(c)
cohort_build_device_objects()
cohort_join_sources(cohort)
cohort_limit_exports(cohort)

if(COHORT_WITH_FORTRAN)
  add_subdirectory(fortran)
endif()

if(COHORT_WITH_LIBTORCH)
  add_subdirectory(libtorch)
endif()

if(COHORT_WITH_ONNXRUNTIME)
  add_subdirectory(onnxruntime)
endif()
