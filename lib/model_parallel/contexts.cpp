#include "model_parallel/contexts.hpp"

#include <cohort/rpc/agent.hpp>

#include "core/error/report.hpp"
#include "model_parallel/context_state.hpp"
#include "model_parallel/tracking.hpp"
#include "rpc/engine.hpp"
#include "rpc/handler_thread.hpp"

namespace cohort::detail::model_parallel {
namespace {

constexpr rpc::Function<void(std::vector<std::uint64_t>)> release_notice{"cohort.autograd.release"};

}  // namespace

std::shared_ptr<Contexts> Contexts::open(const rpc::Agent& agent) {
  auto contexts = std::make_shared<Contexts>(agent);
  rpc::Engine& engine = *engine_of(agent);
  engine.add_extension(contexts);
  calls::define(engine, release_notice, [contexts](const std::vector<std::uint64_t>& ids) {
    for (const std::uint64_t id : ids) contexts->release(id);
  });
  register_pollable(contexts);
  return contexts;
}

Contexts::Contexts(const rpc::Agent& agent)
    : rank_(agent.rank()),
      size_(agent.size()),
      polled_(agent.mode() == rpc::Mode::polled),
      engine_(engine_of(agent)) {}

Contexts& Contexts::of(const char* operation, const rpc::Engine& engine) {
  Contexts* const contexts = tracked_contexts(engine);
  if (contexts == nullptr) {
    fail<StateError>("{}: call enable_model_parallel(agent) on every rank, before the agent starts",
                     operation);
  }
  return *contexts;
}

std::shared_ptr<ContextState> Contexts::create_as(std::uint64_t id) {
  auto state = std::make_shared<ContextState>(shared_from_this(), id);
  const std::lock_guard lock(mutex_);
  entries_[id].state = state;
  return state;
}

// A call may come after the release, from a rank that has not had its own release yet. The state is
// then made again, and that rank will send another release.
std::shared_ptr<ContextState> Contexts::find_or_add(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[id];
  if (auto state = entry.state.lock()) return state;
  entry.hold = std::make_shared<ContextState>(shared_from_this(), id);
  entry.state = entry.hold;
  return entry.hold;
}

std::shared_ptr<ContextState> Contexts::find(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  return found != entries_.end() ? found->second.state.lock() : nullptr;
}

void Contexts::release(std::uint64_t id) {
  std::shared_ptr<ContextState> hold;  // Destroyed after the lock is released.
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(id); found != entries_.end()) {
    hold = std::move(found->second.hold);
  }
}

void Contexts::forget(std::uint64_t id, const std::pmr::set<int>& callees) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  if (found != entries_.end() && found->second.state.expired()) entries_.erase(found);
  for (const int callee : callees) {
    if (callee == rank_ || ended_) continue;
    releases_[callee].push_back(id);
    has_releases_ = true;
  }
}

// Releases are sent by the next wait, so that sending overlaps with whatever it is waiting for.
bool Contexts::poll(PollMode /*poll_mode*/) noexcept {
  if (!has_releases_.load(std::memory_order_relaxed) || (polled_ && rpc::on_background_thread())) {
    return false;
  }
  decltype(releases_) releases;
  {
    const std::lock_guard lock(mutex_);
    releases.swap(releases_);
    has_releases_ = false;
  }
  try {
    if (const auto engine = engine_.lock()) {
      for (auto& [rank, ids] : releases) calls::post(*engine, rank, release_notice, std::move(ids));
    }
  } catch (const std::exception& error) {
    warn(fmt::format("some autograd contexts will live until shutdown: {}", error.what()));
  }
  return true;
}

void Contexts::abandon() noexcept {
  std::vector<std::shared_ptr<ContextState>> holds;
  const std::lock_guard lock(mutex_);
  ended_ = true;
  holds.reserve(entries_.size());
  for (auto& [id, entry] : entries_) holds.push_back(std::move(entry.hold));
}

std::shared_ptr<rpc::Engine> Contexts::engine(const char* operation) const {
  std::shared_ptr<rpc::Engine> engine = engine_.lock();
  if (!engine || ended_) fail<StateError>("{}: the agent has been shut down", operation);
  return engine;
}

AutogradStatistics Contexts::statistics() const {
  const std::lock_guard lock(mutex_);
  return {entries_.size(), edges_marked, edges_crossed};
}

void require_context_of(const char* operation, const AutogradContext& context,
                        const rpc::Engine& engine) {
  if (&state_of(context).contexts() != tracked_contexts(engine)) {
    fail("{}: the AutogradContext was made with another agent", operation);
  }
}

}  // namespace cohort::detail::model_parallel
