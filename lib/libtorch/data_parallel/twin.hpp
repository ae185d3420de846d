#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include <cohort/autograd/gradient.hpp>
#include <cohort/nn/module.hpp>

namespace cohort::detail {

class ReducerState;

/// A LibTorch parameter, and the tensor that stands for it in a replica.
///
/// The two share their memory. Cohort sees the elements in the order in which they lie there, and a
/// complex number as two reals, so `.grad()` is a view of the bucket with the parameter's strides.
/// A parameter of 16 bits, or with gaps between its elements, is *staged*: Cohort works on a packed
/// copy of at least 32 bits, and `.grad()` is a copy of the bucket.
class Twin {
 public:
  /// `shares_storage` says that another parameter lies in the same storage.
  Twin(std::string name, at::Tensor parameter, bool shares_storage);

  void register_in(const nn::Module& module, std::string_view name) const;

  // As in `ForeignModel`.
  void read_values();
  void read_gradient();
  void write_values();
  void write_gradient(const ReducerState& reducer);

  /// A gradient of the parameter as one of `tensor()`. It may share memory with the argument.
  Gradient convert(const at::Tensor& gradient) const;

  const std::string& name() const noexcept { return name_; }
  const at::Tensor& parameter() const noexcept { return parameter_; }
  const Tensor& tensor() const noexcept { return tensor_; }

  /// The memory of `tensor()` with the parameter's shape.
  const at::Tensor& values() const noexcept { return values_; }

  /// The parameter, unless a sharded optimizer has made that more precise.
  const at::Tensor& exact_values() const noexcept { return is_sharded() ? values_ : parameter_; }

  /// The dimensions of `values()`, from the slowest in memory to the fastest.
  const std::vector<std::int64_t>& order() const noexcept { return order_; }

  /// False for integers, and for a parameter that was frozen and would have needed staging.
  bool can_train() const noexcept { return can_train_; }

 private:
  bool is_staged() const noexcept { return !values_.is_same(parameter_); }
  /// Whether a sharded optimizer has moved it, or holds it where it is, outside the buckets.
  bool is_sharded() const noexcept { return moved_.defined() || tensor_.storage().use_count() > 1; }
  void require_same_form() const;
  void bind();
  void take_back();
  bool is_sealed(const at::Tensor& gradient) const;
  bool is_published(const at::Tensor& gradient) const;
  void withdraw();

  std::string name_;
  at::Tensor parameter_;
  at::TensorOptions options_;
  std::vector<std::int64_t> sizes_;
  std::vector<std::int64_t> strides_;
  bool shares_storage_;
  bool can_train_;
  at::Tensor values_;
  std::vector<std::int64_t> order_;
  Layout layout_;
  Tensor tensor_;

  // What the two sides last agreed on.
  const void* address_ = nullptr;
  std::uint64_t version_ = 0;
  bool trainable_ = false;
  at::Tensor moved_;  ///< `values_` in the place that it has moved to for a sharded optimizer.

  at::Tensor view_;    ///< Of Cohort's gradient. It is reused unless the program has kept it.
  at::Tensor staged_;  ///< The copy of that which a staged parameter gets.
  at::Tensor sealed_;  ///< What the parameter gets while the gradient is sharded.
  const void* view_address_ = nullptr;
  std::int64_t gradient_version_ = 0;
};

/// As in "Half[8, 3, 5, 5] with strides [75, 1, 15, 3] on a GPU".
std::string describe_form(const at::Tensor& tensor);

}  // namespace cohort::detail
