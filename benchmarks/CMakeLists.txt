add_library(cohort_harness OBJECT harness.cpp)
cohort_target_defaults(cohort_harness)
target_link_libraries(cohort_harness PUBLIC cohort_static benchmark::benchmark)

add_executable(cohort_benchmarks all_reduce.cpp collectives.cpp probe.cpp references.cpp
                                 training.cpp)
cohort_target_defaults(cohort_benchmarks)
target_include_directories(cohort_benchmarks PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(cohort_benchmarks PRIVATE cohort_harness cohort::cblas)

target_sources(cohort_benchmarks PRIVATE checkpoint.cpp remote_step.cpp rpc.cpp objects.cpp)
find_package(Boost QUIET CONFIG COMPONENTS mpi serialization)
if(TARGET Boost::mpi AND TARGET Boost::serialization)
  target_link_libraries(cohort_benchmarks PRIVATE Boost::mpi Boost::serialization)
  set_source_files_properties(objects.cpp PROPERTIES COMPILE_DEFINITIONS WITH_BOOST_MPI)
elseif(COHORT_REQUIRE_ALL_TESTS)
  message(SEND_ERROR "COHORT_REQUIRE_ALL_TESTS is on, but did not find Boost.MPI (libboost-mpi-dev)")
else()
  message(STATUS "The object benchmarks run without Boost.MPI: did not find it (libboost-mpi-dev)")
endif()

if(COHORT_WITH_LIBTORCH)
  # A program of its own, since LibTorch may bring another BLAS.
  add_executable(cohort_libtorch_benchmarks libtorch_training.cpp predictor.cpp
                                            script_prediction.cpp)
  cohort_target_defaults(cohort_libtorch_benchmarks)
  target_link_libraries(cohort_libtorch_benchmarks PRIVATE cohort_libtorch_static cohort_harness)
endif()

if(COHORT_WITH_ONNXRUNTIME)
  add_executable(cohort_onnx_benchmarks onnx.cpp)
  cohort_target_defaults(cohort_onnx_benchmarks)
  target_include_directories(cohort_onnx_benchmarks SYSTEM PRIVATE ${cohort_onnxruntime_include})
  target_link_libraries(cohort_onnx_benchmarks PRIVATE cohort_harness cohort::ort)
endif()

add_executable(idleness_benchmark idleness.cpp)
add_executable(memory_benchmark memory.cpp scale/heap_meter.cpp)
foreach(program idleness_benchmark memory_benchmark)
  cohort_target_defaults(${program})
  target_link_libraries(${program} PRIVATE cohort::cohort)
  # The work is in the library, and this compiles faster.
  target_compile_options(${program} PRIVATE -O0)
endforeach()

add_subdirectory(scale)

if(TARGET cohort_onnx_benchmarks AND COHORT_WITH_FORTRAN)
  target_sources(cohort_onnx_benchmarks PRIVATE onnx_columns.f90)
  target_link_libraries(cohort_onnx_benchmarks PRIVATE cohort::fortran)
  set_property(SOURCE onnx.cpp APPEND PROPERTY COMPILE_DEFINITIONS WITH_FORTRAN)
endif()

if(COHORT_WITH_NCCL)
  add_library(cohort_gpu_workloads OBJECT gpu.cpp)
  cohort_target_defaults(cohort_gpu_workloads)
  target_include_directories(cohort_gpu_workloads SYSTEM PRIVATE ${COHORT_NCCL_INCLUDE_DIR})
  target_link_libraries(cohort_gpu_workloads PRIVATE cohort::cohort cohort::cuda)
  set(objects $<TARGET_OBJECTS:cohort_gpu_workloads> $<TARGET_OBJECTS:cohort_harness>)

  add_executable(cohort_gpu_benchmarks ${objects})
  target_link_libraries(cohort_gpu_benchmarks PRIVATE cohort::cohort cohort::cuda
                        ${COHORT_NCCL_LIBRARY} benchmark::benchmark)
  if(COHORT_WITH_TESTS)
    # Shows that they run. Its times mean nothing.
    add_executable(cohort_simulated_benchmarks EXCLUDE_FROM_ALL ${objects})
    target_link_libraries(cohort_simulated_benchmarks PRIVATE cohort_simulated benchmark::benchmark)
  endif()
endif()
