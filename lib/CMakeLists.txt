add_library(cohort)
add_library(cohort::cohort ALIAS cohort)
cohort_target_defaults(cohort)
set_target_properties(cohort PROPERTIES POSITION_INDEPENDENT_CODE ON)

target_include_directories(cohort
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cohort
  PUBLIC MPI::MPI_CXX
  PRIVATE BLAS::BLAS Threads::Threads fmt::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# Without fused multiply-adds, every instruction set gives the same bits. The other flags let loops
# with square roots and selects vectorise, and change no result.
target_compile_options(cohort PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math
                                      -fno-semantic-interposition)

foreach(layer core tensor autograd comm nn optim io data_parallel)
  add_subdirectory(${layer})
endforeach()
