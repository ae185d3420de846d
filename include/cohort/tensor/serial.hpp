#pragma once

#include <cohort/serial/codec.hpp>
#include <cohort/serial/description.hpp>
#include <cohort/tensor/tensor.hpp>

namespace cohort::detail {

/// A tensor travels as its dtype, shape and values. It arrives contiguous, with no history.
template <>
struct Codec<Tensor> {
  static void describe(Description& type) { type.word("tensor"); }
  static void encode(serial::Encoder& out, const Tensor& tensor);
  static void decode(serial::Decoder& in, Tensor& tensor);
};

}  // namespace cohort::detail
