target_sources(cohort PRIVATE
  array_names.cpp
  checkpointable.cpp
  checkpointer.cpp
  collective_section.cpp
  directory.cpp
  divergence.cpp
  entries.cpp
  loading.cpp
  manifest.cpp
  optimizer_entries.cpp
  parameter_matching.cpp
  reader.cpp
  remote_entries.cpp
  saving.cpp
  shard_file.cpp
  stored_checkpoint.cpp)
target_include_directories(cohort SYSTEM PRIVATE ${COHORT_XXHASH_INCLUDE_DIR})
