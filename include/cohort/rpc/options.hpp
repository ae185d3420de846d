#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include <cohort/comm/runtime.hpp>
#include <cohort/rpc/references/options.hpp>

namespace cohort::rpc {

/// Where an agent's handlers run.
enum class Mode : std::uint8_t {
  /// Inside any Cohort call that waits, and on the progress thread while the program computes.
  /// Without that thread, as below `MPI_THREAD_MULTIPLE`, this is the same as `polled`.
  threaded,
  /// Only inside Cohort's calls, `cohort::poll` included.
  polled,
};

/// Each rank may choose differently.
struct AgentOptions {
  /// This rank's name, unique in the group. The default is "worker" and the rank, as in "worker3".
  std::string name{};
  Mode mode = Mode::threaded;
  /// How long a call may take unless it says otherwise. The default is the group's timeout.
  std::optional<Duration> timeout{};
  /// A new call waits while this rank has so many unanswered calls to that callee, or so many
  /// bytes of arguments in them. Calls made by handlers never wait. The same limits bound the
  /// replies that wait to leave for one caller, and those that wait for their continuations.
  std::size_t max_pending_calls = 4096;
  std::size_t max_pending_bytes = std::size_t{64} << 20;
  /// The stack of each handler. Pages that it never touches cost no memory.
  std::size_t stack_bytes = std::size_t{1} << 20;
  ReferenceOptions references{};
};

struct CallOptions {
  /// How long the call may take, or `no_timeout`. The default is the agent's.
  std::optional<Duration> timeout{};
};

struct ShutdownOptions {
  /// How long this rank serves and waits. There is no limit by default, since a server may spend
  /// its whole life there.
  Duration timeout = no_timeout;
};

/// What one rank's agent has done so far. Cohort's own calls count too.
struct AgentStatistics {
  std::uint64_t calls_made = 0;
  std::uint64_t calls_pending = 0;    ///< Made and not yet answered, those that timed out included.
  std::uint64_t calls_held_back = 0;  ///< Those that had to wait because of back-pressure.
  std::uint64_t calls_timed_out = 0;
  std::uint64_t calls_served = 0;  ///< Handlers started.
  std::uint64_t messages_sent = 0;
  std::uint64_t packets_sent = 0;  ///< Fewer than the messages if those were batched.
};

}  // namespace cohort::rpc
