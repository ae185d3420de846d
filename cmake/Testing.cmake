# A GoogleTest program that sees the library's private headers and tests/support.
function(cohort_test_program name)
  add_executable(${name} ${ARGN})
  cohort_target_defaults(${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE cohort::cohort fmt::fmt GTest::gmock GTest::gtest)
  target_compile_definitions(${name} PRIVATE FIXTURE_DIRECTORY="${PROJECT_SOURCE_DIR}/tests/fixtures")
  # Test code is not worth optimising, and compiles several times faster without.
  target_compile_options(${name} PRIVATE -O0)
endfunction()

# cohort_add_test(<name> <source>...): a program that runs without MPI, under the label "serial".
function(cohort_add_test name)
  cohort_test_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS serial TIMEOUT 120)
endfunction()
