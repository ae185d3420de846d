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
};

Engines& engines() {
  static auto* const instance = new Engines;  // Never destroyed: MPI may end in `atexit`.
  return *instance;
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
  std::vector<std::shared_ptr<Engine>> open;
  {
    const std::lock_guard lock(engines().mutex);
    for (const auto& entry : engines().list) {
      if (auto engine = entry.lock()) open.push_back(std::move(engine));
    }
  }
  for (const auto& engine : open) {
    if (engine->abort()) warn("MPI is being finalised before an RPC agent's shutdown");
  }
  for (const auto& engine : open) {
    const auto start = Clock::now();
    wait_until(
        [&] { return engine->phase_ == Phase::ended || Clock::now() - start > engine->timeout_; });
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
  Phase phase = Phase::serving;
  if (!phase_.compare_exchange_strong(phase, Phase::stopping)) {
    fail<StateError>("shutdown: another thread is already in it");
  }
  const auto began = Clock::now();
  await_termination(began, timeout);
  // Another thread may have sent more, as by dropping a reference. MPI must be left with no message
  // in flight, so stop sending and detect termination a second time.
  stop_serving();
  in_final_detection_ = true;
  await_termination(began, timeout);
  close();
  handlers_.stop();
  receivers_.stop();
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
  std::optional<Outcome> outcome;
  do {
    wait_until([&] { return (outcome = advance_termination()).has_value() || is_late(); },
               Sleep::deep);
    if (outcome.value_or(Outcome::undecided) == Outcome::undecided && is_late()) {
      trace::print_history();
      abort();
      throw TimeoutError(fmt::format(
          "shutdown: after {}, some rank has not called it or some call has not finished",
          comm::in_words(timeout)));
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

// Whether this rank has no work, and can get some only from a message. Work passes from each of
// these to the next, so testing them in this order misses none.
bool Engine::is_passive() {
  const auto busy = [](const auto& extension) { return extension->busy(); };
  return receivers_.idle() && handlers_.idle() && calls_.size() == 0 && codec_.idle() &&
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
    const std::uint64_t handled = messages_handled_;
    if (!aborted && !is_passive()) return {};
    const std::uint64_t sent = codec_.endpoint().messages_sent();
    const auto lock = comm::lock_mpi();
    termination_.join(sent, handled, aborted ? std::optional(link_.rank) : std::nullopt);
  }
  const auto lock = comm::lock_mpi();
  return termination_.test();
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
  handlers_.stop();
  receivers_.stop();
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
