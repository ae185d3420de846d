target_sources(cohort PRIVATE storage.cpp tensor.cpp)
