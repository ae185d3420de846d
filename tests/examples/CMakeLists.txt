include(${PROJECT_SOURCE_DIR}/cmake/PythonTests.cmake)

# fashion_mnist_test(<name> <class> <ranks>): one class of train_fashion_mnist_test.py.
function(fashion_mnist_test name class ranks)
  set(name train_fashion_mnist.${name}.${ranks})
  if(NOT COHORT_WITH_EXAMPLES)
    cohort_add_skipped_test(${name} examples "the examples are not built")
    return()
  endif()
  cohort_mpi_command(launcher ${ranks})
  list(JOIN launcher "|" launcher)
  cohort_add_python_test(${name} SCRIPT train_fashion_mnist_test.py CASES ${class}
    LABEL examples TIMEOUT 300
    ENVIRONMENT ${cohort_mpi_environment} "LAUNCHER=${launcher}"
                PROGRAM=$<TARGET_FILE:train_fashion_mnist>)
endfunction()

foreach(ranks 1 2 3 4)
  fashion_mnist_test(like_pytorch LikePyTorch ${ranks})
endforeach()
fashion_mnist_test(usage Usage 2)
fashion_mnist_test(bad_input BadInput 2)

if(COHORT_WITH_EXAMPLES)
  # The example's own objects, made to wait at a chosen step. The Slurm tests use it too.
  add_executable(pausing_fashion_mnist pause.cpp $<TARGET_OBJECTS:train_fashion_mnist>)
  cohort_target_defaults(pausing_fashion_mnist)
  target_link_libraries(pausing_fashion_mnist PRIVATE fashion_mnist_dataset fmt::fmt)
  target_link_options(pausing_fashion_mnist PRIVATE
                      LINKER:--wrap=_ZN6cohort18DistributedSampler7advanceEv)
  add_dependencies(pausing_fashion_mnist train_fashion_mnist)
  cohort_mpi_command(launcher 3)
  list(JOIN launcher "|" launcher)
  cohort_add_python_test(train_fashion_mnist.resume.3 SCRIPT resume_test.py LABEL examples
    TIMEOUT 300 ENVIRONMENT ${cohort_mpi_environment} "LAUNCHER=${launcher}"
                            PROGRAM=$<TARGET_FILE:pausing_fashion_mnist>)
endif()

if(EXISTS /usr/share/datasets/fashion-mnist)
  fashion_mnist_test(accuracy Accuracy 2)
else()
  cohort_add_skipped_test(train_fashion_mnist.accuracy.2 examples
                          "dataset-fashion-mnist is not installed")
endif()
cohort_run_alone(train_fashion_mnist.accuracy.2)

if(COHORT_WITH_EXAMPLES AND COHORT_WITH_CUDA)
  cohort_add_simulated_copy(train_fashion_mnist OBJECTS train_fashion_mnist fashion_mnist_dataset
                            LIBRARIES ZLIB::ZLIB)
  add_dependencies(gpu_tests train_fashion_mnist)
  set(program_gpu train_fashion_mnist)
  set(program_simulated train_fashion_mnist_simulated)
  cohort_mpi_command(launcher 3)
  list(JOIN launcher "|" launcher)
  foreach(device simulated gpu)
    cohort_add_python_test(train_fashion_mnist.${device}.3 SCRIPT train_fashion_mnist_test.py
      CASES LikePyTorchOnGpus LABEL ${device} TIMEOUT 300
      ENVIRONMENT ${cohort_mpi_environment} "LAUNCHER=${launcher}"
                  PROGRAM=$<TARGET_FILE:${program_${device}}>)
  endforeach()
  set_tests_properties(train_fashion_mnist.gpu.3 PROPERTIES
                       SKIP_REGULAR_EXPRESSION "skipped: needs a GPU")

  # In the order of scripts/test-gpu.sh: the quickest evidence first.
  foreach(device simulated gpu)
    foreach(class LikeTheCpu Plain Sharded)
      string(REGEX REPLACE "([a-z])([A-Z])" "\\1_\\2" name train_fashion_mnist.demo.${class}.${device})
      string(TOLOWER ${name} name)
      cohort_add_driven_test(${name} SCRIPT gpu_demo_test.py CASES ${class} LABEL ${device}
        RUNS shm:1 nccl:2 ENVIRONMENT DEVICE=${device} PROGRAM=$<TARGET_FILE:${program_${device}}>)
      set_tests_properties(${name}.shm.1 ${name}.nccl.2 PROPERTIES LABELS ${device} TIMEOUT 900
        SKIP_REGULAR_EXPRESSION "skipped: " FAIL_REGULAR_EXPRESSION "GPU data goes through host memory")
    endforeach()
  endforeach()
endif()

if(COHORT_WITH_EXAMPLES)
  cohort_add_mpi_test(burgers_adjoint_test SOURCES adjoint_test.cpp RUNS shm:1 shm:2 shm:3)
  # The objects alone, since that library may bring a shared Cohort with it.
  target_sources(burgers_adjoint_test PRIVATE $<TARGET_OBJECTS:burgers_solver>)
  target_include_directories(burgers_adjoint_test PRIVATE ${PROJECT_SOURCE_DIR}/mpi_examples/burgers)
endif()

if(COHORT_WITH_EXAMPLES)
  cohort_mpi_command(launcher 99)
  list(JOIN launcher "|" launcher)
  cohort_add_python_test(burgers SCRIPT burgers_test.py LABEL examples TIMEOUT 600
    ENVIRONMENT ${cohort_mpi_environment} "LAUNCHER=${launcher}"
                PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support
                PROGRAMS=$<TARGET_FILE_DIR:burgers_in_situ>
                WITH_FORTRAN=$<TARGET_EXISTS:burgers_fortran>)
else()
  cohort_add_skipped_test(burgers examples "the examples are not built")
endif()
cohort_run_alone(burgers)

if(TARGET onnx_columns)
  cohort_add_python_test(onnx_columns SCRIPT onnx_columns_test.py LABEL pytorch TORCH
                         ENVIRONMENT PROGRAM=$<TARGET_FILE:onnx_columns>)
else()
  cohort_add_skipped_test(onnx_columns pytorch "the Fortran examples are not built")
endif()
