#pragma once

#include <mpi.h>

#include <chrono>
#include <cstddef>
#include <limits>
#include <string>

#include <cohort/comm/group.hpp>

namespace cohort {

/// A length of time. Takes any `std::chrono` duration.
using Duration = std::chrono::duration<double>;

/// As any timeout, waits for ever.
inline constexpr Duration no_timeout{std::numeric_limits<double>::infinity()};

/// Each member has a `COHORT_*` environment variable that overrides it: see docs/settings.md.
struct RuntimeOptions {
  /// How long an operation may stand still before it throws `TimeoutError`.
  Duration timeout = std::chrono::minutes(30);
  /// How long it may stand still before a warning names the ranks that it waits for.
  Duration warn_after = std::chrono::seconds(60);
  /// Whether ranks on one host talk through memory that they map together.
  bool shared_memory = true;
  /// A memory file system for that purpose. No file is left in it.
  std::string shared_memory_directory = "/dev/shm";
  /// The most ranks that share memory; a host with more counts as several. 0 sets no limit.
  int shared_memory_ranks = 0;
  /// The largest MPI message. Longer transfers are split.
  std::size_t max_message_bytes = std::size_t{1} << 30;
  /// Whether large all-reduces between hosts use `MPI_Iallreduce`, for fabrics that offload it.
  bool mpi_all_reduce = false;
  /// Whether a thread advances asynchronous operations meanwhile. Needs `MPI_THREAD_MULTIPLE`.
  bool progress_thread = true;
  /// Whether data on GPUs moves through NCCL where it can. If not, it goes through host memory.
  bool nccl = true;
};

/// Cohort inside a program that owns MPI. It works on duplicates of the program's communicators,
/// at any thread level, and changes nothing else in the process.
///
/// Destruction is local. Groups stay usable until their last handle goes or MPI is finalised.
class Runtime {
 public:
  /// Collective over `comm`. MPI must be initialised.
  explicit Runtime(MPI_Comm comm, const RuntimeOptions& options = {});

  /// The ranks of the communicator that the runtime was made on.
  Group world() const noexcept { return world_; }

  /// Collective over `comm`: a group of its ranks, with this runtime's options.
  Group group(MPI_Comm comm) const;

 private:
  Group world_;
};

}  // namespace cohort
