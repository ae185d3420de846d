cohort_add_python_test(manual.text SCRIPT manual_test.py CASES Text LABEL project)

# manual_example(<class of manual_test.py> <program> <backend>:<ranks>...)
function(manual_example class program)
  if(NOT COHORT_WITH_EXAMPLES)
    cohort_add_skipped_test(manual.${program} examples "the examples are not built")
    return()
  endif()
  cohort_add_driven_test(manual.${program} SCRIPT manual_test.py CASES ${class} RUNS ${ARGN}
    LABEL examples ENVIRONMENT PROGRAM=$<TARGET_FILE:manual_${program}>)
endfunction()

manual_example(FirstSteps first_steps shm:2 mpi:2)
manual_example(InsideASolver inside_a_solver shm:4 mpi:4)
manual_example(Collectives collectives shm:3 mpi:3)
manual_example(Recovering recovering shm:3 mpi:3)
manual_example(LearnsTheLine irregular_work shm:3 mpi:3)
manual_example(LearnsTheLine own_gradients shm:3 mpi:3)
manual_example(RemoteCalls remote_calls shm:2)
