// How an agent ends: together with the others in `shutdown`, or alone.

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "core/trace/history.hpp"
#include "rpc/engine.hpp"

namespace cohort::detail::rpc {
namespace {

struct Engines {
  std::mutex mutex;
  std::vector<std::weak_ptr<Engine>> list;
  std::uint64_t steps = 0;  ///< Of all their schedulers, when they were last looked at.
  Clock::time_point last_active;
};

Engines& engines() {
  static auto* const instance = new Engines;  // Never destroyed: MPI may end in `atexit`.
  return *instance;
}

std::vector<std::shared_ptr<Engine>> live_engines() {
  std::vector<std::shared_ptr<Engine>> live;
  const std::lock_guard lock(engines().mutex);
  for (const auto& entry : engines().list) {
    if (auto engine = entry.lock()) live.push_back(std::move(engine));
  }
  return live;
}

}  // namespace

void Engine::register_for_finalize() {
  comm::at_mpi_finalize(abort_all);
  const std::lock_guard lock(engines().mutex);
  std::erase_if(engines().list, [](const auto& entry) { return entry.expired(); });
  engines().list.push_back(weak_from_this());
}

// Runs at MPI_Finalize. Ranks that are in `shutdown` must hear that this rank's agents have gone,
// or they would wait for this rank while MPI_Finalize waits for them.
void Engine::abort_all() noexcept {
  const auto open = live_engines();
  for (const auto& engine : open) {
    if (engine->abort()) warn("MPI is being finalised before an RPC agent's shutdown");
  }
  for (const auto& engine : open) {
    const auto start = Clock::now();
    const auto ends_within = [&](Clock::duration time) {
      wait_until([&] { return engine->phase_ == Phase::ended || Clock::now() - start > time; });
      return engine->phase_ == Phase::ended;
    };
    const auto timeout = std::min(engine->timeout_, engine->group_timeout_);
    if (engine->warn_after_ < timeout && !ends_within(engine->warn_after_)) {
      warn(fmt::format("MPI_Finalize has been waiting {} for the other ranks to end an RPC agent",
                       comm::in_words(engine->warn_after_)));
    }
    ends_within(timeout);
    engine->codec_.endpoint().close();
  }
}

void Engine::shutdown(const rpc::ShutdownOptions& options) {
  const Clock::duration timeout = checked_timeout("shutdown", options.timeout);
  if (current_fiber() != nullptr) {
    fail<StateError>("shutdown: a handler or continuation cannot call it, as it waits for them");
  }
  if (phase_ >= Phase::aborted) return;
  comm::require_mpi("shutdown");
  if (phase_ == Phase::created) start();
  process_idle_time(/*restart=*/true);
  Phase phase = Phase::serving;
  if (!phase_.compare_exchange_strong(phase, Phase::stopping)) {
    fail<StateError>("shutdown: another thread is already in it");
  }
  const auto began = Clock::now();
  constexpr auto never = Clock::duration::max();
  stalls_.start(began, timeout == never ? group_timeout_ : never);
  await_termination(began, timeout);
  // Another thread may have sent more, as by dropping a reference. MPI must be left with no message
  // in flight, so stop sending and detect termination a second time.
  stop_serving();
  stalls_.stop_probing();
  in_final_detection_ = true;
  await_termination(began, timeout);
  close();
  stop_schedulers();
  {
    decltype(definitions_) definitions;
    const std::lock_guard lock(definitions_mutex_);
    definitions.swap(definitions_);
  }
  for (const auto& extension : std::exchange(extensions_, {})) extension->close();
  result_store_.reset();
  comm_ = {};
}

void Engine::await_termination(Clock::time_point start, Clock::duration timeout) {
  using Outcome = TerminationDetector::Outcome;
  const auto is_late = [&] {
    return timeout != Clock::duration::max() && Clock::now() - start > timeout;
  };
  // A server spins here between calls, so it reads no clock just after it has run a handler.
  auto is_between_calls = [this, steps = handler_scheduler_.steps(), polls_left = 0]() mutable {
    if (handler_scheduler_.steps() != steps) {
      steps = handler_scheduler_.steps();
      polls_left = 32;
    }
    return polls_left > 0 && --polls_left > 0;
  };
  std::optional<Outcome> outcome;
  do {
    wait_until(
        [&] {
          return (outcome = advance_termination()) || (!is_between_calls() && has_stalled()) ||
                 is_late();
        },
        Sleep::deep);
    if (outcome != Outcome::terminated && stalls_.stall()) {
      fail_shutdown(*stalls_.stall());
    }
    if (outcome.value_or(Outcome::undecided) == Outcome::undecided && is_late()) {
      fail_shutdown(
          {fmt::format("after {}, some rank has not called it or some call has not finished",
                       comm::in_words(timeout)),
           {}});
    }
    // A round can end without a wait, and the messages that it missed need a poll.
    poll_all(PollMode::thorough);
  } while (outcome == Outcome::undecided);
  if (outcome == Outcome::terminated) return;
  abandon();
  close();
  const int rank = termination_.aborted_rank();
  throw RemoteError(fmt::format("shutdown: {}, so calls may have been lost", describe_abort(rank)),
                    rank);
}

void Engine::fail_shutdown(const Stall& stall) {
  // A stall keeps the rounds of termination detection from ending, so they cannot tell the others.
  for (int rank = 0; rank < link_.size && stalls_.found_here(); ++rank) {
    codec_.endpoint().send(rank, {.kind = MessageKind::stall, .id = stall.ranks.size()},
                           std::as_bytes(std::span(stall.ranks)),
                           std::as_bytes(std::span(stall.cause)));
  }
  trace::print_history();
  abort();
  throw TimeoutError("shutdown: " + stall.cause, stall.ranks);
}

bool Engine::has_stalled() {
  if (const std::optional<int> rank = stalls_.advance(Clock::now())) {
    process_idle_time();  // It notices work only when it is called.
    codec_.endpoint().send(*rank, {.kind = MessageKind::probe});
  }
  return stalls_.stall().has_value();
}

void Engine::on_liveness_message(const Message& message) {
  const Header& header = message.header;
  const auto text_from = [&](std::size_t offset) {
    return std::string(reinterpret_cast<const char*>(message.body.data()) + offset,
                       message.body.size() - offset);
  };
  if (header.kind == MessageKind::probe) {
    const RankStatus own = status();
    codec_.endpoint().send(message.source,
                           {.kind = MessageKind::status,
                            .id = static_cast<std::uint64_t>(own.idle.count()),
                            .function = own.in_shutdown ? 1U : 0U},
                           std::as_bytes(std::span(own.obstacle)));
  } else if (header.kind == MessageKind::status) {
    stalls_.on_status(
        {Clock::duration(static_cast<Clock::rep>(header.id)), header.function != 0, text_from(0)});
  } else {
    std::vector<int> ranks(header.id);
    comm::copy_bytes(ranks.data(), message.body.data(), header.id * sizeof(int));
    stalls_.on_stall({text_from(header.id * sizeof(int)), std::move(ranks)});
  }
}

RankStatus Engine::status() {
  if (phase_ >= Phase::aborted) return {.idle = Clock::duration::max()};
  if (in_shutdown()) {
    RankStatus own{process_idle_time(), true};
    if (const auto names = names_with_deferred_replies(); !names.empty()) {
      own.obstacle =
          fmt::format("has not answered a call of {}: give its promise a value or an error",
                      list_names(names, 4));
    } else if (!handler_scheduler_.idle()) {
      own.obstacle = "has a handler or continuation that is still waiting";
    }
    return own;
  }
  // The shutdown of an agent with further ranks may be waiting for one of those, which is working.
  for (const auto& other : live_engines()) {
    if (other->in_shutdown() && workers_.includes(other->workers_)) {
      return {
          process_idle_time(), false,
          "is in the shutdown of another agent: shut agents down in the same order on all ranks"};
    }
  }
  return {};
}

// All agents count, since the handlers of one may wait for another. A call with a deadline counts
// as work, because its timeout will move things on. So does any call of an agent with further
// ranks, which may be working on it.
Clock::duration Engine::process_idle_time(bool restart) const {
  bool active = restart;
  std::uint64_t steps = 0;
  for (const auto& engine : live_engines()) {
    steps += engine->handler_scheduler_.steps() + engine->reply_scheduler_.steps();
    active = active || engine->handler_scheduler_.is_running() || engine->calls_.has_deadline() ||
             (engine->calls_.size() > 0 && !workers_.includes(engine->workers_));
  }
  const std::lock_guard lock(engines().mutex);
  const auto now = Clock::now();
  if (std::exchange(engines().steps, steps) != steps || active) engines().last_active = now;
  return now - engines().last_active;
}

// Whether this rank has no work, and can get some only from a message. Work passes from each of
// these to the next, so testing them in this order misses none. Once a rank has aborted, deferred
// replies may be for that rank, and shutdown fails anyway.
bool Engine::is_passive() {
  const auto busy = [](const auto& extension) { return extension->busy(); };
  return reply_scheduler_.idle() && handler_scheduler_.idle() && calls_.size() == 0 &&
         (any_rank_aborted_ || deferred_replies_ == 0) && codec_.idle() &&
         (phase_ == Phase::sealed || std::ranges::none_of(extensions_, busy));
}

std::string Engine::describe_abort(int rank) const {
  return workers_.describe(rank) +
         " has destroyed its agent without calling shutdown, or timed out in it";
}

std::optional<TerminationDetector::Outcome> Engine::advance_termination() {
  if (!termination_.in_round()) {
    const bool aborted = phase_ == Phase::aborted;
    // Read this count before testing for work, so that no message that it counts has work left.
    std::uint64_t handled = messages_handled_;
    if (!aborted && !is_passive()) return {};
    // Probes count only once they have stopped, or with many ranks no two rounds would agree.
    if (in_final_detection_) handled += liveness_messages_handled_;
    std::uint64_t sent = codec_.endpoint().messages_sent();
    if (in_final_detection_) sent += codec_.endpoint().liveness_messages_sent();
    const auto lock = comm::lock_mpi();
    termination_.join(sent, handled, aborted ? std::optional(link_.rank) : std::nullopt);
  }
  const auto lock = comm::lock_mpi();
  return termination_.test();
}

void Engine::stop_schedulers() noexcept {
  handler_scheduler_.stop(warn_after_);
  reply_scheduler_.stop(warn_after_);
  handler_thread_.stop();
}

void Engine::stop_serving() noexcept {
  if (phase_ != Phase::aborted) phase_ = Phase::sealed;
  codec_.endpoint().seal();
  for (const OpenCall& call : calls_.close_all()) {
    if (call.state) call.state->ignore_error();
    fail_call<StateError>(call, "the agent ended before the reply came");
  }
}

// Suspended handlers may use what the program is about to destroy, so they are never resumed. The
// engine is leaked, since MPI may still be using its memory and theirs.
void Engine::abandon() noexcept {
  comm::keep_forever(shared_from_this());
  stop_schedulers();
  stop_serving();
  for (const auto& extension : extensions_) extension->abandon();
}

bool Engine::abort() noexcept {
  Phase phase = phase_;
  do {
    if (phase >= Phase::aborted) return false;
  } while (!phase_.compare_exchange_weak(phase, Phase::aborted));
  abandon();
  try {
    const auto contacts = [](const comm::Endpoint& endpoint) { return endpoint.contacts(); };
    for (const int rank : codec_.endpoint().locked(contacts)) {
      codec_.endpoint().send(rank, {.kind = MessageKind::aborted});
    }
    if (comm::may_call_mpi()) finish_abort();
  } catch (const MpiError& error) {
    warn(fmt::format("the other ranks cannot be told that an agent has gone: {}", error.what()));
  }
  return phase != Phase::created;
}

// An aborted engine joins one more round of termination detection, which tells all other ranks.
bool Engine::finish_abort() {
  const std::unique_lock lock(termination_mutex_, std::try_to_lock);
  if (!lock || phase_ != Phase::aborted) return false;
  // The others may have finished with a round that this rank joined before it timed out.
  const auto outcome = advance_termination();
  const bool finished = outcome == TerminationDetector::Outcome::terminated && in_final_detection_;
  if (outcome != TerminationDetector::Outcome::aborted && !finished) return false;
  close();
  return true;
}

void Engine::close() {
  codec_.endpoint().close();
  phase_ = Phase::ended;
}

}  // namespace cohort::detail::rpc
