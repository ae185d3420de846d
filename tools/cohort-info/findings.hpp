#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cohort::info {

struct Processor {
  std::string model;
  std::string best_simd;   ///< "baseline", "avx2" or "avx512".
  std::string simd;        ///< What `COHORT_SIMD` leaves of that.
  std::vector<int> cores;  ///< Those that the rank may run on.
  int online_cores = 0;
  int core_share = 0;
};

struct SharedMemory {
  int ranks = 1;  ///< How many share it, this one included.
  bool wanted = true;
  std::string why_not;  ///< Empty unless it is off or has failed.
  std::string directory;
  std::int64_t free_bytes = -1;  ///< Negative if unknown.
};

struct Blas {
  std::string library;
  std::string kernels;  ///< OpenBLAS's name for the CPU, and empty for other libraries.
  bool kernels_selectable = false;
  int threads = 0;  ///< 0 if unknown.
  double gigaflops = 0;
  bool correct = true;
  std::string threads_variable = "OPENBLAS_NUM_THREADS";
};

/// How an RPC agent would reach other ranks' tensors.
struct OneSided {
  std::string path;    ///< "group_window", "host_window" or "messages".
  std::string advice;  ///< Empty if there is no better path.
  std::size_t heap_bytes = 0;
};

struct Gpu {
  int visible = 0;
  std::string why_none;
  std::string name;  ///< This and the rest describe the one that the rank uses.
  std::string pci_bus_id;
  std::size_t memory_bytes = 0;
  int cuda_version = 0;  ///< As in 13000.
  int driver_version = 0;
};

struct Nccl {
  int version = 0;      ///< As in 22809, or 0 if there is none.
  std::string why_not;  ///< Empty if it moves the job's GPU data.
};

struct Rank {
  std::string host;
  std::uint64_t machine = 0;  ///< Containers on one machine share it, and its cores.
  int ranks_on_host = 1;
  Processor processor;
  SharedMemory shared_memory;
  Blas blas;
  OneSided one_sided{};
  Gpu gpu{};
  Nccl nccl{};
};

/// Times are medians of the slowest rank's.
struct CheckResult {
  std::string name;
  double small_seconds = 0;  ///< With one element a rank.
  double large_seconds = 0;
  std::size_t large_bytes = 0;  ///< 0 for an operation that moves no data.
  std::vector<int> wrong_ranks;
};

/// The names of two checks that the advice compares.
inline constexpr const char* own_all_reduce = "all_reduce";
inline constexpr const char* mpi_all_reduce = "all_reduce, by MPI";

/// All that the tool learns. Only rank 0 has the list of ranks.
struct Findings {
  std::string version;
  std::string mpi_library;
  std::string mpi_standard;
  std::string thread_level;
  bool progress_thread = true;  ///< The setting, whatever the thread level.
  int launched_processes = 1;
  int shared_memory_rank_limit = 0;
  std::vector<Rank> ranks;
  std::vector<CheckResult> checks;
  /// Plain MPI's messages at the job's thread level, and in a job at the level `serialized`.
  CheckResult mpi_ring;
  std::optional<CheckResult> serialized_ring;

  bool all_correct() const {
    return mpi_ring.wrong_ranks.empty() &&
           std::ranges::all_of(checks, [](const auto& one) { return one.wrong_ranks.empty(); }) &&
           std::ranges::all_of(ranks, [](const Rank& rank) { return rank.blas.correct; });
  }

  /// The ranks for which `predicate` holds, ascending.
  template <class Predicate>
  std::vector<int> ranks_where(Predicate predicate) const {
    std::vector<int> found;
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      if (predicate(ranks[rank])) found.push_back(rank);
    }
    return found;
  }
};

}  // namespace cohort::info
