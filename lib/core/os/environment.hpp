#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>

namespace cohort::detail::inline core {

/// Every `COHORT_*` variable, parsed. An unset or empty variable has no value.
/// docs/settings.md describes them.
struct Environment {
  std::optional<std::chrono::nanoseconds> timeout;
  std::optional<std::chrono::nanoseconds> warn_after;
  std::optional<bool> shared_memory;
  std::optional<std::string> shared_memory_directory;
  std::optional<int> shared_memory_ranks;
  std::optional<std::size_t> max_message_bytes;
  std::optional<bool> mpi_all_reduce;
  std::optional<bool> progress_thread;
  std::optional<bool> nccl;
  std::optional<int> gpu;
  std::optional<bool> one_sided;
  std::optional<std::size_t> heap_bytes;
  std::optional<std::size_t> pinned_bytes;
  std::optional<std::string> trace;
  std::optional<int> trace_events;
  std::optional<int> trace_ranks;
  std::optional<bool> flush_denormals;
  std::optional<bool> task_farm;
  std::optional<int> thread_level;  ///< 0 (single) to 3 (multiple).
  std::optional<int> simd;          ///< 0 (baseline) to 2 (avx512).
};

/// Throws `ArgumentError` for a malformed value.
Environment read_environment();

/// Warns of each `COHORT_*` variable that Cohort does not know, once a process.
void warn_of_unknown_variables();

}  // namespace cohort::detail::inline core
