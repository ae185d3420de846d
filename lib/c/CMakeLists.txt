target_sources(cohort PRIVATE
  arrays.cpp checkpointer.cpp collectives.cpp errors.cpp groups.cpp handles.cpp objects.cpp
  optimizers.cpp reducer.cpp stop_request.cpp surrogate.cpp)
