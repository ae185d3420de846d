#pragma once

#include <cstdint>
#include <functional>
#include <type_traits>

#include <cohort/comm/runtime.hpp>

namespace cohort {

/// MPI's thread levels.
enum class ThreadLevel : std::uint8_t { single, funneled, serialized, multiple };

struct RunOptions {
  RuntimeOptions runtime{};
  /// The level to ask of MPI. `COHORT_THREAD_LEVEL` overrides it.
  ThreadLevel thread_level = ThreadLevel::multiple;
  /// Treats subnormal floats as zero on the calling thread. Gradients and momenta decay into that
  /// range, where many CPUs are far slower.
  bool flush_denormals = false;
};

namespace detail {
int run(int argc, char** argv, const std::function<int(Group)>& body, const RunOptions& options);
}

/// Runs `body(world)` as a program of its own, and returns its exit code: what `body` returns, or
/// 0 if it returns nothing.
///
/// Starts MPI unless it is running, and only in that case finalises it and, on several ranks, keeps
/// SIGPIPE from ending the process until then. Gives the BLAS this rank's share of the cores,
/// unless the environment sets its thread count. An exception that escapes on any rank ends the
/// whole job with a non-zero code, and is printed with that rank. So does a launcher that has
/// started several jobs of one rank: see docs/slurm.md.
template <std::invocable<Group> Body>
int run(int argc, char** argv, Body&& body, const RunOptions& options = {}) {
  const auto exit_code = [&body](Group world) -> int {
    if constexpr (std::is_void_v<std::invoke_result_t<Body&, Group>>) {
      body(std::move(world));
      return 0;
    } else {
      return body(std::move(world));
    }
  };
  return detail::run(argc, argv, exit_code, options);
}

}  // namespace cohort
