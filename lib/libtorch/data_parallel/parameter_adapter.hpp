#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "core/error/namespaces.hpp"
#include "data_parallel/replica/model_adapter.hpp"

namespace cohort::detail::libtorch {

/// A LibTorch parameter, as a replica sees it.
///
/// `values` shares the parameter's memory. It has the dimensions in their order in memory, and a
/// complex number as two reals, so `.grad()` is a view of the bucket with the parameter's strides.
/// Only a sharded optimizer makes a master copy; a 16-bit `.grad()` is then a copy of the bucket.
class TorchParameter final : public data_parallel::ParameterAdapter {
 public:
  struct Traits {
    bool shares_storage = false;  ///< Whether another parameter lies in the same storage.
    bool has_sparse_gradients = false;
  };

  TorchParameter(std::string name, at::Tensor parameter, const Traits& traits);

  bool is_trainable() const override { return parameter_.requires_grad(); }
  void set_trainable(bool trainable) override { parameter_.set_requires_grad(trainable); }
  bool has_sparse_gradients() const override { return traits_.has_sparse_gradients; }
  void refresh() override;
  void commit_values() override;
  Gradient gradient() const override { return gradient_; }
  void set_gradient(const Gradient& gradient) override;
  void set_bucket_gradient(const Tensor& gradient,
                           const data_parallel::ReducerState& reducer) override;
  bool needs_master_copy() const override;
  void make_master_copy() override;
  void set_sharded(bool sharded) override { is_sharded_ = sharded; }

  /// `refresh` without the gradient.
  void refresh_values();

  /// Converts a gradient of the parameter to the layout of `values`. The result may share memory
  /// with the argument.
  Gradient convert(const at::Tensor& gradient) const;

  const at::Tensor& parameter() const noexcept { return parameter_; }

  /// The master copy if there is one, and otherwise the parameter.
  const at::Tensor& exact_values() const noexcept { return exact_; }

  /// The parameter's dimensions, from the slowest in `values` to the fastest.
  const std::vector<std::int64_t>& order() const noexcept { return order_; }

 private:
  bool has_master_copy() const noexcept { return !exact_.is_same(parameter_); }
  Layout packed_layout(at::ScalarType type) const;
  bool is_packed(const at::Tensor& tensor, at::ScalarType type) const;
  at::Tensor packed_at(const void* address, at::ScalarType type, const Block& owner) const;

  void require_same_form() const;
  void bind_values();
  void restore_sharded_storage();

  void refresh_gradient();
  bool is_sealed(const at::Tensor& gradient) const;
  bool is_published(const at::Tensor& gradient) const;
  void publish(const Tensor& gradient, const Block& owner);
  void release_view();

  at::Tensor parameter_;
  Traits traits_;
  // The parameter's form when it was wrapped.
  at::TensorOptions options_;
  std::vector<std::int64_t> sizes_;
  std::vector<std::int64_t> strides_;
  std::vector<std::int64_t> order_;
  std::vector<std::int64_t> packed_strides_;  ///< Without gaps: of the gradient and a master copy.

  at::Tensor exact_;
  const void* address_ = nullptr;  ///< The last address that `values` and `exact_` shared.
  std::uint64_t version_ = 0;      ///< Of `values`, at the last refresh or commit.
  bool is_sharded_ = false;
  at::Tensor moved_;  ///< `exact_` in the place that it has moved to for a sharded optimizer.

  Gradient gradient_;
  at::Tensor view_;     ///< A view of `gradient_`, reused unless the program has kept it.
  at::Tensor rounded_;  ///< A copy of `view_` with the parameter's dtype, if the two differ.
  at::Tensor sealed_;   ///< Throws on use. It is `.grad()` while the gradient is sharded.
  const void* view_address_ = nullptr;
  std::int64_t published_version_ = 0;
};

/// As in "Half[8, 3, 5, 5] with strides [75, 1, 15, 3] on a GPU".
std::string describe_form(const at::Tensor& tensor);

/// Makes Cohort's current stream and LibTorch's for this tensor wait for each other. It does
/// nothing if they are one, as by default, or if the tensor is in host memory.
void sync_streams(const at::Tensor& tensor);

}  // namespace cohort::detail::libtorch
