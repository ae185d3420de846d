#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <cohort/libtorch/tensor.hpp>
#include <cohort/model_parallel/distributed_optimizer.hpp>
#include <cohort/model_parallel/enable.hpp>

// Distributed autograd and steps for LibTorch's tensors: see docs/libtorch-calls.md. The agent
// needs `enable_model_parallel`, as it does for Cohort's own.

namespace cohort::libtorch {

struct LeafGradient {
  at::Tensor leaf;
  at::Tensor gradient;
};

/// A `cohort::AutogradContext` whose members also take LibTorch's tensors.
class AutogradContext : public cohort::AutogradContext {
 public:
  [[nodiscard]] explicit AutogradContext(rpc::Agent& agent) : cohort::AutogradContext(agent) {}

  using cohort::AutogradContext::backward;
  using cohort::AutogradContext::gradient;

  /// Adds the gradient of a single value to this context, on the rank of each leaf that the value
  /// was computed from, and blocks until all have finished. On this rank, parameters get theirs in
  /// `grad()` too, for `torch::optim`. Throws `RemoteError` if the pass fails on another rank.
  void backward(const at::Tensor& root, const BackwardOptions& options = {}) const;

  /// The same for the sum of several values.
  void backward(const std::vector<at::Tensor>& roots, const BackwardOptions& options = {}) const;

  /// The gradient that a leaf on this rank has in this context, and shares with it, or an undefined
  /// tensor. It is sparse if all its parts were, as from a sparse embedding.
  at::Tensor gradient(const at::Tensor& leaf) const;

  /// The same for a leaf on any rank, as a copy. Blocks.
  at::Tensor gradient(const rpc::RRef<at::Tensor>& leaf) const;

  /// All of LibTorch's leaves on this rank that have a gradient in this context.
  std::vector<LeafGradient> gradients() const;
};

/// As `gradient` and `gradients`, for the current context. This is how a handler reads its
/// caller's gradients. They throw `StateError` if no context is current.
at::Tensor context_gradient(const at::Tensor& leaf);
std::vector<LeafGradient> context_gradients();

/// A `cohort::DistributedOptimizer` for LibTorch's float32 and float64 parameters, which Cohort's
/// optimizers update in place. `parameters()` refers to Cohort tensors over the same memory.
class DistributedOptimizer : public cohort::DistributedOptimizer {
 public:
  using TorchParameters = std::vector<rpc::RRef<at::Tensor>>;

  /// Calls the owners. `Options` is an optimizer's options, such as `optim::SgdOptions`. A frozen
  /// parameter is accepted, and stays as it is.
  template <class Options>
  DistributedOptimizer(rpc::Agent& agent, const TorchParameters& parameters, const Options& options)
      : cohort::DistributedOptimizer(agent, adapters_of(engine_of(agent), parameters, 0), options),
        engine_(engine_of(agent)) {}

  using cohort::DistributedOptimizer::add_group;

  template <class Options>
  std::size_t add_group(const TorchParameters& added, const Options& options) {
    return add_group(adapters_of(engine_, added, parameters().size()), options);
  }

 private:
  using Engine = std::weak_ptr<cohort::detail::rpc::Engine>;

  static Parameters adapters_of(const Engine& engine, const TorchParameters& parameters,
                                std::size_t first_number);

  Engine engine_;
};

}  // namespace cohort::libtorch
