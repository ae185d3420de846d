#include <array>

#include "autograd/engine.hpp"
#include "core/report.hpp"
#include "tensor/shape.hpp"

namespace cohort {
namespace {

using detail::fail;

/// The sink of an ordinary pass: each gradient goes to its leaf's hook, or into the leaf.
class LeafSink final : public autograd::Sink {
 public:
  Tensor destination(const Tensor& leaf) override {
    const auto hook = autograd::hook_of(leaf);
    return hook && leaf.requires_grad() ? hook->destination(leaf) : Tensor();
  }

  void accept(const Tensor& leaf, Gradient gradient) override {
    if (!gradient.defined() || !leaf.requires_grad()) return;
    if (gradient.values.dtype() != leaf.dtype()) {
      fail<StateError>("backward: a leaf has changed from {} to {} since the forward pass",
                       to_string(gradient.values.dtype()), to_string(leaf.layout()));
    }
    if (gradient.values.device() != leaf.device()) {
      fail<StateError>("backward: a leaf has moved from {} to {} since the forward pass",
                       to_string(gradient.values.device()), to_string(leaf.device()));
    }
    if (const auto hook = autograd::hook_of(leaf)) {
      hook->accept(leaf, {kernels::contiguous(gradient.values), gradient.rows});
    } else {
      autograd::accumulate(leaf, std::move(gradient));
    }
  }
};

}  // namespace

void Tensor::backward(const BackwardOptions& options) const {
  if (numel() != 1) {
    fail("backward: {} is not a single value; reduce it with sum() or mean(), or pass a seed",
         to_string(layout()));
  }
  backward(ones(shape(), dtype(), device()), options);
}

void Tensor::backward(const Tensor& seed, const BackwardOptions& options) const {
  if (!requires_grad()) {
    fail<StateError>(
        "backward: the tensor has no history: none of its inputs had set_requires_grad(), or it "
        "was computed under NoGrad");
  }
  const std::array seeds{autograd::Seed{*this, {seed.detach()}}};
  autograd::Pass pass(options);
  pass.reachable({this, 1});
  LeafSink sink;
  std::exception_ptr error;
  try {
    pass.run(seeds, sink);
  } catch (...) {
    error = std::current_exception();
  }
  pass.finish(error);
}

}  // namespace cohort
