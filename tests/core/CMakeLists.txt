cohort_add_test(core_test contention_detector_test.cpp
                doorbell_test.cpp environment_test.cpp future_test.cpp
                memory_test.cpp view_test.cpp)
