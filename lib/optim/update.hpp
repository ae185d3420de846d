#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include <cohort/optim/gradient_view.hpp>

#include "core/dispatch.hpp"
#include "core/map.hpp"
#include "optim/checks.hpp"

namespace cohort::detail {

/// Hands out the rows of an array, working out their layout only once.
template <class Void>
class Rows {
 public:
  explicit Rows(const BasicView<Void>& array)
      : array_(array),
        row_(array.dtype(), tail(array.shape()), tail(array.strides())),
        pitch_(array.strides()[0] * static_cast<std::int64_t>(size_of(array.dtype()))) {}

  BasicView<Void> operator[](std::int64_t row) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    return {static_cast<Byte*>(array_.data()) + row * pitch_, row_, array_.device(),
            array_.stream()};
  }

 private:
  static Dims tail(const Dims& dims) { return std::span(dims.begin() + 1, dims.end()); }

  const BasicView<Void>& array_;
  Layout row_;
  std::int64_t pitch_;
};

/// The gradient that a rule descends: negated to maximise, with L2 weight decay added.
template <class T>
struct Descent {
  Descent(bool maximize, double weight_decay)
      : sign(maximize ? -1 : 1), decay(static_cast<T>(weight_decay)) {}

  COHORT_HOST_DEVICE T operator()(T parameter, T gradient) const {
    // Without decay, an infinite parameter (a mask, say) must not turn into NaN.
    return decay == 0 ? sign * gradient : sign * gradient + decay * parameter;
  }

  T sign;
  T decay;
};

/// Checks the arguments and calls `Rule<T>(options, step)(parameter, gradient, state...)` on each
/// element, or on those in a sparse gradient's rows.
template <template <class> class Rule, class Options, std::same_as<Written>... State>
void run_update(std::string_view operation, const Options& options, std::int64_t step,
                const View& parameter, const optim::GradientView& gradient, const State&... state) {
  options.validate();
  check_update(operation, std::array{Written{"the parameter", parameter}, state...}, gradient,
               step);
  if (gradient.values.numel() == 0) return;

  dispatch_real(parameter.dtype(), operation, [&]<class T>(T) {
    const Rule<T> rule(options, step);
    const auto apply = [&](const View& weights, const ConstView& values, const auto&... arrays) {
      map<T, const T, std::conditional_t<true, T, decltype(arrays)>...>(rule, weights, values,
                                                                        arrays...);
    };
    const auto apply_to_rows = [&](const Rows<void>& weights, const Rows<const void>& values,
                                   const auto&... arrays) {
      std::int64_t next = 0;
      for (const std::int64_t row : row_numbers(*gradient.rows)) {
        apply(weights[row], values[next++], arrays[row]...);
      }
    };
    if (gradient.rows) {
      apply_to_rows(Rows(parameter), Rows(gradient.values), Rows(state.view)...);
    } else {
      apply(parameter, gradient.values, state.view...);
    }
  });
}

}  // namespace cohort::detail
