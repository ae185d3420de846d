#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <cohort/rpc/erasure.hpp>

#include "core/async/progress.hpp"
#include "core/error/namespaces.hpp"
#include "core/os/hash.hpp"
#include "core/trace/trace.hpp"

namespace cohort::detail::rpc {

/// Who makes a call, which decides how back-pressure treats it.
enum class CallOrigin : std::uint8_t {
  program,
  /// A continuation of the program's call, or of another such continuation's. These calls have a
  /// back-pressure limit of their own, since the program's may be used up by calls that wait for
  /// continuations to catch up.
  continuation,
  /// A handler, its continuations, or Cohort itself. These never wait for room, since the room
  /// might come only when that same handler ends.
  handler,
};

/// A call that this rank has made, until its reply arrives or it times out.
struct OpenCall {
  std::shared_ptr<FutureState> state;  ///< Null once the call has timed out.
  Sink result;
  std::shared_ptr<Context> context;
  const std::string* name = nullptr;
  const Signature* signature = nullptr;
  int callee = -1;
  CallOrigin origin = CallOrigin::program;
  bool has_own_timeout = false;
  bool is_punctual = false;   ///< See `begin_punctual_call`.
  bool keeps_result = false;  ///< Made by `Agent::remote`.
  /// Whether the caller was outside any context with grad mode on, so that a history which the call
  /// drops must be reported.
  bool records = false;
  std::size_t counted_bytes = 0;  ///< Its bytes, if they count towards back-pressure.
  Clock::duration timeout{};
  Clock::time_point deadline = Clock::time_point::max();
  Clock::time_point warn_at = Clock::time_point::max();
  std::shared_ptr<TensorHook> untracked_hook{};  ///< See `Tracker::untracked_hook`.
};

/// The id that links a call to its handler in a timeline. `seed` identifies the agent and the
/// caller.
inline std::uint64_t flow_of(std::uint64_t seed, std::uint64_t id) noexcept {
  return hash_of(seed, id);
}

/// A rank's open calls, their deadlines, and the load that they put on each callee. Thread-safe.
class CallTable {
 public:
  /// `flow_seed` is this rank's seed for `flow_of`.
  CallTable(int ranks, const rpc::AgentOptions& options, std::uint64_t flow_seed);

  /// Whether back-pressure lets `call` go.
  bool has_room(const OpenCall& call) const noexcept {
    const Load& load = loads_[load_index(call)];
    return load.calls.load(std::memory_order_relaxed) < max_calls_ &&
           load.bytes.load(std::memory_order_relaxed) < max_bytes_;
  }

  /// Returns the call's id. `function` is the hash of `name`, of which the table keeps a copy.
  /// The span ends with the reply or the deadline.
  std::uint64_t open(OpenCall call, std::uint64_t function, std::string_view name,
                     trace::Span span);

  /// These give nothing if the call has been closed already.
  std::optional<OpenCall> find(std::uint64_t id);
  std::optional<OpenCall> close(std::uint64_t id, trace::Event::Outcome outcome);

  /// Stops counting a call towards back-pressure. For one that is answered but stays open.
  void release_credit(std::uint64_t id);

  /// A reply that this rank had postponed is being read. The other calls to `callee` may have been
  /// queued behind it, so those with the agent's timeout get that time anew.
  void note_resumed_reply(int callee);

  /// Closes the calls to `callee`, or all.
  std::vector<OpenCall> close_all(std::optional<int> callee = {});

  struct Overdue {
    /// By id. Fail each, and then pass it to `retire`.
    std::vector<std::pair<std::uint64_t, OpenCall>> expired;
    std::optional<OpenCall> slow;  ///< One of those that have newly passed `warn_at`.
  };
  Overdue find_overdue();

  /// Frees the slot of a call that has timed out. One with a context keeps it until the reply
  /// comes, since the context must not end while the callee may still join it.
  void retire(std::uint64_t id);

  /// Whether any call has yet to reach its deadline.
  bool has_deadline();

  std::size_t size() const noexcept { return size_; }
  std::uint64_t opened() const noexcept { return opened_; }

 private:
  struct Slot {
    /// A serial number in the high bits, and the slot's index in the low ones. 0 if the slot is
    /// free.
    std::uint64_t id = 0;
    OpenCall call;
    trace::Span span;
    std::optional<std::uint64_t> ticket;  ///< For `trace::call_history`, until the span ends.

    void end_span(trace::Event::Outcome outcome) noexcept;
  };

  struct Load {
    std::atomic<std::size_t> calls = 0;
    std::atomic<std::size_t> bytes = 0;
  };

  /// Each callee has two loads: the program's calls, and its continuations'.
  static std::size_t load_index(const OpenCall& call) noexcept {
    return 2 * static_cast<std::size_t>(call.callee) + (call.origin == CallOrigin::program ? 0 : 1);
  }

  void release_credit(OpenCall& call) noexcept;
  OpenCall free_slot(Slot& slot, trace::Event::Outcome outcome);

  const std::size_t max_calls_;
  const std::size_t max_bytes_;
  const std::uint64_t flow_seed_;

  // The atomics change only under the lock.
  std::mutex mutex_;
  std::vector<Load> loads_;
  std::unordered_map<int, Clock::time_point> resumed_at_;  ///< By callee.
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_;
  std::unordered_map<std::uint64_t, const std::string*> names_;
  std::atomic<std::size_t> size_ = 0;
  std::atomic<std::uint64_t> opened_ = 0;
  std::atomic<Clock::time_point> next_check_ = Clock::time_point::max();
};

}  // namespace cohort::detail::rpc
