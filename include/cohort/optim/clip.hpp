#pragma once

#include <utility>
#include <vector>

#include <cohort/autograd/gradient.hpp>

namespace cohort::optim {

struct NormOptions {
  /// The p of the p-norm: positive, or infinity for the largest magnitude.
  double norm_type = 2;
};

struct ClipOptions {
  /// The p of the p-norm: positive, or infinity for the largest magnitude.
  double norm_type = 2;
  /// Throw `StateError` if the norm is NaN or infinite, leaving the gradients as they are. This
  /// waits for a GPU.
  bool error_if_nonfinite = false;
};

/// A number that stays on the gradients' device until it is read, so that a step that ignores it
/// does not wait for a GPU.
class Norm {
 public:
  explicit Norm(double value) : value_(Tensor::from(value)) {}
  explicit Norm(Tensor value) noexcept : value_(std::move(value)) {}

  operator double() const { return value_.item(); }

  /// A float64 scalar.
  const Tensor& tensor() const noexcept { return value_; }

 private:
  Tensor value_;
};

/// The norm of all the gradients as one vector, summed in double precision in a fixed order.
/// Absent gradients count as zero.
Norm grad_norm(const std::vector<Tensor>& parameters, const NormOptions& options = {});
Norm grad_norm(const std::vector<Gradient>& gradients, const NormOptions& options = {});

/// Scales the gradients in place so that their norm is at most `max_norm`, as PyTorch's
/// `clip_grad_norm_` does, and returns the norm that they had. Not collective: under data
/// parallelism every rank holds the same gradients, and so finds the same factor.
Norm clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm,
                    const ClipOptions& options = {});
Norm clip_grad_norm(const std::vector<Gradient>& gradients, double max_norm,
                    const ClipOptions& options = {});

}  // namespace cohort::optim
