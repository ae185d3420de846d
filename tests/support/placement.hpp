#pragma once

#include <cohort/nn/module.hpp>
#include <cohort/tensor/tensor.hpp>

/// For the suites that are compiled once, and linked into a program for each device.
namespace cohort::test {

/// A program for the GPU sets this before `main`.
inline Device tested_device = Device::cpu;

inline Tensor placed(const Tensor& tensor) { return tensor.to(tested_device); }

/// Moves the model there.
template <std::derived_from<nn::Module> Model>
const Model& placed(const Model& model) {
  model.to(tested_device);
  return model;
}

}  // namespace cohort::test
