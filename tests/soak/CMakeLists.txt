cohort_test_program(soak main.cpp collective_work.cpp remote_work.cpp)
cohort_add_driven_test(soak SCRIPT soak_test.py LABEL soak RUNS shm:3 hosts:2+1
                       ENVIRONMENT SOAK=$<TARGET_FILE:soak>)
