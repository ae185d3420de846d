// The caller's end of a call.

#include <cohort/comm/save_trace.hpp>

#include "comm/internal.hpp"
#include "core/async/stateful_context.hpp"
#include "core/error/report.hpp"
#include "core/os/hash.hpp"
#include "core/trace/history.hpp"
#include "rpc/engine.hpp"

namespace cohort::detail::rpc {
namespace {

/// A continuation may wait, so it needs a fiber as a handler does.
class ContinuationJob final : public Job {
 public:
  ContinuationJob(const OpenCall& call, Continuations continuations, ReplyBacklog& backlog,
                  std::size_t reply_bytes)
      : origin_(call.origin),
        state_(call.state),
        continuations_(std::move(continuations)),
        backlog_(backlog),
        reply_bytes_(reply_bytes) {
    set_backlogged(true);
  }

  void run() noexcept override {
    set_backlogged(false);
    run_continuations(continuations_);
  }

  CallOrigin origin() const noexcept { return origin_; }

  /// The reply counts in the backlog until the continuation starts, and while it waits for room to
  /// make a call. It does not count during other waits, which may be for something that a full
  /// backlog holds up.
  void set_backlogged(bool backlogged) noexcept {
    entry_.reset();
    if (backlogged) entry_.emplace(backlog_, reply_bytes_);
  }

 private:
  CallOrigin origin_;
  std::shared_ptr<FutureState> state_;
  Continuations continuations_;
  ReplyBacklog& backlog_;
  std::size_t reply_bytes_;
  std::optional<ReplyBacklog::Entry> entry_;
};

/// Counts a punctual call that is not in the call table yet.
class PunctualWait {
 public:
  explicit PunctualWait(const OpenCall& call) noexcept : counts_(call.is_punctual) {
    if (counts_) begin_punctual_call();
  }
  PunctualWait(const PunctualWait&) = delete;
  PunctualWait& operator=(const PunctualWait&) = delete;
  ~PunctualWait() {
    if (counts_) end_punctual_call();
  }

 private:
  bool counts_;
};

CallOrigin origin_of(const CallSpec& spec) noexcept {
  if (spec.call_class == CallClass::system) return CallOrigin::handler;
  const Fiber* const fiber = current_fiber();
  if (fiber == nullptr) return CallOrigin::program;
  if (fiber->caller >= 0) return CallOrigin::handler;
  const auto* const job = dynamic_cast<const ContinuationJob*>(&Scheduler::current_job());
  return job != nullptr && job->origin() != CallOrigin::handler ? CallOrigin::continuation
                                                                : CallOrigin::handler;
}

trace::Event::Outcome outcome_of(bool succeeded) noexcept {
  return succeeded ? trace::Event::Outcome::done : trace::Event::Outcome::failed;
}

}  // namespace

class Engine::LargeReply final : public Job {
 public:
  LargeReply(Engine& engine, Message message) : engine_(engine), reply_(std::move(message)) {}

  // The call stays open meanwhile, so that it can still time out.
  void run() noexcept override {
    const std::uint64_t id = reply_.message.header.id;
    const std::optional<OpenCall> before = engine_.calls_.find(id);
    // A result that only a continuation will read stays with the callee until there is room.
    std::optional<ReplyBacklog::Entry> entry;
    if (before && before->state && before->state->has_continuations() &&
        before->origin != CallOrigin::handler) {
      if (engine_.backlog_.is_full()) {
        engine_.calls_.release_credit(id);
        was_postponed_ = true;
        return engine_.reply_scheduler_.postpone_current_job(before->callee);
      }
      if (was_postponed_) engine_.calls_.note_resumed_reply(before->callee);
      entry.emplace(engine_.backlog_, reply_.size());
    }
    const auto error = before && before->state ? engine_.read_reply(reply_, *before) : nullptr;
    engine_.codec_.discard(reply_);
    if (const auto after = engine_.calls_.close(id, outcome_of(!error)))
      engine_.complete(*after, error, reply_.size());
  }

