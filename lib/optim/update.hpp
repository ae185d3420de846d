#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include <cohort/optim/gradient_view.hpp>

#include "core/array/dispatch.hpp"
#include "gpu/map.hpp"
#include "optim/checks.hpp"
#include "optim/update_batch.hpp"

namespace cohort::detail::optim {

/// Hands out the rows of an array, working out their layout only once.
template <class Void>
class Rows {
 public:
  explicit Rows(const BasicView<Void>& array)
      : array_(array),
        first_(static_cast<std::byte*>(const_cast<void*>(array.data()))),
        row_(array.dtype(), tail(array.shape()), tail(array.strides())),
        pitch_(array.strides()[0] * static_cast<std::int64_t>(size_of(array.dtype()))) {}

  BasicView<Void> operator[](std::int64_t row) const {
    return {address(row), row_, array_.device(), array_.stream()};
  }

  std::byte* address(std::int64_t row) const { return first_ + row * pitch_; }
  const Layout& row_layout() const { return row_; }
  std::int64_t pitch() const { return pitch_; }

 private:
  static Dims tail(const Dims& dims) { return std::span(dims.begin() + 1, dims.end()); }

  const BasicView<Void>& array_;
  std::byte* first_;
  Layout row_;
  std::int64_t pitch_;
};

/// `arrays` are the parameter, the gradient's values and the state.
template <class Body, std::size_t N>
void update_on_gpu(UpdateBatch* batch, const Body& body, std::array<ConstView, N> arrays,
                   const std::optional<ConstView>& rows) {
  if (!rows) {
    if (batch == nullptr || !std::ranges::all_of(arrays, &Layout::is_contiguous)) {
      return gpu::map_on_device(body, arrays);
    }
    const gpu::Walk walk = gpu::plan_walk(arrays);
    return batch->add(arrays[0].stream(), body, {walk.data, walk.count});
  }
  gpu::RowChoice choice{static_cast<const std::int64_t*>(rows->data()), arrays[0].shape()[0]};
  std::array<ConstView, N + 1> used;
  for (std::size_t i = 0; i < N; ++i) {
    const Rows<const void> array(arrays[i]);
    choice.pitches[i] = array.pitch();
    used[i] = array[0];
  }
  used[N] = *rows;
  choice.width = used[0].numel();
  const gpu::Joined joined(used);
  gpu::RowMap<Body>::run(joined.stream(), gpu::plan_walk(std::span(used).first(N)), choice,
                         rows->numel(), body);
}

/// Checks the arguments and calls `Rule<T>(options, step)(parameter, gradient, state...)` on each
/// element, or on those in a sparse gradient's rows. With a `batch`, whose views must all
/// be on one stream, a GPU's work may wait for its launch.
template <template <class> class Rule, class Options, std::same_as<Written>... State>
void run_update(UpdateBatch* batch, std::string_view operation, const Options& options,
                std::int64_t step, const View& parameter, const optim::GradientView& gradient,
                const State&... state) {
  options.validate();
  check_update(operation, std::array{Written{"the parameter", parameter}, state...}, gradient,
               step);
  if (gradient.values.numel() == 0) return;

  dispatch_real(parameter.dtype(), operation, [&]<class T>(T) {
    const Rule<T> rule(options, step);
    if (parameter.device() != Device::cpu) {
      using Body = gpu::Typed<Rule<T>, T, const T, std::conditional_t<true, T, State>...>;
      const std::array<ConstView, Body::operands> arrays{parameter, gradient.values, state.view...};
      return update_on_gpu(batch, Body{rule}, arrays, gradient.rows);
    }
    const auto apply = [&](const View& weights, const ConstView& values, const auto&... arrays) {
      map<T, const T, std::conditional_t<true, T, decltype(arrays)>...>(rule, weights, values,
                                                                        arrays...);
    };
    const auto apply_to_rows = [&](const Rows<void>& weights, const Rows<const void>& values,
                                   const auto&... arrays) {
      // Making views would cost more than the arithmetic on a short row.
      const bool packed = weights.row_layout().is_contiguous() &&
                          values.row_layout().is_contiguous() &&
                          (arrays.row_layout().is_contiguous() && ...);
      std::int64_t next = 0;
      for (const std::int64_t row : row_numbers(*gradient.rows)) {
        if (packed) {
          const std::array data{weights.address(row), values.address(next), arrays.address(row)...};
          inner_loop<Rule<T>, true, T, const T, std::conditional_t<true, T, State>...>(
              &rule, data.data(), weights.row_layout().numel());
        } else {
          apply(weights[row], values[next], arrays[row]...);
        }
        ++next;
      }
    };
    if (gradient.rows) {
      apply_to_rows(Rows(parameter), Rows(gradient.values), Rows(state.view)...);
    } else {
      apply(parameter, gradient.values, state.view...);
    }
  });
}

}  // namespace cohort::detail::optim
