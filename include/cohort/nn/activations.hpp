#pragma once

#include <cohort/autograd/ops.hpp>
#include <cohort/nn/module.hpp>

namespace cohort::nn {

/// `relu` as a layer.
struct ReLU : Module {
  Tensor operator()(const Tensor& input) const { return relu(input); }
};

/// `tanh` as a layer.
struct Tanh : Module {
  Tensor operator()(const Tensor& input) const { return tanh(input); }
};

/// `sigmoid` as a layer.
struct Sigmoid : Module {
  Tensor operator()(const Tensor& input) const { return sigmoid(input); }
};

/// `gelu` as a layer.
struct GELU : Module {
  Tensor operator()(const Tensor& input) const { return gelu(input); }
};

}  // namespace cohort::nn
