#pragma once

#include <ATen/core/Tensor.h>

#include <cohort/comm/arguments.hpp>
#include <cohort/serial/description.hpp>
#include <cohort/tensor/tensor.hpp>

// With this header, a `torch::Tensor`, which is `at::Tensor`, goes wherever Cohort takes an array
// or an object. Nothing here is collective, and no conversion copies or carries a history.

namespace cohort::libtorch {

/// Throws `ArgumentError` for a type that Cohort lacks, such as a quantised or an 8-bit float.
DType to_cohort(c10::ScalarType type);
c10::ScalarType to_torch(DType dtype);

/// A GPU becomes the rank's, as by `cuda::set_device`. Throws `ArgumentError` for a device that is
/// neither that nor the host.
Device to_cohort(c10::Device device);
c10::Device to_torch(Device device);

/// The stream on which this thread's LibTorch operations on `device` run.
Stream current_stream(c10::Device device);

/// The elements where they are now, with LibTorch's current stream. Throws `ArgumentError` for a
/// tensor that is undefined, is not strided, or has a conjugation or negation pending.
ConstView view_of(const at::Tensor& tensor);

/// The same for writing. It counts as a write, so LibTorch's backward refuses a value saved
/// earlier.
View mutable_view_of(const at::Tensor& tensor);

/// The same elements as a Cohort tensor, which keeps them alive. To Cohort they are borrowed: see
/// `Tensor::wrap`. Neither library sees the other's writes.
Tensor to_cohort(const at::Tensor& tensor, const WrapOptions& options = {});

/// The same elements as a LibTorch tensor, which keeps them alive, and follows if their storage
/// moves. On a GPU, LibTorch's current stream waits for Cohort's.
at::Tensor to_torch(const Tensor& tensor);

/// The same for borrowed memory, which must outlive the result. Strides may not be negative.
at::Tensor to_torch(const View& view);

}  // namespace cohort::libtorch

namespace cohort {

template <>
struct ViewAdapter<at::Tensor> {
  /// Gives the view that the caller asks for, so that only writers raise the version.
  struct Proxy {
    operator View() const { return libtorch::mutable_view_of(tensor); }
    operator ConstView() const { return libtorch::view_of(tensor); }
    const at::Tensor& tensor;
  };

  static Proxy view(const at::Tensor& tensor) { return {tensor}; }

  /// For remote references: one storage for all handles to a parameter, and otherwise null.
  static std::shared_ptr<Storage> storage(const at::Tensor& tensor);
};

namespace detail {

// A collective shares the tensor's memory until it ends.
template <>
template <>
Argument<View> Argument<View>::of(at::Tensor& array);
template <>
template <>
Argument<View> Argument<View>::of(const at::Tensor& array);
template <>
template <>
Argument<ConstView> Argument<ConstView>::of(at::Tensor& array);
template <>
template <>
Argument<ConstView> Argument<ConstView>::of(const at::Tensor& array);

/// A tensor travels as its dtype, shape and values, and arrives contiguous, or sparse if it was.
/// One that leaves a GPU arrives on the receiver's, if that has one.
template <>
struct Codec<at::Tensor> {
  static void describe(Description& type);
  static void encode(ObjectWriter& out, const at::Tensor& tensor);
  static void decode(ObjectReader& in, at::Tensor& tensor);
};

}  // namespace detail
}  // namespace cohort
