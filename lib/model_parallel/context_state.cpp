#include "model_parallel/context_state.hpp"

#include "autograd/graph.hpp"
#include "core/error/report.hpp"
#include "model_parallel/contexts.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::model_parallel {

ContextState::ContextState(std::shared_ptr<Contexts> contexts, std::uint64_t id)
    : contexts_(std::move(contexts)), id_(id) {}

ContextState::~ContextState() {
  // First, so that a context that no longer counts as live holds no memory.
  passes_.clear();
  sent_.clear();
  totals_.clear();
  foreign_gradients_.reset();
  contexts_->forget(id_, callees_);
}

void ContextState::note_callee(int rank) {
  const std::lock_guard lock(mutex_);
  callees_.insert(rank);
}

std::uint64_t ContextState::note_sent(History history) {
  const std::uint64_t edge = contexts_->new_id();
  const std::lock_guard lock(mutex_);
  sent_.emplace(edge, std::move(history));
  return edge;
}

History ContextState::sent(std::uint64_t edge) const {
  const std::lock_guard lock(mutex_);
  const auto found = sent_.find(edge);
  if (found == sent_.end()) fail<StateError>("backward: the context has been destroyed");
  return found->second;
}

Origin ContextState::note_arrival(CutEdge edge) {
  return {weak_from_this(), std::move(edge), contexts_->new_id()};
}

std::vector<History> ContextState::sent_before(const Origin& arrived) const {
  std::vector<History> histories;
  const std::lock_guard lock(mutex_);
  for (const auto& [edge, history] : sent_) {
    if (edge < arrived.arrival) histories.push_back(history);
  }
  return histories;
}

// The sum is made with no lock held, since work for a GPU may suspend a handler. Another pass may
// store a total meanwhile, which is then added too.
void ContextState::add_gradient(const Tensor& leaf, autograd::GradientSum gradient) {
  autograd::GradientSum total;
  while (true) {
    {
      const std::lock_guard lock(mutex_);
      autograd::GradientSum& stored = total_of(leaf);
      if (!gradient.defined() && !stored.defined()) {
        stored = std::move(total);
        return;
      }
      if (!gradient.defined()) gradient = std::move(total);
      total = std::exchange(stored, {});
    }
    total.accumulate(std::exchange(gradient, {}), leaf.shape());
  }
}

void ContextState::set_gradient(const Tensor& leaf, Gradient gradient) {
  autograd::GradientSum other = std::move(gradient);  // The old one is freed without the lock.
  const std::lock_guard lock(mutex_);
  std::swap(total_of(leaf), other);
}

autograd::GradientSum& ContextState::total_of(const Tensor& leaf) {
  return totals_.try_emplace(&tensor::TensorAccess::data(leaf), Total{leaf, {}})
      .first->second.gradient;
}

Gradient ContextState::gradient(const Tensor& leaf) const {
  const TensorData* const key = &tensor::TensorAccess::data(leaf);
  const std::lock_guard lock(mutex_);
  const auto found = totals_.find(key);
  return found != totals_.end() ? found->second.gradient.total(leaf.shape()) : Gradient();
}

void ContextState::add_pass(std::uint64_t pass, std::shared_ptr<LocalPass> local_pass) {
  const std::lock_guard lock(mutex_);
  passes_.emplace(pass, std::move(local_pass));
}

std::shared_ptr<LocalPass> ContextState::find_pass(std::uint64_t pass) const {
  const std::lock_guard lock(mutex_);
  const auto found = passes_.find(pass);
  return found != passes_.end() ? found->second : nullptr;
}

void ContextState::remove_pass(std::uint64_t pass) {
  decltype(passes_)::node_type removed;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  removed = passes_.extract(pass);
}

const ActiveContext& ActiveContext::current(const char* operation) {
  const ActiveContext* const active = of(current_context().get());
  if (active == nullptr || Contexts::is_unowned(active->state->id())) {
    fail<StateError>("{}: no AutogradContext is current here, or came with the call", operation);
  }
  return *active;
}

bool ActiveContext::records_history() const noexcept { return GradModes::current().are_on(); }

void ActiveContext::check_untracked_result() const {
  if (!GradModes::current().are_on()) return;
  fail<StateError>(
      "wait: this call or read began outside the AutogradContext, or its agent lacks "
      "enable_model_parallel, so its result has lost its history and would pass on no gradient. "
      "Start it inside the context, through the context's agent or, if the result is meant as a "
      "constant, under NoGrad");
}

std::function<void()> ActiveContext::with_present_state(std::function<void()> body) const {
  return [modes = GradModes::current(), body = std::move(body)] {
    const ScopedGradModes scope(modes);
    body();
  };
}

}  // namespace cohort::detail::model_parallel
