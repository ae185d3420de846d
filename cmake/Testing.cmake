include(${CMAKE_CURRENT_LIST_DIR}/PythonTests.cmake)

set(cohort_serial_timeout 120)
set(cohort_mpi_timeout 180)
if(CMAKE_CROSSCOMPILING_EMULATOR)  # qemu-user takes about ten times as long.
  set(cohort_serial_timeout 1200)
  set(cohort_mpi_timeout 1800)
endif()

# Lets a target see GoogleTest, the library's private headers and tests/support.
function(cohort_test_settings name)
  cohort_target_defaults(${name})
  cohort_join_program(${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE cohort_static fmt::fmt GTest::gmock GTest::gtest)
  target_compile_definitions(${name} PRIVATE FIXTURE_DIRECTORY="${PROJECT_SOURCE_DIR}/tests/fixtures")
  # Test code is not worth optimising, and compiles several times faster without.
  target_compile_options(${name} PRIVATE -O0)
  cohort_disable_warning(${name} dangling-else)  # GoogleTest's macros hide an else.
endfunction()

function(cohort_test_program name)
  add_executable(${name} ${ARGN})
  cohort_test_settings(${name})
endfunction()

# cohort_add_test(<name> <source>...): a program that runs without MPI, under the label "serial".
function(cohort_add_test name)
  cohort_test_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS serial TIMEOUT ${cohort_serial_timeout})
endfunction()

# cohort_add_fuzzer(<name> <source>): the libFuzzer program that scripts/fuzz.sh builds with clang.
# Every build compiles <name>_objects, which keeps the source in step with the library.
function(cohort_add_fuzzer name source)
  add_library(${name}_objects OBJECT ${source})
  cohort_test_settings(${name}_objects)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    target_compile_options(${name}_objects PRIVATE -O1)  # A fuzzer lives on its speed.
    add_executable(${name} EXCLUDE_FROM_ALL)
    target_link_libraries(${name} PRIVATE ${name}_objects)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  endif()
endfunction()

# Lets Open MPI 4 and 5 run as root and with more ranks than cores. Other MPIs ignore these.
set(cohort_mpi_environment
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
  OPENBLAS_NUM_THREADS=1
  # Cohort's waits give way themselves. On a busy machine, each of MPI's yields costs a time slice.
  OMPI_MCA_mpi_yield_when_idle=0
  # Open MPI 5 complains on stderr of IPv6 addresses that it cannot pair, and tests expect silence.
  OMPI_MCA_btl_tcp_disable_family=6)

