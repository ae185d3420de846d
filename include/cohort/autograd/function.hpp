#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include <cohort/autograd/gradient.hpp>
#include <cohort/tensor/tensor.hpp>

namespace cohort::detail::autograd {
class Pass;
class CowSnapshot;
struct Node;
}  // namespace cohort::detail::autograd

namespace cohort::autograd {

/// A value kept for backward, without its history. Borrowed memory is copied: see `WrapOptions`.
class Saved {
 public:
  Saved() = default;
  explicit Saved(const Tensor& value);

  /// Throws `StateError` if the value has been written to since it was saved, except by a
  /// `DistributedOptimizer` after it was saved in an `AutogradContext`.
  const Tensor& get() const;

 private:
  Tensor value_;
  std::uint64_t version_ = 0;
  std::shared_ptr<detail::autograd::CowSnapshot> snapshot_;
};

/// One operation's turn in a backward pass. Inputs are numbered as they were passed to `record`.
class Backward {
 public:
  Backward(const Backward&) = delete;
  Backward& operator=(const Backward&) = delete;

  /// The gradient of the operation's result. It may have any strides, and must not be written to.
  const Tensor& gradient() const noexcept { return gradient_; }

  /// Moves `gradient()` out. A leaf can keep a gradient that is handed on this way without a copy.
  Tensor take_gradient() noexcept { return std::move(gradient_); }

  /// Whether anything depends on this input's gradient.
  bool needs(std::size_t input) const;

  /// Uninitialised contiguous memory of an input's shape and dtype, to fill and pass to `give`.
  /// Under data parallelism it can be the parameter's place in its bucket, which saves a copy.
  Tensor destination(std::size_t input);

  /// Delivers an input's gradient, at most once. It is converted to the input's dtype, and summed
  /// over dimensions along which the input broadcasts. One that is not needed is ignored.
  /// Wrapped memory is free again after the call; any other tensor must not be written to.
  void give(std::size_t input, Tensor gradient);

  /// The same for a gradient that may be sparse.
  void give(std::size_t input, Gradient gradient);

 private:
  friend class detail::autograd::Pass;

  Backward(detail::autograd::Pass& pass, const detail::autograd::Node& node, Tensor gradient);

  detail::autograd::Pass& pass_;
  const detail::autograd::Node& node_;
  Tensor gradient_;
  std::vector<bool> given_;
};

/// Makes a function differentiable: returns `result` with `inputs` and `backward` as its history,
/// in place of any that it had. The built-in operations are written the same way.
///
///     Tensor cube(const Tensor& x) {
///       const Tensor value = pow(x.detach(), 3);
///       return record("cube", value, {x}, [x = Saved(x)](Backward& pass) {
///         pass.give(0, 3 * pow(x.get(), 2) * pass.gradient());
///       });
///     }
///
/// `backward` runs with grad mode off. It is dropped at once if grad mode is off now, if no input
/// requires a gradient, or if `result` holds integers. Inputs may be undefined, and `name` appears
/// in errors.
Tensor record(std::string_view name, Tensor result, const std::vector<Tensor>& inputs,
              std::function<void(Backward&)> backward);

}  // namespace cohort::autograd
