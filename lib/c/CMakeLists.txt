target_sources(cohort PRIVATE
  arrays.cpp collectives.cpp errors.cpp groups.cpp handles.cpp objects.cpp resuming.cpp
  surrogate.cpp training.cpp)
set_source_files_properties(errors.cpp TARGET_DIRECTORY cohort PROPERTIES
  COMPILE_DEFINITIONS COHORT_VERSION="${PROJECT_VERSION}")
