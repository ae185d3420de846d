#pragma once

#include <mutex>
#include <unordered_map>
#include <vector>

#include <cohort/libtorch/model_parallel.hpp>

#include "core/error/namespaces.hpp"
#include "model_parallel/context_state.hpp"

namespace cohort::detail::libtorch {

/// Whether this handle is the only way to reach the elements of a strided tensor.
bool is_sole_owner(const at::Tensor& tensor);

/// The gradient in memory that nothing else can reach: contiguous, or sparse and coalesced.
at::Tensor owned_gradient(at::Tensor gradient);

/// Either may be absent or sparse. It may reuse the memory of `total`.
at::Tensor sum_of_gradients(at::Tensor total, at::Tensor term);

/// The gradients that LibTorch's leaves have in one rank's part of a context. Thread-safe.
class Gradients {
 public:
  static Gradients& of(model_parallel::ContextState& context) {
    return context.foreign_gradients<Gradients>();
  }

  Gradients();
  Gradients(const Gradients&) = delete;
  Gradients& operator=(const Gradients&) = delete;
  ~Gradients();

  /// How many handles `leaf` has, apart from those that any context holds.
  static std::size_t handles_outside_contexts(const at::Tensor& leaf);

  void add(const at::Tensor& leaf, at::Tensor gradient);

  /// For a leaf that is about to get a gradient, which must be read before the context ends, unless
  /// it `is_in_grad`.
  void expect_read(const at::Tensor& leaf, bool is_in_grad);

  /// For a pass that has failed, whose gradients nobody need read.
  void discount_unread();

  // These count as reading the gradient from the context: see torch_optim.hpp.

  /// The leaf's gradient, in the form that `owned_gradient` gives, or an undefined tensor.
  at::Tensor find(const at::Tensor& leaf) const;

  /// The same, but first made dense if it is sparse in anything but whole rows.
  at::Tensor find_for_step(const at::Tensor& leaf);

  std::vector<LeafGradient> all() const;

 private:
  void note_read(const LeafGradient& total) const;

  mutable std::mutex mutex_;
  std::vector<LeafGradient> totals_;
  std::unordered_map<const c10::TensorImpl*, std::size_t> places_;
  /// For each unread gradient, whether `grad()` has missed any part of it.
  mutable std::unordered_map<const c10::TensorImpl*, bool> unread_;
};

}  // namespace cohort::detail::libtorch
