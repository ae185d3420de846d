target_sources(cohort PRIVATE
  arrays.cpp collectives.cpp errors.cpp groups.cpp handles.cpp objects.cpp resuming.cpp
  surrogate.cpp training.cpp)
