#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include <cohort/rpc/erasure.hpp>

#include "rpc/call_table.hpp"
#include "rpc/codec.hpp"
#include "rpc/extension.hpp"
#include "rpc/handler_thread.hpp"
#include "rpc/reply_backlog.hpp"
#include "rpc/scheduler.hpp"
#include "rpc/stall_detector.hpp"
#include "rpc/termination_detector.hpp"
#include "rpc/worker_names.hpp"

namespace cohort::detail::rpc {

inline std::string describe_call(std::string_view name) {
  return "call \"" + std::string(name) + '"';
}

/// The implementation of an `Agent`. Every wait in the process polls it. Thread-safe, and no lock
/// is held while the user's code runs.
///
/// engine.cpp sets it up and routes what arrives, calling.cpp and serving.cpp are the two ends of a
/// call, and ending.cpp shuts it down.
class Engine final : public Pollable, public std::enable_shared_from_this<Engine> {
 public:
  /// Collective.
  static std::shared_ptr<Engine> open(const Group& group, const rpc::AgentOptions& options);

  void start();

  /// Collective.
  void shutdown(const rpc::ShutdownOptions& options);

  /// Ends the agent without the other ranks, unless it has ended. Returns whether it was serving.
  bool abort() noexcept;

  // Set these before `start`. The engine drops its extensions when it ends.
  void add_extension(std::shared_ptr<Extension> added) { extensions_.push_back(std::move(added)); }
  void set_result_store(std::shared_ptr<ResultStore> store) { result_store_ = std::move(store); }
  void set_tracker(std::shared_ptr<Tracker> tracker) { tracker_ = std::move(tracker); }
  const Tracker* tracker() const noexcept { return tracker_.get(); }
  bool has_started() const noexcept { return phase_ != Phase::created; }
  bool has_timed_out_calls() const noexcept { return calls_timed_out_ > 0; }
  bool is_serving() const noexcept { return phase_ == Phase::serving; }

  void add_handler(std::string_view name, const Signature& signature,
                   std::unique_ptr<Handler> handler);

  /// Starts a call. If it is `awaited`, the caller will block for the reply, and this returns only
  /// when its arguments are no longer in use.
  void call(const CallSpec& spec, const Source& arguments, std::shared_ptr<FutureState> state,
            const Sink& result, bool awaited);

  void post(const CallSpec& spec, const Source& arguments);

  /// For tests: holds each message that arrives for a random time, which also reorders them.
  void scramble(std::uint64_t seed, Clock::duration longest_delay) {
    codec_.scramble(seed, longest_delay);
  }

  /// For tests, whose speed varies: how soon a message must follow the last to be part of a burst.
  void set_burst_gap(Clock::duration gap) {
    codec_.endpoint().locked([gap](comm::Endpoint& endpoint) { endpoint.set_burst_gap(gap); });
  }

  const WorkerNames& workers() const noexcept { return workers_; }
  rpc::Mode mode() const noexcept { return mode_; }
  Clock::duration timeout() const noexcept { return timeout_; }
  rpc::AgentStatistics statistics() const;

  bool poll(PollMode poll_mode) noexcept override;
  bool wants_progress_thread() const noexcept override;
  Doorbell* doorbell() noexcept override;
  bool needs_polls() noexcept override;

 private:
  friend class Request;
  class LargeReply;

  enum class Phase : std::uint8_t {
    created,
    serving,
    stopping,  ///< In `shutdown`, and still serving.
    sealed,    ///< All calls have ended. New messages are dropped; those in flight still arrive.
    aborted,   ///< The agent is gone, and the engine lives on to tell the other ranks.
    ended,
  };

  struct Definition {
    const std::string* name = nullptr;
    const Signature* signature = nullptr;
    std::unique_ptr<Handler> handler;
    /// Calls whose handler has returned a future that is not ready yet.
    mutable std::atomic<std::size_t> deferred_replies = 0;
  };

  Engine(const Group& group, const rpc::AgentOptions& options, comm::Communicator comm);

  bool is_active() const noexcept { return phase_ != Phase::created && phase_ != Phase::ended; }
  bool may_poll_here() const noexcept;
  bool advance(PollMode poll_mode);
  bool run_handlers();
  void route(Message message);

