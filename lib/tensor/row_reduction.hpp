#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <cohort/core/view.hpp>

#include "core/os/simd.hpp"
#include "tensor/reducers.hpp"

namespace cohort::kernels {

/// Reduces neighbouring elements. The number of partial results is fixed, not the vector width,
/// so that every instruction set adds in the same order.
template <class Reducer, class T>
auto reduce_run(const Reducer& reducer, const T* in, std::int64_t count) {
  constexpr std::int64_t lanes = 32;
  auto total = reducer.start();
  std::int64_t done = 0;
  if (count >= 2 * lanes) {
    std::array<decltype(total), lanes> partial;
    partial.fill(total);
    for (; done + lanes <= count; done += lanes) {
      for (std::int64_t i = 0; i < lanes; ++i) {
        partial[i] = reducer.merge(partial[i], reducer.load(in[done + i], done + i));
      }
    }
    for (std::int64_t half = lanes / 2; half > 0; half /= 2) {
      for (std::int64_t i = 0; i < half; ++i)
        partial[i] = reducer.merge(partial[i], partial[half + i]);
    }
    total = partial[0];
  }
  for (; done < count; ++done) total = reducer.merge(total, reducer.load(in[done], done));
  return total;
}

/// Reduces each column of a matrix, reading it row by row.
template <class Reducer, class Out, class T>
void reduce_columns(const Reducer& reducer, Out* out, const T* in, std::int64_t rows,
                    std::int64_t columns) {
  constexpr std::int64_t block = 256;
  std::array<decltype(reducer.start()), block> partial;
  for (std::int64_t first = 0; first < columns; first += block) {
    const std::int64_t count = std::min(block, columns - first);
    std::fill_n(partial.begin(), count, reducer.start());
    for (std::int64_t row = 0; row < rows; ++row) {
      const T* values = in + row * columns + first;
      for (std::int64_t i = 0; i < count; ++i) {
        partial[i] = reducer.merge(partial[i], reducer.load(values[i], row));
      }
    }
    for (std::int64_t i = 0; i < count; ++i) {
      out[first + i] = static_cast<Out>(reducer.finish(partial[i]));
    }
  }
}

/// The row-reduction primitive, between contiguous arrays on one device and stream. A reducer has
/// `start()`, the neutral state; `load(element, position)`, the state of one element; an
/// associative and commutative `merge(state, state)`; and `finish(state)`.
template <class Out, class T, class Reducer>
void reduce_rows(const Reducer& reducer, const View& result, const ConstView& input, Rows rows) {
  if (input.device() != Device::cpu) {
    return DeviceReduction<Reducer, Out, T>::run(input.stream(), reducer,
                                                 static_cast<Out*>(result.data()),
                                                 static_cast<const T*>(input.data()), rows);
  }
  detail::vectorized([reducer, rows, out = static_cast<Out*>(result.data()),
                      in = static_cast<const T*>(input.data())] {
    for (std::int64_t i = 0; i < rows.outer; ++i) {
      const T* first = in + i * rows.extent * rows.inner;
      if (rows.inner == 1) {
        out[i] = static_cast<Out>(reducer.finish(reduce_run(reducer, first, rows.extent)));
      } else {
        reduce_columns(reducer, out + i * rows.inner, first, rows.extent, rows.inner);
      }
    }
  });
}

}  // namespace cohort::kernels
