#include "rpc/engine.hpp"

#include "comm/internal.hpp"
#include "core/async/progress_thread.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::rpc {
namespace {

void validate(const rpc::AgentOptions& options) {
  if (options.timeout) checked_timeout("Agent", *options.timeout);
  if (options.max_pending_calls == 0 || options.max_pending_bytes == 0) {
    fail("Agent: max_pending_calls ({}) and max_pending_bytes ({}) must be positive",
         options.max_pending_calls, options.max_pending_bytes);
  }
  if (options.stack_bytes < std::size_t{64} << 10 || options.stack_bytes > std::size_t{1} << 32) {
    fail("Agent: stack_bytes is {}, but must be from 64 KiB to 4 GiB", options.stack_bytes);
  }
}

rpc::Mode possible_mode(const comm::Channel& channel, rpc::Mode wanted) {
  const bool has_thread = comm::mpi_is_thread_safe() && channel.settings()->options.progress_thread;
  return has_thread ? wanted : rpc::Mode::polled;
}

}  // namespace

Clock::duration checked_timeout(std::string_view operation, Duration timeout) {
  if (!(timeout.count() > 0)) {
    fail("{}: the timeout is {} s, but must be positive; for none, pass cohort::no_timeout",
         operation, timeout.count());
  }
  if (timeout >= std::chrono::years(100)) return Clock::duration::max();
  return std::chrono::ceil<Clock::duration>(timeout);
}

std::shared_ptr<Engine> Engine::open(const Group& group, const rpc::AgentOptions& options) {
  comm::Channel& channel = channel_of(group);
  comm::check_together(channel, "Agent", "", [&] { validate(options); });
  comm::Communicator comm = channel.duplicate_comm("Agent");
  const std::shared_ptr<Engine> engine(new Engine(group, options, std::move(comm)));
  engine->register_for_finalize();
  register_pollable(engine);
  return engine;
}

Engine::Engine(const Group& group, const rpc::AgentOptions& options, comm::Communicator comm)
    : comm_(std::move(comm)),
      link_{comm_.get(), group.rank(), group.size(), channel_of(group).link().max_message_bytes},
      identity_(
          hash_of(channel_of(group).topology().group_id, channel_of(group).collectives_issued())),
      mode_(possible_mode(channel_of(group), options.mode)),
      workers_(group, options.name, mode_ == rpc::Mode::polled),
      timeout_(checked_timeout("Agent", options.timeout.value_or(group.timeout()))),
      has_own_timeout_(options.timeout.has_value()),
      group_timeout_(channel_of(group).settings()->timeout()),
      warn_after_(channel_of(group).settings()->warn_after()),
      max_reply_bytes_(options.max_pending_bytes),
      codec_(channel_of(group), link_, identity_),
      calls_(group.size(), options, hash_of(identity_, group.rank())),
      backlog_(options),
      handler_scheduler_(options.stack_bytes),
      reply_scheduler_(options.stack_bytes),
      termination_(comm_.get()),
      stalls_(workers_, group.rank(), warn_after_),
      has_aborted_(group.size()) {}

void Engine::start() {
  Phase phase = Phase::created;
  if (!phase_.compare_exchange_strong(phase, Phase::serving)) {
    fail<StateError>("start: the agent has {}", phase <= Phase::stopping
                                                    ? "already been started"
                                                    : "been shut down; make a new one");
  }
  mode_ == rpc::Mode::threaded ? request_progress_thread() : end_deep_sleep();
}

rpc::AgentStatistics Engine::statistics() const {
  return {.calls_made = calls_.opened(),
          .calls_pending = calls_.size(),
          .calls_held_back = calls_held_back_,
          .calls_timed_out = calls_timed_out_,
          .calls_served = calls_served_,
          .messages_sent = codec_.endpoint().messages_sent(),
          .packets_sent = codec_.endpoint().locked(
              [](const comm::Endpoint& endpoint) { return endpoint.packets_sent(); })};
}

bool Engine::wants_progress_thread() const noexcept {
  return mode_ == rpc::Mode::threaded && is_active();
}

bool Engine::may_poll_here() const noexcept {
  return is_active() && comm::may_call_mpi() &&
         (mode_ == rpc::Mode::threaded || !on_background_thread());
}

Doorbell* Engine::doorbell() noexcept {
  return is_active() ? &codec_.endpoint().unlocked().doorbell() : nullptr;
}

bool Engine::needs_polls() noexcept {
  return may_poll_here() && (codec_.needs_polls() || handler_scheduler_.needs_polls() ||
                             reply_scheduler_.needs_polls());
}

bool Engine::poll(PollMode poll_mode) noexcept try {
  if (!may_poll_here()) return false;
  const bool moved = advance(poll_mode);
  return (phase_ == Phase::aborted && poll_mode == PollMode::thorough && finish_abort()) || moved;
} catch (...) {
  // Only MPI or the allocator can have failed, and a message may be lost.
  comm::abort_job(fmt::format("rank {}: remote calls cannot go on: {}", link_.rank,
                              message_of(std::current_exception())));
}

bool Engine::advance(PollMode poll_mode) {
  std::vector<Message> messages;
  bool moved = codec_.poll(messages, poll_mode);
  moved |= handler_scheduler_.release_postponed(
      [this](int caller) { return has_room_for_reply(caller); });
  moved |=
      reply_scheduler_.release_postponed([this](int /*callee*/) { return !backlog_.is_full(); });
  std::uint64_t handled = 0;
  for (Message& message : messages) {
    const bool counts_apart = is_liveness(message.header.kind);
    route(std::move(message));
    if (counts_apart) {
      ++liveness_messages_handled_;
    } else {
      ++handled;
    }
  }
  if (handled > 0) messages_handled_ += handled;
  if (poll_mode == PollMode::thorough) {
    moved |= check_deadlines();
    handler_scheduler_.release_idle_memory();
  }
  moved |= reply_scheduler_.poll();
  if (handler_scheduler_.is_ready()) moved |= run_handlers();
  if (moved) codec_.endpoint().flush();
  return moved;
}

bool Engine::run_handlers() {
  const bool delegated =
      mode_ == rpc::Mode::threaded && should_delegate_handlers() && handler_thread_.wake();
  if (delegated) return false;
  if (on_progress_thread()) handler_thread_.start();
  return handler_scheduler_.poll();
}

void Engine::route(Message message) {
  const Header& header = message.header;
  switch (header.kind) {
    case MessageKind::call:
    case MessageKind::post: return on_call(std::move(message));
    case MessageKind::result:
    case MessageKind::threw:
    case MessageKind::undefined:
    case MessageKind::mismatched: return on_reply(std::move(message));
    case MessageKind::clear_to_send:
      return codec_.rendezvous().start_transfer(header.id, message.source,
                                                static_cast<int>(header.function));
    case MessageKind::decline: return codec_.rendezvous().cancel(header.id);
    case MessageKind::aborted: return fail_calls_to(message.source);
    case MessageKind::probe:
    case MessageKind::status:
    case MessageKind::stall: return on_liveness_message(message);
  }
}

}  // namespace cohort::detail::rpc
