#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include <cohort/comm/runtime.hpp>
#include <cohort/rpc/references/options.hpp>

namespace cohort::detail::calls {
std::size_t default_stack_bytes() noexcept;
}  // namespace cohort::detail::calls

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
  /// The stack of each handler. The default is a thread's: `ulimit -s`, and at least 8 MiB. Pages
  /// that it never touches cost no memory.
  std::size_t stack_bytes = detail::calls::default_stack_bytes();
  ReferenceOptions references{};
};

struct CallOptions {
  /// How long the call may take, or `no_timeout`. The default is the agent's.
  std::optional<Duration> timeout{};
};

struct ShutdownOptions {
  /// How long this rank serves and waits. By default it waits for as long as any rank works, since
  /// a server may spend its whole life there, and gives up after a stall of the group's timeout.
  Duration timeout = no_timeout;
};

/// What one rank's agent has done so far. Cohort's own calls count too.
struct AgentStatistics {
  std::uint64_t calls_made = 0;
  std::uint64_t calls_pending = 0;    ///< Made, and neither answered nor timed out.
  std::uint64_t calls_held_back = 0;  ///< Those that had to wait because of back-pressure.
  std::uint64_t calls_timed_out = 0;
  std::uint64_t calls_served = 0;  ///< Handlers started.
  std::uint64_t messages_sent = 0;
  std::uint64_t packets_sent = 0;  ///< Fewer than the messages if those were batched.
};

}  // namespace cohort::rpc
