#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <cohort/core/device.hpp>
#include <cohort/core/dims.hpp>
#include <cohort/core/dtype.hpp>

namespace cohort::surrogate {

/// Which of a field's elements share a mean and a standard deviation.
enum class Standardize : std::uint8_t {
  none,     ///< The field is used as it is.
  element,  ///< Each has its own.
  channel,  ///< Those with the same index in the shape's first dimension.
  field,    ///< All.
};

/// An input or an output of a surrogate.
struct Field {
  std::string name;
  /// Of one sample, slowest dimension first. Empty for a scalar. If it has -1, the model's file
  /// leaves it open, and each call's array gives it.
  Shape shape;
  Standardize standardize = Standardize::none;
  /// As the model has it. The caller's arrays may be float32 or float64 whatever this is.
  DType dtype = DType::float32;
};

/// What a surrogate's JSON description, or a model's own file, says of the model.
/// docs/surrogates.md lists the keys.
struct Description {
  std::vector<Field> inputs;
  std::vector<Field> outputs;
  std::string kind;
  DType dtype = DType::float32;
  Device device = Device::cpu;
  std::uint64_t seed = 0;
  /// The whole description, with its defaults filled in. Empty for a model's own file.
  std::string json;
};

}  // namespace cohort::surrogate
