#pragma once

#include <cohort/serial/codec.hpp>
#include <cohort/serial/description.hpp>
#include <cohort/tensor/tensor.hpp>

namespace cohort::detail {

/// A tensor travels as its dtype, shape and values. It arrives contiguous, in host memory, with no
/// history.
template <>
struct Codec<Tensor> {
  static void describe(Description& type) { type.word("tensor"); }
  static void encode(ObjectWriter& out, const Tensor& tensor);
  static void decode(ObjectReader& in, Tensor& tensor);
};

/// Lets a higher layer see and replace each tensor of a message, at any depth, undefined ones too:
/// see `Archive::set_tensor_hook`. It may add fields of its own, if both sides do.
class TensorHook {
 public:
  virtual ~TensorHook() = default;

  /// Calls `encode_values`, on `tensor` or on a stand-in. One that will not outlive the message
  /// goes under `out.at_least(Arrays::copied)`.
  virtual void encode(ObjectWriter& out, const Tensor& tensor) = 0;

  /// Calls `decode_values`. The elements may arrive later, so a replacement shares their storage.
  virtual void decode(ObjectReader& in, Tensor& tensor) = 0;
};

/// What the codec does where there is no hook.
void encode_values(ObjectWriter& out, const Tensor& tensor);
void decode_values(ObjectReader& in, Tensor& tensor);

}  // namespace cohort::detail
