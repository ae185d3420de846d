#include <cohort/nn/dropout.hpp>

#include <cohort/autograd/ops.hpp>

#include "tensor/elementwise.hpp"

namespace cohort::nn {
namespace {

/// What an element is multiplied by, given a uniform draw.
struct Factor {
  double p;
  double scale;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T draw) const {
    return draw < static_cast<T>(p) ? T{0} : static_cast<T>(scale);
  }
};

}  // namespace

Dropout::Dropout(double p) : p_(p) {
  if (!(p >= 0 && p <= 1)) detail::fail("Dropout: the probability {} must be from 0 to 1", p);
}

Tensor Dropout::operator()(const Tensor& input) const {
  detail::require_real(input.dtype(), "Dropout");
  if (!is_training() || p_ == 0) return input;
  const Tensor draws = Tensor::rand(input.shape(), input.dtype());
  return input * kernels::map_into(draws, Factor{p_, p_ < 1 ? 1 / (1 - p_) : 0}, draws);
}

}  // namespace cohort::nn
