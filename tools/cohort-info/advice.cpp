#include "cohort-info/advice.hpp"

#include <strings.h>

#include <map>
#include <optional>

#include <fmt/core.h>

#include "comm/internal.hpp"

namespace cohort::info {
namespace {

using detail::comm::in_words;
using Text = std::optional<std::string>;

struct Machine {
  int ranks = 0;
  std::map<int, int> ranks_on_core;
};

std::map<std::uint64_t, Machine> find_machines(const Findings& findings) {
  std::map<std::uint64_t, Machine> machines;
  for (const Rank& rank : findings.ranks) {
    Machine& machine = machines[rank.machine];
    ++machine.ranks;
    for (const int core : rank.processor.cores) ++machine.ranks_on_core[core];
  }
  return machines;
}

/// Applies `rule`, which returns a `Text`, to each rank. Gives the first text, with the ranks that
/// have any.
template <class Rule>
Text for_ranks(const Findings& findings, Rule rule) {
  const auto ranks = findings.ranks_where([&](const Rank& rank) { return rule(rank).has_value(); });
  if (ranks.empty()) return {};
  return fmt::format("On {}, {}", in_words(ranks), *rule(findings.ranks[ranks.front()]));
}

Text on_launcher(const Findings& findings) {
  if (findings.ranks.size() > 1 || findings.launched_processes <= 1) return {};
  return fmt::format(
      "The launcher started {} processes, but each is a job of its own. Use the mpirun that "
      "belongs to {}, or give srun the right --mpi, such as pmix, pmi2 or cray_shasta.",
      findings.launched_processes, findings.mpi_library);
}

Text on_shared_memory(const Findings& findings) {
  return for_ranks(findings, [&](const Rank& rank) -> Text {
    const SharedMemory& memory = rank.shared_memory;
    if (memory.ranks == rank.ranks_on_host) return {};
    if (!memory.wanted) return "shared memory is off. Unset COHORT_SHARED_MEMORY.";
    if (!memory.why_not.empty()) {
      return fmt::format(
          "shared memory failed. Make room in {}, or set COHORT_SHARED_MEMORY_DIRECTORY to "
          "another memory file system.",
          memory.directory);
    }
    if (findings.shared_memory_rank_limit > 0) {
      return "a host is split into several. Unset COHORT_SHARED_MEMORY_RANKS.";
    }
    return "ranks of one host have different shared-memory settings. Give all the same.";
  });
}

Text on_room(const Findings& findings) {
  return for_ranks(findings, [](const Rank& rank) -> Text {
    const SharedMemory& memory = rank.shared_memory;
    if (memory.ranks == 1 || memory.free_bytes < 0 || memory.free_bytes >= 512 << 20) return {};
    return fmt::format(
        "{} has only {} MiB free, so large tensors will not be shared. Enlarge it (docker run "
        "--shm-size), or set COHORT_SHARED_MEMORY_DIRECTORY.",
        memory.directory, memory.free_bytes >> 20);
  });
}

Text on_bound_like(const Findings& findings, Binding binding, const char* text) {
  const std::vector<Binding> bindings = find_bindings(findings);
  return for_ranks(findings, [&](const Rank& rank) -> Text {
    return bindings[&rank - findings.ranks.data()] == binding ? Text(text) : Text();
  });
}

Text on_oversubscription(const Findings& findings) {
  return on_bound_like(findings, Binding::oversubscribed,
                       "there are more ranks than cores. Start at most one rank a core.");
}

Text on_binding(const Findings& findings) {
  return on_bound_like(findings, Binding::overlapping,
                       "ranks may move onto each other's cores. Bind them: mpirun --bind-to core, "
                       "or srun --cpu-bind=cores.");
}

Text on_idle_cores(const Findings& findings) {
  const auto machines = find_machines(findings);
  return for_ranks(findings, [&](const Rank& rank) -> Text {
    // Exactly half is usually one thread of each physical core, which is no loss.
    const auto used = std::ssize(machines.at(rank.machine).ranks_on_core);
    if (2 * used >= rank.processor.online_cores) return {};
    return fmt::format(
        "the job may use {} of the host's {} cores. If the rest are yours, start more ranks or "
        "widen each: mpirun --map-by slot:PE=N, or srun --cpus-per-task=N.",
        used, rank.processor.online_cores);
  });
}

Text on_progress(const Findings& findings) {
  const char* const effect = "so asynchronous operations move only inside Cohort's calls";
  if (findings.thread_level != "multiple") {
    return fmt::format(
        "MPI's thread level is {}, {}. Unset COHORT_THREAD_LEVEL, or use an MPI that has "
        "MPI_THREAD_MULTIPLE. That level can cost the fast network, which --launcher checks.",
        findings.thread_level, effect);
  }
  if (findings.progress_thread) return {};
  return fmt::format("The progress thread is off, {}. Unset COHORT_PROGRESS_THREAD.", effect);
}

/// Locks alone make `multiple` somewhat slower. Another transport makes it several times slower.
Text on_thread_level(const Findings& findings) {
  const auto needs_messages = [&](const Rank& rank) {
    return rank.shared_memory.ranks < std::ssize(findings.ranks);
  };
  if (!findings.serialized_ring || std::ranges::none_of(findings.ranks, needs_messages)) return {};
  if (on_oversubscription(findings)) return {};  // The times then show only the scheduler.
  const double small = findings.mpi_ring.small_seconds / findings.serialized_ring->small_seconds;
  const double large = findings.mpi_ring.large_seconds / findings.serialized_ring->large_seconds;
  if (small < 3 && large < 1.5) return {};
  return fmt::format(
      "At thread level {}, MPI's small messages took {:.1f} times as long as at serialized, and "
      "large ones {:.1f} times. MPI may have given up the fast network, as Open MPI does if its "
      "UCX "
      "lacks --enable-mt. Use an MPI without that limit, or set COHORT_THREAD_LEVEL=serialized.",
      findings.thread_level, small, large);
}

Text on_simd(const Findings& findings) {
  return for_ranks(findings, [](const Rank& rank) -> Text {
    if (rank.processor.simd == rank.processor.best_simd) return {};
    return fmt::format("the CPU has {}, but Cohort is held to {}. Unset COHORT_SIMD.",
                       rank.processor.best_simd, rank.processor.simd);
  });
}

bool is_among(const std::string& name, std::initializer_list<const char*> names) {
  return std::ranges::any_of(
      names, [&](const char* other) { return strcasecmp(name.c_str(), other) == 0; });
}

/// OpenBLAS goes by the CPU's model number, and takes one that it does not know for an old one.
Text on_blas_kernels(const Findings& findings) {
  return for_ranks(findings, [](const Rank& rank) -> Text {
    const std::string& simd = rank.processor.best_simd;
    const bool before_avx2 = is_among(
        rank.blas.kernels, {"Katmai", "Prescott", "Core2", "Penryn", "Dunnington", "Nehalem",
                            "Atom", "Opteron", "Opteron_SSE3", "Barcelona", "Bobcat", "Sandybridge",
                            "Bulldozer", "Piledriver", "Steamroller", "Generic"});
    const bool before_avx512 = before_avx2 || is_among(rank.blas.kernels, {"Haswell", "Zen"});
    if (!(simd == "avx2" && before_avx2) && !(simd == "avx512" && before_avx512)) return {};
    const std::string remedy =
        rank.blas.kernels_selectable
            ? fmt::format("Use a newer OpenBLAS, or set OPENBLAS_CORETYPE={} and check again here.",
                          simd == "avx512" ? "SkylakeX" : "Haswell")
            : "Use an OpenBLAS built for this CPU, or with DYNAMIC_ARCH=1.";
    return fmt::format("{} runs its {} kernels, although the CPU has {}. {}", rank.blas.library,
                       rank.blas.kernels, simd, remedy);
  });
}

Text on_blas_threads(const Findings& findings) {
  return for_ranks(findings, [](const Rank& rank) -> Text {
    if (rank.blas.threads <= rank.processor.core_share) return {};
    return fmt::format(
        "the BLAS has {} threads, which exceeds the rank's share of the cores. Set "
        "{}={}.",
        rank.blas.threads, rank.blas.threads_variable, rank.processor.core_share);
  });
}

Text on_one_sided(const Findings& findings) {
  return for_ranks(findings, [](const Rank& rank) -> Text {
    if (rank.one_sided.advice.empty()) return {};
    return "remote references could do better. " + rank.one_sided.advice;
  });
}

Text on_nccl(const Findings& findings) {
  if (findings.ranks.size() == 1) return {};
  return for_ranks(findings, [](const Rank& rank) -> Text {
    if (rank.gpu.visible == 0 || rank.nccl.why_not.empty()) return {};
    return fmt::format(
        "GPU data cannot go through NCCL, because {}. Give each rank a GPU of its own, put NCCL on "
        "LD_LIBRARY_PATH, and leave COHORT_NCCL on.",
        rank.nccl.why_not);
  });
}

Text on_gpu_visibility(const Findings& findings) {
  return for_ranks(findings, [](const Rank& rank) -> Text {
    if (rank.gpu.visible != 1 || rank.ranks_on_host == 1 || !rank.nccl.why_not.empty()) return {};
    return "each rank sees only its own GPU, which can keep NCCL from direct transfers within the "
           "host. Under Slurm, use --gpus-per-node in place of --gpus-per-task and --gpu-bind.";
  });
}

Text on_all_reduce(const Findings& findings) {
  const auto own = std::ranges::find(findings.checks, own_all_reduce, &CheckResult::name);
  const auto mpi = std::ranges::find(findings.checks, mpi_all_reduce, &CheckResult::name);
  if (own == findings.checks.end() || mpi == findings.checks.end()) return {};
  const double gain = own->large_seconds / mpi->large_seconds;
  if (gain < 1.25 || !mpi->wrong_ranks.empty()) return {};
  return fmt::format(
      "MPI's own all-reduce was {:.1f} times as fast between hosts. Set COHORT_MPI_ALL_REDUCE=on.",
      gain);
}

}  // namespace

std::vector<Binding> find_bindings(const Findings& findings) {
  const auto machines = find_machines(findings);
  std::vector<Binding> bindings;
  for (const Rank& rank : findings.ranks) {
    const Machine& machine = machines.at(rank.machine);
    const auto is_contested = [&](int core) { return machine.ranks_on_core.at(core) > 1; };
    if (std::ranges::none_of(rank.processor.cores, is_contested)) {
      bindings.push_back(Binding::exclusive);
    } else if (machine.ranks > std::ssize(machine.ranks_on_core)) {
      bindings.push_back(Binding::oversubscribed);
    } else {
      bindings.push_back(Binding::overlapping);
    }
  }
  return bindings;
}

std::vector<Advice> advise(const Findings& findings) {
  const std::initializer_list<std::pair<const char*, Text (*)(const Findings&)>> rules{
      {"launcher", on_launcher},
      {"shared_memory", on_shared_memory},
      {"room", on_room},
      {"oversubscription", on_oversubscription},
      {"binding", on_binding},
      {"idle_cores", on_idle_cores},
      {"progress", on_progress},
      {"thread_level", on_thread_level},
      {"references", on_one_sided},
      {"simd", on_simd},
      {"blas_kernels", on_blas_kernels},
      {"blas_threads", on_blas_threads},
      {"nccl", on_nccl},
      {"gpu_visibility", on_gpu_visibility},
      {"all_reduce", on_all_reduce},
  };
  std::vector<Advice> advice;
  for (const auto& [topic, rule] : rules) {
    if (const Text text = rule(findings)) advice.push_back({topic, *text});
  }
  return advice;
}

}  // namespace cohort::info
