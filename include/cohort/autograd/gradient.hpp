#pragma once

#include <functional>
#include <memory>

#include <cohort/tensor/tensor.hpp>

namespace cohort {

/// The gradient of a tensor: absent, dense, or sparse in its first dimension.
struct Gradient {
  /// Dense: the tensor's shape. Sparse: one row for each entry of `rows`.
  Tensor values{};
  /// Undefined if dense. Otherwise int64 row numbers, ascending and distinct. On a GPU they may
  /// end in entries of -1 whose values are zero, so that the host need not wait for their count.
  Tensor rows{};

  bool defined() const noexcept { return values.defined(); }
  bool is_sparse() const noexcept { return rows.defined(); }
};

/// The sum of two gradients of a tensor with shape `shape`: sparse unless either is dense.
/// Either may be absent. The result may share memory with an argument.
Gradient add_gradients(const Gradient& a, const Gradient& b, const Shape& shape);

/// The gradient as a tensor with shape `shape`, with zeros in the rows that a sparse one omits.
Tensor to_dense(const Gradient& gradient, const Shape& shape);

/// A leaf's accumulated gradient as it is stored. `Tensor::grad` gives its dense form.
Gradient gradient_of(const Tensor& leaf);

/// Replaces a leaf's gradient without copying, after checking its dtype and shape. An absent
/// gradient clears it.
void set_gradient(const Tensor& leaf, Gradient gradient);

namespace autograd {

/// What a stored gradient is about to be used for.
enum class GradientUse : std::uint8_t { read, step };

/// Takes over the accumulation of one leaf's gradient. Data parallelism attaches through this.
class LeafHook {
 public:
  virtual ~LeafHook() = default;

  /// Contiguous memory of the leaf's shape and dtype, which the engine may overwrite with this
  /// pass's whole gradient and then pass to `accept`; or an undefined tensor. It is asked for only
  /// when the leaf has a single use in the pass, and spares large gradients a copy.
  virtual Tensor destination(const Tensor& leaf) = 0;

  /// Receives the leaf's whole gradient for this pass, once, as soon as it is complete. The
  /// engine does not touch the leaf's stored gradient. `gradient` must not be written to.
  virtual void accept(const Tensor& leaf, const Gradient& gradient) = 0;

  /// Throws if the leaf's stored gradient is not fit for this use at present.
  virtual void check_use(GradientUse /*use*/) const {}
};

/// The leaf holds the hook weakly. Throws `StateError` if it has a live one already.
void set_leaf_hook(const Tensor& leaf, const std::shared_ptr<LeafHook>& hook);

/// How a backward pass ended.
enum class PassEnd : std::uint8_t { completed, failed };

/// Has the backward pass that is running on this thread call `callback` before it returns or
/// rethrows. Every callback runs; if the pass completed, it throws the first callback's error.
void at_end_of_pass(std::function<void(PassEnd)> callback);

/// The same elements as `value`, calling `callback` when a backward pass reaches them. The result
/// requires a gradient even if `value` does not, unless grad mode is off.
Tensor on_backward(const Tensor& value, std::function<void()> callback);

}  // namespace autograd
}  // namespace cohort