 private:
  Engine& engine_;
  IncomingMessage reply_;
  bool was_postponed_ = false;
};

void Engine::require_serving(const CallSpec& spec) const {
  const Phase phase = phase_;
  if (phase > Phase::stopping) {
    fail<StateError>("{}: the agent has been shut down", describe_call(spec.name));
  }
  if (spec.call_class == CallClass::system) return;
  if (phase == Phase::created) {
    fail<StateError>("{}: the agent has not been started; call start first",
                     describe_call(spec.name));
  }
  if (!comm::may_call_mpi()) comm::require_mpi(describe_call(spec.name));
}

void Engine::set_deadline(OpenCall& call, const CallSpec& spec) const {
  call.has_own_timeout = spec.options.timeout.has_value();
  if (spec.options.timeout) {
    call.timeout = checked_timeout("call", *spec.options.timeout);
  } else {
    call.timeout = spec.call_class == CallClass::user ? timeout_ : Clock::duration::max();
  }
  if (call.timeout == Clock::duration::max()) return;
  const auto now = Clock::now();
  call.deadline = now + call.timeout;
  // Cohort's own calls only pass the agent's timeout on.
  const bool is_chosen =
      has_own_timeout_ || (call.has_own_timeout && spec.call_class == CallClass::user);
  call.is_punctual = is_chosen && current_fiber() == nullptr;
  if (!spec.options.timeout) call.warn_at = now + warn_after_;
}

// A program may use short timeouts of its own to poll, so those do not save the trace, which is
// slow.
void Engine::count_timeout(const OpenCall& call) {
  ++calls_timed_out_;
  if (call.has_own_timeout || default_timed_out_.exchange(true)) return;
  if (comm::may_call_mpi() && std::uncaught_exceptions() == 0) save_trace();
}

void Engine::warn_of_slow_call(std::string_view name, int callee) {
  if (Clock::now() - last_warning_.load() < warn_after_ &&
      last_warning_.load() != Clock::time_point())
    return;
  last_warning_ = Clock::now();
  warn(fmt::format("{} has been waiting {} for {}", describe_call(name),
                   comm::in_words(warn_after_), workers_.describe(callee)));
}

void Engine::wait_for_room(const OpenCall& call, std::string_view name, bool awaited) {
  const bool by_program = call.origin == CallOrigin::program;
  // Without this, a loop of calls that never wait would check no deadlines and never poll MPI.
  if (by_program && calls_.opened() % thorough_period == thorough_period - 1) {
    const PunctualWait punctual(call);
    poll_all(PollMode::thorough);
  }
  const auto has_room = [&] {
    return calls_.has_room(call) && (!by_program || awaited || !backlog_.is_full());
  };
  if (has_room()) return;
  ++calls_held_back_;
  auto* const continuation =
      by_program ? nullptr : static_cast<ContinuationJob*>(&Scheduler::current_job());
  if (continuation != nullptr) continuation->set_backlogged(true);
  bool room = false;
  const auto wait_for_room_until = [&](Clock::time_point end) {
    wait_until([&] { return (room = has_room()) || Clock::now() >= end; });
  };
  const PunctualWait punctual(call);
  wait_for_room_until(std::min(call.warn_at, call.deadline));
  if (!room && call.warn_at < call.deadline) {
    warn_of_slow_call(name, call.callee);
    wait_for_room_until(call.deadline);
  }
  if (continuation != nullptr) continuation->set_backlogged(false);
  if (room) return;
  count_timeout(call);
  throw TimeoutError(
      fmt::format("{}: not sent, because for {} {}. If those wait for other calls, which may be "
                  "held back too, raise max_pending_calls or max_pending_bytes",
                  describe_call(name), comm::in_words(call.timeout),
                  calls_.has_room(call)
                      ? "too many replies waited for their continuations"
                      : workers_.describe(call.callee) + " left too many earlier calls unanswered"),
      {call.callee});
}

void Engine::call(const CallSpec& spec, const Source& arguments, std::shared_ptr<FutureState> state,
                  const Sink& result, bool awaited) {
  require_serving(spec);
  const int callee = workers_.rank_of("call", spec.callee);
  const std::shared_ptr<Context> context = tracker_ ? tracker_->context_of_call() : nullptr;
  const FutureState& future = *state;
  OpenCall call{std::move(state), result, context,        nullptr,
                &spec.signature,  callee, origin_of(spec)};
  if (!tracker_) {
    call.records = is_recording_in_a_context();
  } else if (!context && tracker_->records()) {
    // A context that opens while a thread is blocked in a call has nothing to do with that call.
    call.records = !awaited || current_fiber() != nullptr;
    call.untracked_hook = tracker_->untracked_hook();
  }
  call.keeps_result = spec.keep_as.object != nullptr;
  set_deadline(call, spec);
  trace::Span span(trace::SpanKind::call, spec.name,
                   awaited ? trace::SpanNesting::here : trace::SpanNesting::apart);
  const bool is_limited = call.origin != CallOrigin::handler;
  if (is_limited) wait_for_room(call, spec.name, awaited);

  OutgoingMessage message(callee, arguments);
  message.header = {.kind = MessageKind::call,
                    .awaited = awaited,
                    .nested = call.origin != CallOrigin::program,
                    .has_context = context != nullptr,
                    .keeps_result = call.keeps_result,
                    .records = call.records,
                    .function = hash_of(spec.name),
                    .signature = spec.signature.fingerprint};
  if (message.header.keeps_result) {
    message.out.write_number(spec.name.size());
    if (!spec.name.empty()) message.out.write(spec.name.data(), spec.name.size());
  }
  const auto hook = context ? tracker_->attach(*context, {callee, false}, message.out) : nullptr;
  if (spec.keep_as.object != nullptr) spec.keep_as.encode(message.out, spec.keep_as.object);
  message.write_value(hook.get());
  if (is_limited) call.counted_bytes = message.out.size();
  span.describe([&](trace::Details& details) {
    details.peer = callee;
    details.bytes = static_cast<std::int64_t>(message.out.size());
  });
  message.header.id =
      calls_.open(std::move(call), message.header.function, spec.name, std::move(span));
  if (!codec_.send(message)) {
    calls_.close(message.header.id, outcome_of(false));
    fail<StateError>("{}: the agent has been shut down", describe_call(spec.name));
  }
  if (!awaited || message.rendezvous_id == 0) return;
  wait_until([&] { return future.done(); });
  await_arguments(message.rendezvous_id, spec.name, callee);
}

// MPI cannot take a send back, and the caller may free the arrays as soon as the call returns.
void Engine::await_arguments(std::uint64_t rendezvous_id, std::string_view name, int callee) {
  if (codec_.rendezvous().try_release(rendezvous_id)) return;
  const auto began = Clock::now();
  const auto leave_within = [&](Clock::duration time) {
    bool left = false;
    wait_until([&] {
      return (left = codec_.rendezvous().try_release(rendezvous_id)) || Clock::now() - began > time;
    });
    return left;
  };
  if (leave_within(std::min(warn_after_, group_timeout_))) return;
  warn_of_slow_call(name, callee);
  if (leave_within(group_timeout_)) return;
  comm::abort_job(
      fmt::format("{}: {} has not finished receiving the arguments after {}. MPI cannot take them "
                  "back, so the job ends",
                  describe_call(name), workers_.describe(callee), comm::in_words(group_timeout_)));
}

void Engine::post(const CallSpec& spec, const Source& arguments) {
  OutgoingMessage message(workers_.rank_of("post", spec.callee), arguments);
  message.header = {.kind = MessageKind::post,
                    .nested = true,
                    .function = hash_of(spec.name),
                    .signature = spec.signature.fingerprint};
  message.write_value(nullptr);
  codec_.send(message);
}

void Engine::on_reply(Message message) {
  if (message.header.arrays > 0 || message.header.has_gpu_tensors) {
    return reply_scheduler_.submit(std::make_shared<LargeReply>(*this, std::move(message)));
  }
  IncomingMessage reply(std::move(message));
  const Header& header = reply.message.header;
  if (const auto call = calls_.close(header.id, outcome_of(header.kind == MessageKind::result))) {
    complete(*call, call->state ? read_reply(reply, *call) : nullptr, reply.message.body.size());
  }
}

std::exception_ptr Engine::read_reply(IncomingMessage& reply, const OpenCall& call) noexcept try {
  const Header& header = reply.message.header;
  if (header.kind == MessageKind::result) {
    codec_.read(reply, call.result.fills_in_place, [&](ObjectReader& in) {
      std::unique_ptr<TensorHook> hook;
      if (header.has_context) {
        std::shared_ptr<Context> context = call.context;
        hook = tracker_->adopt(context, {call.callee, true}, in);
        reply.tensors.wrap(hook.get());
      } else if (header.drops_history) {
        reply.tensors.wrap(call.untracked_hook.get());
      }
      if (call.result.decode != nullptr) call.result.decode(in, call.result.slot);
    });
    if (call.records && header.drops_history) call.state->set_untracked(true);
    return nullptr;
  }
  std::string text;
  codec_.read(reply, true, [&](ObjectReader& in) { in.get_object(text); });
  const std::string callee = workers_.describe(call.callee);
  if (header.kind == MessageKind::mismatched) {
    const std::string own = readable_name(*call.signature->type);
    fail<MismatchError>("{}: it is {} here, but {} on {}. {}", describe_call(*call.name), own, text,
                        callee,
                        own == text ? "The fields of a type in it differ between the programs"
                                    : "Declare it once, in a header that both sides include");
  }
  throw RemoteError(
      header.kind == MessageKind::threw
          ? fmt::format("{} failed on {}: {}", describe_call(*call.name), callee, text)
          : fmt::format("{}: {} has no such function; define it there before start. "
                        "It has {}",
                        describe_call(*call.name), callee, text),
      call.callee);
} catch (...) {
  return std::current_exception();
}

void Engine::complete(const OpenCall& call, std::exception_ptr error, std::size_t reply_bytes) {
  if (!call.state) return;
  if (phase_ > Phase::stopping) return call.state->finish(std::move(error));
  // The continuation of a `remote` call is Cohort's own. It must report a timeout on time, even
  // while a long handler runs.
  const bool is_urgent = call.keeps_result && error && Clock::now() >= call.deadline;
  Scheduler& scheduler = is_urgent ? reply_scheduler_ : handler_scheduler_;
  Continuations continuations = call.state->publish(std::move(error));
  if (continuations.empty()) return;
  scheduler.submit(
      std::make_shared<ContinuationJob>(call, std::move(continuations), backlog_, reply_bytes));
}

void Engine::fail_calls_to(int aborted_rank) {
  has_aborted_[aborted_rank] = true;
  any_rank_aborted_ = true;
  for (const OpenCall& call : calls_.close_all(aborted_rank)) {
    fail_call<RemoteError>(call, describe_abort(aborted_rank), aborted_rank);
  }
}

bool Engine::check_deadlines() {
  const CallTable::Overdue overdue = calls_.find_overdue();
  if (overdue.slow) warn_of_slow_call(*overdue.slow->name, overdue.slow->callee);
  for (const auto& [id, call] : overdue.expired) {
    count_timeout(call);
    fail_call<TimeoutError>(
        call,
        fmt::format("{} has not answered within {}, and may yet run it. Check that its agent is "
                    "started and polled, and that any promise which the function returns is "
                    "fulfilled, or raise the timeout",
                    workers_.describe(call.callee), comm::in_words(call.timeout)),
        std::vector{call.callee});
    calls_.retire(id);
  }
  return !overdue.expired.empty();
}

}  // namespace cohort::detail::rpc

namespace cohort::detail::calls {

using namespace rpc;

Signature make_signature(const TypeInfo& arguments, const TypeInfo* result,
                         const std::type_info& result_type, const std::type_info& type) {
  const std::uint64_t of_result =
      result != nullptr ? result->fingerprint : hash_of(readable_name(result_type));
  return {hash_of(arguments.fingerprint, of_result), &type};
}

void start_call(Engine& engine, const CallSpec& call, const Source& arguments,
                std::shared_ptr<FutureState> state, const Sink& result) {
  engine.call(call, arguments, std::move(state), result, false);
}

void call_and_wait(Engine& engine, const CallSpec& call, const Source& arguments,
                   const std::shared_ptr<FutureState>& state, const Sink& result) {
  engine.call(call, arguments, state, result, true);
  state->wait();
}

void post_call(Engine& engine, const CallSpec& call, const Source& arguments) {
  engine.post(call, arguments);
}

}  // namespace cohort::detail::calls
