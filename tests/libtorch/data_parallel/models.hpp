#pragma once

#include <torch/torch.h>

#include <functional>

#include <cohort/libtorch/data_parallel.hpp>
#include <cohort/libtorch/tensor.hpp>
#include <cohort/optim/optim.hpp>

#include "libtorch/device.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {

using Ddp = libtorch::DistributedDataParallel;
using testing::HasSubstr;
using Tensors = std::vector<torch::Tensor>;

inline int my_rank() { return world().rank(); }
inline int rank_count() { return world().size(); }

/// Values that depend only on `key`, and draw on no generator.
inline torch::Tensor wave(torch::IntArrayRef shape, int key) {
  const torch::Tensor steps = torch::arange(c10::multiply_integers(shape), torch::kDouble);
  return placed(torch::sin(steps * steps * 0.37 + key * 1.7).reshape(shape));
}

inline torch::Tensor samples(int rank, int step, std::int64_t count = 4) {
  return wave({count, 5}, 100 * rank + step);
}

/// All ranks' samples, for the one process that the tests compare with.
inline torch::Tensor everyones(const std::function<torch::Tensor(int)>& of_rank) {
  Tensors parts;
  for (int rank = 0; rank < rank_count(); ++rank) parts.push_back(of_rank(rank));
  return torch::cat(parts);
}

inline torch::Tensor all_samples(int step) {
  return everyones([=](int rank) { return samples(rank, step); });
}

inline torch::Tensor loss_of(const torch::Tensor& output) { return (output - 0.5).square().mean(); }

template <class Model>
Model in_double(Model model) {
  model->to(torch_device(), torch::kDouble);
  return model;
}

inline torch::nn::Sequential mlp(int seed = 0) {
  torch::manual_seed(seed);
  return in_double(torch::nn::Sequential(torch::nn::Linear(5, 40), torch::nn::Tanh(),
                                         torch::nn::Linear(40, 7), torch::nn::Tanh(),
                                         torch::nn::Linear(7, 3)));
}

inline torch::nn::Sequential cnn(int seed = 0) {
  torch::manual_seed(seed);
  return in_double(torch::nn::Sequential(torch::nn::Conv2d(2, 4, 3), torch::nn::Tanh(),
                                         torch::nn::Conv2d(4, 3, 2), torch::nn::Flatten()));
}

inline void make_channels_last(const torch::nn::Sequential& model) {
  for (const torch::Tensor& parameter : model->parameters()) {
    if (parameter.dim() == 4)
      parameter.set_data(parameter.detach().contiguous(torch::MemoryFormat::ChannelsLast));
  }
}

inline const DataParallelOptions small_buckets{.bucket_bytes = 200, .first_bucket_bytes = 8};

inline Tensors gradients_of(const Tensors& parameters) {
  Tensors gradients;
  for (const torch::Tensor& parameter : parameters) gradients.push_back(parameter.grad());
  return gradients;
}

inline testing::AssertionResult near(const Tensors& actual, const Tensors& expected,
                                     double tolerance = 1e-11) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the counts differ";
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i].defined() != expected[i].defined())
      return testing::AssertionFailure() << "tensor " << i << " is defined on only one side";
    if (!actual[i].defined()) continue;
    const auto error =
        (actual[i].to_dense().cpu() - expected[i].to_dense().cpu()).abs().max().item<double>();
    if (!(error <= tolerance))
      return testing::AssertionFailure() << "tensor " << i << " is off by " << error;
  }
  return testing::AssertionSuccess();
}

template <class A, class B>
testing::AssertionResult same_gradients(const A& actual, const B& expected,
                                        double tolerance = 1e-11) {
  return near(gradients_of(actual->parameters()), gradients_of(expected->parameters()), tolerance);
}

/// A model of any shape: its members are registered from outside.
struct Parts : torch::nn::Module {};

/// The identity, which calls `during_backward` on the way back.
inline torch::Tensor call_watchdog(const torch::Tensor& input,
                                   std::function<void()> during_backward) {
  torch::Tensor output = input + 0;
  output.register_hook([call = std::move(during_backward)](const torch::Tensor&) { call(); });
  return output;
}

}  // namespace cohort::test
