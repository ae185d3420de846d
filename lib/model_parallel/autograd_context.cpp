#include <cohort/model_parallel/autograd_context.hpp>

#include <cohort/core/cuda.hpp>
#include <cohort/rpc/agent.hpp>
#include <cohort/rpc/references/rref.hpp>

#include "autograd/engine.hpp"
#include "core/gpu/gpu.hpp"
#include "core/report.hpp"
#include "model_parallel/autograd_calls.hpp"
#include "model_parallel/context_state.hpp"
#include "model_parallel/contexts.hpp"
#include "model_parallel/coordinator.hpp"
#include "model_parallel/native_engine.hpp"
#include "model_parallel/participant.hpp"
#include "model_parallel/tracking.hpp"
#include "rpc/engine.hpp"

namespace cohort {
namespace {

using detail::Contexts;
using detail::ContextState;
using detail::fail;
using detail::Visit;

constexpr rpc::Function<Tensor(rpc::RRef<Tensor>)> gradient_call{"cohort.autograd.gradient"};

ContextState& state_of(const AutogradContext& context) {
  return *Visit::of(context.erased().get())->state;
}

Tensor dense_gradient(const ContextState& state, const Tensor& leaf) {
  if (leaf.requires_grad()) autograd::leaf_state("gradient", leaf);
  if (autograd::hook_of(leaf)) return leaf.grad();
  return to_dense(state.gradient(leaf), leaf.shape());
}

std::shared_ptr<Visit> new_context(const rpc::Agent& agent) {
  Contexts& contexts = Contexts::of("AutogradContext", *agent.engine());
  contexts.engine("AutogradContext");
  return std::make_shared<Visit>(contexts.create());
}

/// Handlers work on the default stream, and may use what this thread does on another.
void join_default_stream() {
  const Stream stream = cuda::current_stream();
  if (stream.handle == nullptr) return;
  detail::gpu::order(stream, {});
  detail::gpu::order({}, stream);
}

}  // namespace

AutogradContext::AutogradContext(rpc::Agent& agent)
    : scope_(std::make_unique<detail::ContextScope>(new_context(agent))) {}

AutogradContext::~AutogradContext() = default;

const std::shared_ptr<detail::Context>& AutogradContext::erased() const noexcept {
  return scope_->context();
}

void AutogradContext::backward(const Tensor& root, const BackwardOptions& options) const {
  backward(std::vector{root}, options);
}

void AutogradContext::backward(const std::vector<Tensor>& roots,
                               const BackwardOptions& options) const {
  if (roots.empty()) fail("backward: the list of roots is empty");
  std::vector<detail::Root> seeded;
  for (const Tensor& root : roots) {
    if (root.numel() != 1) {
      fail("backward: {} is not a single value; reduce it with sum() or mean()",
           to_string(root.layout()));
    }
    autograd::require_history(root);
    seeded.push_back(
        {detail::history_of(root), {Tensor::ones(root.shape(), root.dtype(), root.device())}});
  }
  const detail::ContextScope scope(erased());
  ContextState& state = state_of(*this);
  join_default_stream();
  detail::coordinate_backward(state, detail::native_engine(state, options, detail::Site::caller),
                              std::move(seeded), options);
  join_default_stream();
}

Tensor AutogradContext::gradient(const Tensor& leaf) const {
  return dense_gradient(state_of(*this), leaf);
}

Tensor AutogradContext::gradient(const rpc::RRef<Tensor>& leaf) const {
  const auto engine = state_of(*this).contexts().engine("gradient");
  const detail::ContextScope scope(erased());
  return detail::calls::call<Tensor>(*engine, detail::calls::spec_of(leaf.owner(), gradient_call),
                                     leaf);
}

Gradient context_gradient(const Tensor& leaf) {
  return Visit::current("context_gradient").state->gradient(leaf);
}

AutogradCounters autograd_counters(const rpc::Agent& agent) {
  return Contexts::of("autograd_counters", *agent.engine()).counters();
}

bool detail::enable_autograd(rpc::Agent& agent) {
  calls::Engine& engine = *agent.engine();
  if (tracked_contexts(engine) != nullptr) return false;
  if (engine.has_started()) {
    fail<StateError>("enable_model_parallel: the agent has been started; call this before start");
  }
  const std::shared_ptr<Contexts> contexts = Contexts::open(agent);
  start_tracking(agent, contexts);
  define_backward_calls(engine, contexts);
  calls::define(engine, gradient_call, [](const rpc::RRef<Tensor>& leaf) {
    return dense_gradient(*Visit::current("gradient").state, leaf.local_value());
  });
  return true;
}

}  // namespace cohort
