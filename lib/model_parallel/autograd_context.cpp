#include <cohort/model_parallel/autograd_context.hpp>

#include <cstdlib>

#include <cohort/rpc/agent.hpp>
#include <cohort/rpc/references/rref.hpp>

#include "autograd/engine.hpp"
#include "core/error/report.hpp"
#include "model_parallel/context_state.hpp"
#include "model_parallel/contexts.hpp"
#include "model_parallel/coordinator.hpp"
#include "model_parallel/enable.hpp"
#include "model_parallel/native_engine.hpp"
#include "rpc/engine.hpp"

namespace cohort {
namespace {

using detail::fail;
using detail::model_parallel::ActiveContext;
using detail::model_parallel::Contexts;
using detail::model_parallel::ContextState;
using detail::model_parallel::state_of;

constexpr rpc::Function<Tensor(rpc::RRef<Tensor>)> gradient_call{"cohort.autograd.gradient"};

Tensor dense_gradient(const ContextState& state, const Tensor& leaf) {
  if (leaf.requires_grad()) detail::autograd::leaf_state("gradient", leaf);
  if (detail::autograd::hook_of(leaf)) return leaf.grad();
  return to_dense(state.gradient(leaf), leaf.shape());
}

/// A destructor cannot throw, and going on would put unrelated calls into the context.
[[noreturn]] void abort_for_misuse(const char* what) noexcept {
  detail::report(fmt::format(
      "an AutogradContext {}. Keep it in a local variable, and wait there for the calls and "
      "continuations that use it",
      what));
  std::abort();
}

/// Ends with the handler or continuation that it is local to.
struct ContextLeakCheck {
  ~ContextLeakCheck() {
    // On any other stack, the handler has been abandoned halfway.
    if (detail::current_fiber() == fiber && fiber != nullptr && fiber->scope != nullptr) {
      abort_for_misuse("has outlived the handler or continuation that made it");
    }
  }

  const detail::Fiber* fiber = detail::current_fiber();
};

std::shared_ptr<ActiveContext> new_context(const rpc::Agent& agent) {
  Contexts& contexts = Contexts::of("AutogradContext", *engine_of(agent));
  contexts.engine("AutogradContext");
  detail::fiber_local<ContextLeakCheck>();
  auto active = std::make_shared<ActiveContext>(contexts.create());
  active->maker = &detail::autograd::thread_state();
  active->open.emplace(*active->state);
  return active;
}

}  // namespace

AutogradContext::AutogradContext(rpc::Agent& agent)
    : scope_(std::make_unique<detail::ContextScope>(new_context(agent))) {}

AutogradContext::~AutogradContext() {
  const ActiveContext& active = *ActiveContext::of(scope_->context().get());
  if (active.maker != &detail::autograd::thread_state()) {
    abort_for_misuse("is being destroyed outside the thread or handler that made it");
  }
  active.open.reset();
}

const std::shared_ptr<detail::Context>& detail::context_of(
    const AutogradContext& context) noexcept {
  return context.scope_->context();
}

void AutogradContext::backward(const Tensor& root, const BackwardOptions& options) const {
  backward(std::vector{root}, options);
}

void AutogradContext::backward(const std::vector<Tensor>& roots,
                               const BackwardOptions& options) const {
  std::vector<detail::model_parallel::Root> seeded;
  for (const Tensor& root : roots) {
    if (root.numel() != 1) {
      fail("backward: {} is not a single value; reduce it with sum() or mean()",
           to_string(root.layout()));
    }
    detail::autograd::require_history(root);
    seeded.push_back({detail::model_parallel::root_history_of(root),
                      {Tensor::ones(root.shape(), root.dtype(), root.device())}});
  }
  detail::model_parallel::coordinate_backward(*this, std::move(seeded), options);
}

Tensor AutogradContext::gradient(const Tensor& leaf) const {
  return dense_gradient(state_of(*this), leaf);
}

Tensor AutogradContext::gradient(const rpc::RRef<Tensor>& leaf) const {
  const auto engine = state_of(*this).contexts().engine("gradient");
  const detail::ContextScope scope(scope_->context());
  return detail::calls::call<Tensor>(*engine, detail::calls::spec_of(leaf.owner(), gradient_call),
                                     leaf);
}

Gradient context_gradient(const Tensor& leaf) {
  return ActiveContext::current("context_gradient").state->gradient(leaf);
}

std::function<std::shared_ptr<void>()> detail::capture_context() {
  struct Scopes {
    Scopes(std::shared_ptr<Context> entered, model_parallel::GradModes modes)
        : context(std::move(entered)), grad_modes(modes) {}

    ContextScope context;
    model_parallel::ScopedGradModes grad_modes;
  };
  return [context = effective_context(), modes = model_parallel::GradModes::current()] {
    return std::make_shared<Scopes>(context, modes);
  };
}

AutogradStatistics autograd_statistics(const rpc::Agent& agent) {
  return Contexts::of("autograd_statistics", *engine_of(agent)).statistics();
}

void detail::model_parallel::define_gradient_call(rpc::Engine& engine) {
  calls::define(engine, gradient_call, [](const rpc::RRef<Tensor>& leaf) {
    return dense_gradient(*ActiveContext::current("gradient").state, leaf.local_value());
  });
}

}  // namespace cohort
