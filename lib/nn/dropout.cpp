#include <cohort/nn/dropout.hpp>

#include <cohort/autograd/ops.hpp>

#include "nn/layer_kernels.hpp"
#include "tensor/elementwise.hpp"
#include "tensor/rank_stream.hpp"

namespace cohort::nn {

Dropout::Dropout(double p, const DropoutOptions& options) : p_(p), options_(options) {
  if (!(p >= 0 && p <= 1)) detail::fail("Dropout: the probability {} must be from 0 to 1", p);
}

Tensor Dropout::operator()(const Tensor& input) const {
  detail::require_real(input.dtype(), "Dropout");
  if (!is_training() || p_ == 0) return input;
  const Generator::State state = default_generator().advance(input.numel());
  Generator generator(state.seed, options_.same_on_all_ranks
                                      ? state.stream
                                      : detail::tensor::rank_stream(state.stream));
  generator.advance(state.position);
  const Tensor draws = Tensor::rand(input.shape(), input.dtype(), input.device(), generator);
  return input *
         kernels::map_into(draws, kernels::DropoutFactor{p_, p_ < 1 ? 1 / (1 - p_) : 0}, draws);
}

}  // namespace cohort::nn
