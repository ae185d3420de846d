#pragma once

#include <array>

#include <cohort/tensor/tensor.hpp>

#include "core/array/dispatch.hpp"
#include "gpu/map.hpp"
#include "tensor/functions.hpp"
#include "tensor/shape.hpp"

namespace cohort::kernels {

template <class T, class /*Input*/>
using ElementOf = const T;

/// Sets each element of `out` to `function(inputs...)` and returns it. All share a real dtype and a
/// device, the inputs broadcast, and `out` may be one of them.
template <class Function, class... Inputs>
Tensor map_into(Tensor out, const Function& function, const Inputs&... inputs) {
  if (out.device() != Device::cpu) {
    detail::require_real(out.dtype(), "an element-wise operation");
    const std::array<ConstView, 1 + sizeof...(Inputs)> views{out.mutable_view(), inputs.view()...};
    DeviceFunction<Function, sizeof...(Inputs)>::run(
        views[0].stream(), detail::gpu::plan_walk(views), out.dtype(), function);
    return out;
  }
  detail::dispatch_real(out.dtype(), "an element-wise operation", [&]<class T>(T) {
    detail::map<T, ElementOf<T, Inputs>...>(StoreResult<Function>{function}, out.mutable_view(),
                                            inputs.view()...);
  });
  return out;
}

inline Tensor empty_like(const Tensor& tensor) {
  return Tensor::empty(tensor.shape(), tensor.dtype(), tensor.device());
}

/// The same into a new tensor with the first input's shape.
template <class Function, class... Inputs>
Tensor mapped(const Function& function, const Tensor& first, const Inputs&... rest) {
  return map_into(empty_like(first), function, first, rest...);
}

}  // namespace cohort::kernels
