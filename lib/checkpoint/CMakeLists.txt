target_sources(cohort PRIVATE
  checkpointable.cpp
  checkpointer.cpp
  directory.cpp
  entries.cpp
  loading.cpp
  manifest.cpp
  reader.cpp
  remote_entries.cpp
  saving.cpp
  shard_file.cpp
  stored_checkpoint.cpp
  teamwork.cpp)
target_include_directories(cohort SYSTEM PRIVATE ${COHORT_XXHASH_INCLUDE_DIR})
