target_sources(cohort PRIVATE
  file_name.cpp
  post.cpp
  session.cpp
  timeline.cpp
  tracing.cpp)
