#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include <cohort/core/view.hpp>

#include "core/array/loop_nest.hpp"
#include "core/error/report.hpp"
#include "core/os/simd.hpp"

namespace cohort::detail::inline core {

/// Processes `count` elements that are contiguous in every operand.
using InnerLoop = void (*)(const void* body, std::byte* const* data, std::int64_t count);

/// Walks the first operand's shape, broadcasting the others to it. Strided runs are staged through
/// small buffers, so each kernel needs only its contiguous loop.
void walk(std::span<const Operand> operands, InnerLoop loop, const void* body);

template <class Body, bool Vectorize, class... T>
void inner_loop(const void* erased, std::byte* const* data, std::int64_t count) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    const auto loop = [body = *static_cast<const Body*>(erased), count,
                       arrays = std::tuple(reinterpret_cast<T*>(data[I])...)] {
      COHORT_INDEPENDENT
      for (std::int64_t i = 0; i < count; ++i) body(std::get<I>(arrays)[i]...);
    };
    if constexpr (Vectorize) {
      vectorized(loop);
    } else {
      loop();
    }
  }
  (std::index_sequence_for<T...>());
}

template <class T>
using ViewOf = std::conditional_t<std::is_const_v<T>, ConstView, View>;

template <class Void>
Operand operand(const BasicView<Void>& view) {
  require_host(view.device(), "an element-wise operation");
  return {&view, static_cast<std::byte*>(const_cast<void*>(view.data())), !std::is_const_v<Void>};
}

/// The map primitive: calls `body(element...)` at each index of the first view, passing references
/// of the types `T`. Views with a const type are inputs and broadcast.
template <class... T, class Body>
void map(const Body& body, const ViewOf<T>&... views) {
  static_assert(sizeof...(T) <= max_operands);
  const std::array operands{operand(views)...};
  walk(operands, inner_loop<Body, true, T...>, &body);
}

}  // namespace cohort::detail::inline core
