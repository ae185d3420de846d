#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include <c10/core/Stream.h>
#include <c10/util/intrusive_ptr.h>
#ifdef COHORT_LIBTORCH_HAS_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

#include "core/error/report.hpp"

// All that differs between the releases and builds of LibTorch.

namespace cohort::libtorch::versions {

/// The `cudaStream_t` of a stream. Only late releases give it without CUDA's headers.
template <class TorchStream>
Stream native_stream(const TorchStream& stream) {
  if constexpr (requires { stream.native_handle(); }) {
    return {stream.native_handle()};
  } else {
#ifdef COHORT_LIBTORCH_HAS_CUDA
    return {c10::cuda::CUDAStream(stream).stream()};
#else
    cohort::detail::fail<DeviceError>("libtorch: a tensor is on a GPU, but Cohort has no CUDA");
#endif
  }
}

/// Makes a node of the autograd graph. `Pointer` is the type of `Edge::function`, which was a
/// `std::shared_ptr` before it became a `c10::intrusive_ptr`.
template <class Pointer, class Node, class... Arguments>
Pointer make_node(Arguments&&... arguments) {
  if constexpr (std::is_constructible_v<Pointer, std::shared_ptr<Node>>) {
    return std::make_shared<Node>(std::forward<Arguments>(arguments)...);
  } else {
    return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
  }
}

}  // namespace cohort::libtorch::versions
