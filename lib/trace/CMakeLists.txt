target_sources(cohort PRIVATE
  file_name.cpp
  session.cpp
  timeline.cpp
  tracing.cpp)
