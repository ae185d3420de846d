#pragma once

#include "gpu/kernels.cuh"
#include "tensor/functions.hpp"

namespace cohort::kernels {

template <class T, std::size_t /*Input*/>
using InputAt = const T;

template <class T, class Function, std::size_t... I>
void run_function(Stream stream, const detail::gpu::Walk& walk, const Function& function,
                  std::index_sequence<I...> /*inputs*/) {
  using Body = detail::gpu::Typed<StoreResult<Function>, T, InputAt<T, I>...>;
  detail::gpu::Map<Body>::run(stream, walk, Body{{function}});
}

template <class Function, std::size_t Inputs>
void DeviceFunction<Function, Inputs>::run(Stream stream, const detail::gpu::Walk& walk,
                                           DType dtype, const Function& function) {
  constexpr std::make_index_sequence<Inputs> inputs{};
  if (dtype == DType::float32) return run_function<float>(stream, walk, function, inputs);
  run_function<double>(stream, walk, function, inputs);
}

}  // namespace cohort::kernels
