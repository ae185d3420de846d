#include "autograd/engine.hpp"
#include "core/error/report.hpp"
#include "core/trace/trace.hpp"
#include "tensor/shape.hpp"

namespace cohort {

using namespace detail::autograd;

using detail::fail;

namespace detail::autograd {

void LeafSink::accept(const Tensor& leaf, GradientSum gradient) {
  if (!gradient.defined() || !leaf.requires_grad()) return;
  if (gradient.any_values().dtype() != leaf.dtype()) {
    fail<StateError>("backward: a leaf has changed from {} to {} since the forward pass",
                     to_string(gradient.any_values().dtype()), to_string(leaf.layout()));
  }
  if (gradient.any_values().device() != leaf.device()) {
    fail<StateError>("backward: a leaf has moved from {} to {} since the forward pass",
                     to_string(gradient.any_values().device()), to_string(leaf.device()));
  }
  if (const auto hook = hook_of(leaf)) {
    const Gradient& total = gradient.total(leaf.shape());
    hook->accept(leaf, {kernels::contiguous(total.values), total.rows});
  } else {
    store(leaf, std::move(gradient));
  }
}

void LeafSink::store(const Tensor& leaf, GradientSum gradient) {
  Leaf& state = leaf_state("backward", leaf);
  const std::lock_guard lock(state.mutex);
  state.gradient.accumulate(std::move(gradient), leaf.shape());
}

void require_history(const Tensor& root) {
  if (root.requires_grad()) return;
  fail<StateError>(
      "backward: the tensor has no history: none of its inputs had set_requires_grad(), or it "
      "was computed under NoGrad");
}

}  // namespace detail::autograd

void Tensor::backward(const BackwardOptions& options) const {
  if (numel() != 1) {
    fail("backward: {} is not a single value; reduce it with sum() or mean(), or pass a seed",
         to_string(layout()));
  }
  backward(ones(shape(), dtype(), device()), options);
}

void Tensor::backward(const Tensor& seed, const BackwardOptions& options) const {
  const detail::trace::Span span(detail::trace::SpanKind::training, "backward");
  require_history(*this);
  const Edge root(*this);
  const Gradient gradient{seed.detach()};
  Pass pass(options);
  for (const Tensor& leaf : pass.reachable(root)) {
    if (!find_leaf(leaf)->origin) continue;
    fail<StateError>(
        "backward: the history continues on another rank, from which {} came; call backward on the "
        "AutogradContext, or detach() that tensor",
        to_string(leaf.layout()));
  }
  LeafSink sink;
  std::exception_ptr error;
  try {
    pass.run(root, gradient, sink);
  } catch (...) {
    error = std::current_exception();
  }
  pass.finish(error);
}

}  // namespace cohort