# Open MPI 4's launchers share a directory, which one that ends may remove under one that starts.
set(cohort_mpiexec ${PROJECT_BINARY_DIR}/tests/mpiexec)
file(WRITE ${cohort_mpiexec} "#!/bin/sh
export OMPI_MCA_orte_top_session_dir=\"\${TMPDIR:-/tmp}/ompi.cohort.$$\"
exec '${MPIEXEC_EXECUTABLE}' \"$@\"
")
file(CHMOD ${cohort_mpiexec} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
                                         GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# Sets <out> to the command that starts a program on <ranks> ranks: a number for one host, or a
# layout of scripts/two-hosts. The latter exits with 77 where it cannot make its hosts.
function(cohort_mpi_command out ranks)
  if(ranks MATCHES "^[0-9]+$")
    set(command ${cohort_mpiexec} ${MPIEXEC_NUMPROC_FLAG} ${ranks} ${MPIEXEC_PREFLAGS})
  else()
    set(command ${PROJECT_SOURCE_DIR}/scripts/two-hosts --mpirun ${MPIEXEC_EXECUTABLE} ${ranks})
  endif()
  set(${out} ${command} PARENT_SCOPE)
endfunction()

# The ways to run an MPI test on one machine. Each is a CTest label.
set(cohort_backend_shm "")
set(cohort_backend_mpi COHORT_SHARED_MEMORY=off COHORT_MAX_MESSAGE_BYTES=50001)
set(cohort_backend_hybrid COHORT_SHARED_MEMORY_RANKS=2)
set(cohort_backend_offload COHORT_SHARED_MEMORY_RANKS=2 COHORT_MPI_ALL_REDUCE=on
                           COHORT_MAX_MESSAGE_BYTES=50001)
set(cohort_backend_single COHORT_SHARED_MEMORY_RANKS=2 COHORT_THREAD_LEVEL=single)
set(cohort_backend_messages COHORT_ONE_SIDED=off)
set(cohort_backend_hosts "")
# Every rank on one GPU, where NCCL still connects them. The run fails if NCCL is not used.
set(cohort_backend_nccl SIMULATED_GPUS=1)
set(cohort_backend_staged COHORT_NCCL=off COHORT_SHARED_MEMORY_RANKS=2)

# Splits <backend>:<ranks> into the variables backend, ranks, processes, launcher and environment.
# The backend "hosts" takes a layout for its ranks: hosts:2+2, hosts:2+1, hosts:interleaved.
macro(cohort_parse_run run)
  string(REPLACE ":" ";" parts ${run})
  list(POP_FRONT parts backend ranks)
  if(NOT DEFINED cohort_backend_${backend})
    message(FATAL_ERROR "There is no test backend called '${backend}'")
  endif()
  cohort_mpi_command(launcher ${ranks})
  if(backend STREQUAL "nccl")
    list(APPEND launcher ${PROJECT_SOURCE_DIR}/scripts/share-gpu)
  endif()
  set(environment ${cohort_mpi_environment} ${cohort_backend_${backend}})
  set(processes 4)
  if(NOT ranks STREQUAL "interleaved")
    math(EXPR processes ${ranks})
  endif()
endmacro()

# cohort_add_mpi_run(<name> <backend>:<ranks> <command>...): the test <name>.<backend>.<ranks>.
function(cohort_add_mpi_run name run)
  cohort_parse_run(${run})
  add_test(NAME ${name}.${backend}.${ranks} COMMAND ${launcher} ${ARGN})
  set_tests_properties(${name}.${backend}.${ranks} PROPERTIES ENVIRONMENT "${environment}"
    LABELS ${backend} PROCESSORS ${processes} SKIP_RETURN_CODE 77 TIMEOUT ${cohort_mpi_timeout})
  if(backend STREQUAL "nccl")
    set_tests_properties(${name}.nccl.${ranks} PROPERTIES
                         FAIL_REGULAR_EXPRESSION "GPU data goes through host memory")
  endif()
endfunction()

# cohort_add_mpi_test(<name> SOURCES <source>... [RUNS <backend>:<ranks>...])
# A GoogleTest program that runs on all ranks, and fails if any rank does.
function(cohort_add_mpi_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;RUNS")
  cohort_test_program(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE cohort_mpi_test_main)
  foreach(run IN LISTS arg_RUNS)
    cohort_parse_run(${run})
    cohort_add_mpi_run(${name} ${run} $<TARGET_FILE:${name}> ${processes})
  endforeach()
endfunction()

# cohort_add_driven_test(<name> SCRIPT <file> LABEL <label> RUNS <backend>:<ranks>...
#                        [CASES <class>...] [ENVIRONMENT <name=value>...])
# A Python test that starts jobs through tests/support/launching.py, and judges them from outside.
function(cohort_add_driven_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SCRIPT;LABEL" "RUNS;CASES;ENVIRONMENT")
  foreach(run IN LISTS arg_RUNS)
    cohort_parse_run(${run})
    list(JOIN launcher "|" launcher)
    cohort_add_python_test(${name}.${backend}.${ranks} SCRIPT ${arg_SCRIPT} CASES ${arg_CASES}
      LABEL ${arg_LABEL} TIMEOUT 300
      ENVIRONMENT ${environment} ${arg_ENVIRONMENT} "LAUNCHER=${launcher}" BACKEND=${backend}
                  PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support)
    set_tests_properties(${name}.${backend}.${ranks} PROPERTIES
      LABELS "${arg_LABEL};${backend}" PROCESSORS ${processes} SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

# These build the programs of the labels "gpu" and "simulated".
add_custom_target(gpu_tests)
add_custom_target(simulated_tests)

# cohort_add_gpu_test(<name> SOURCES <source>... [RUNS <backend>:<ranks>...]
#                     [ENVIRONMENT <name=value>...] [SIMULATED_ONLY])
# Compiles a GoogleTest program once, and links it twice. <name>_simulated runs on the simulated
# GPU, under the label "simulated". <name>_gpu needs a real one, has the label "gpu", and is skipped
# without. With RUNS they run on all ranks, as cohort_add_mpi_test's do.
function(cohort_add_gpu_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg SIMULATED_ONLY "" "SOURCES;RUNS;ENVIRONMENT")
  set(devices simulated gpu)
  if(arg_SIMULATED_ONLY)
    set(devices simulated)
  endif()
  if(NOT COHORT_WITH_CUDA)
    foreach(device IN LISTS devices)
      cohort_add_skipped_test(${name}.${device} ${device} "built without CUDA")
    endforeach()
    return()
  endif()

  add_library(${name}_objects OBJECT ${arg_SOURCES})
  cohort_test_settings(${name}_objects)
  target_link_libraries(${name}_objects PRIVATE cohort::cuda)
  set(library_simulated cohort_simulated)
  set(library_gpu cohort_static cohort::cuda fmt::fmt)

  foreach(device IN LISTS devices)
    set(program ${name}_${device})
    add_executable(${program} $<TARGET_OBJECTS:${name}_objects>
                              $<TARGET_OBJECTS:cohort_test_on_${device}>)
    target_link_libraries(${program} PRIVATE ${library_${device}} GTest::gmock GTest::gtest)
    add_dependencies(${device}_tests ${program})
    set(tests "")
    if(arg_RUNS)
      # The objects alone, since that library would bring the real Cohort with it.
      target_sources(${program} PRIVATE $<TARGET_OBJECTS:cohort_mpi_test_main>)
    else()
      target_link_libraries(${program} PRIVATE GTest::gtest_main)
      set(tests ${name}.${device})
      add_test(NAME ${tests} COMMAND ${program})
      set_tests_properties(${tests} PROPERTIES TIMEOUT 120)
    endif()
    foreach(run IN LISTS arg_RUNS)
      cohort_parse_run(${run})
      cohort_add_mpi_run(${name}.${device} ${run} $<TARGET_FILE:${program}> ${processes})
      list(APPEND tests ${name}.${device}.${backend}.${ranks})
    endforeach()
    set_tests_properties(${tests} PROPERTIES
      LABELS ${device} SKIP_REGULAR_EXPRESSION "skipped: needs a GPU")
    set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT ${arg_ENVIRONMENT})
  endforeach()
endfunction()

# cohort_add_simulated_copy(<name> OBJECTS <target>... [LIBRARIES <library>...])
# Links the objects of a program once more, as <name>_simulated.
function(cohort_add_simulated_copy name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "OBJECTS;LIBRARIES")
  list(TRANSFORM arg_OBJECTS REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
  add_executable(${name}_simulated ${arg_OBJECTS})
  target_link_libraries(${name}_simulated PRIVATE cohort_simulated ${arg_LIBRARIES})
  add_dependencies(simulated_tests ${name}_simulated)
endfunction()
