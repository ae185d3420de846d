target_sources(cohort PRIVATE decoder.cpp description.cpp encoder.cpp references.cpp serial.cpp)