  void require_serving(const CallSpec& spec) const;
  void set_deadline(OpenCall& call, const CallSpec& spec) const;
  void count_timeout(const OpenCall& call);
  void wait_for_room(const OpenCall& call, std::string_view name, bool awaited);
  void await_arguments(std::uint64_t rendezvous_id, std::string_view name, int callee);
  void warn_of_slow_call(std::string_view name, int callee);
  void on_reply(Message message);
  std::exception_ptr read_reply(IncomingMessage& reply, const OpenCall& call) noexcept;
  void complete(const OpenCall& call, std::exception_ptr error, std::size_t reply_bytes = 0);
  template <class E, class... Details>
  void fail_call(const OpenCall& call, const std::string& cause, const Details&... details) {
    complete(call,
             std::make_exception_ptr(E(describe_call(*call.name) + ": " + cause, details...)));
  }
  void fail_calls_to(int aborted_rank);
  bool check_deadlines();

  void on_call(Message message);
  bool has_room_for_reply(int caller) {
    // A rank whose agent has gone will never take its replies.
    return !codec_.is_backlogged(caller, max_reply_bytes_) || has_aborted_[caller];
  }
  const Definition* find_definition(std::uint64_t function);
  std::string defined_names();
  std::vector<std::string> names_with_deferred_replies();

  void register_for_finalize();
  bool is_passive();
  std::optional<TerminationDetector::Outcome> advance_termination();
  void await_termination(Clock::time_point start, Clock::duration timeout);
  bool in_shutdown() const noexcept { return phase_ == Phase::stopping || phase_ == Phase::sealed; }
  bool has_stalled();
  [[noreturn]] void fail_shutdown(const Stall& stall);
  void on_liveness_message(const Message& message);
  RankStatus status();
  Clock::duration process_idle_time(bool restart = false) const;
  void stop_schedulers() noexcept;
  void stop_serving() noexcept;
  void abandon() noexcept;
  bool finish_abort();
  void close();
  std::string describe_abort(int rank) const;
  static void abort_all() noexcept;

  comm::Communicator comm_;
  const comm::Link link_;
  const std::uint64_t identity_;  ///< Identifies the agent. The same on all its ranks.
  const rpc::Mode mode_;
  const WorkerNames workers_;
  const Clock::duration timeout_;
  const bool has_own_timeout_;  ///< As opposed to the group's.
  const Clock::duration group_timeout_;
  const Clock::duration warn_after_;
  const std::size_t max_reply_bytes_;
  std::atomic<Phase> phase_ = Phase::created;
  MessageCodec codec_;
  CallTable calls_;
  ReplyBacklog backlog_;
  Scheduler handler_scheduler_;  ///< Runs the user's code.
  Scheduler reply_scheduler_;    ///< Fetches large results, which need not wait for a slow handler.
  std::shared_ptr<ResultStore> result_store_;
  std::shared_ptr<Tracker> tracker_;
  std::vector<std::shared_ptr<Extension>> extensions_;

  std::mutex definitions_mutex_;
  std::unordered_map<std::uint64_t, Definition> definitions_;

  std::mutex termination_mutex_;
  TerminationDetector termination_;
  StallDetector stalls_;
  std::vector<std::atomic<bool>> has_aborted_;  ///< By rank.

  std::atomic<std::uint64_t> messages_handled_ = 0;
  std::atomic<std::uint64_t> liveness_messages_handled_ = 0;  ///< Not among the above.
  std::atomic<std::size_t> deferred_replies_ = 0;             ///< The sum over all definitions.
  std::atomic<std::uint64_t> calls_served_ = 0;
  std::atomic<std::uint64_t> calls_held_back_ = 0;
  std::atomic<std::uint64_t> calls_timed_out_ = 0;
  std::atomic<bool> default_timed_out_ = false;
  std::atomic<bool> any_rank_aborted_ = false;
  std::atomic<bool> in_final_detection_ = false;
  std::atomic<Clock::time_point> last_warning_{};
  /// Last, since it uses the other members.
  HandlerThread handler_thread_{*this, handler_scheduler_};
};

/// `timeout` in the clock's units, where `no_timeout` is the maximum. Throws unless it is positive.
Clock::duration checked_timeout(std::string_view operation, Duration timeout);

}  // namespace cohort::detail::rpc
