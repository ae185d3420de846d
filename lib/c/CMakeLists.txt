target_sources(cohort PRIVATE
  arrays.cpp collectives.cpp errors.cpp groups.cpp handles.cpp objects.cpp optimizers.cpp
  reducer.cpp resuming.cpp surrogate.cpp)
