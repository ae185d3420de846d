#pragma once

#include <limits>
#include <type_traits>

#include <cohort/core/device.hpp>
#include <cohort/core/dtype.hpp>

namespace cohort::detail::inline core {

template <class T>
inline constexpr bool is_half_type = is_any_of<T, Float16, BFloat16>;

/// How an element changes its dtype, on every device.
struct Convert {
  template <class To, class From>
  COHORT_HOST_DEVICE static To value(From from) {
    if constexpr (std::is_same_v<To, From>) {
      return from;
    } else if constexpr (is_complex(dtype_of<From>) && !is_complex(dtype_of<To>)) {
      return value<To>(from.real());
    } else if constexpr (is_half_type<From>) {
      return value<To>(static_cast<float>(from));
    } else if constexpr (is_half_type<To>) {
      return To(static_cast<float>(from));
    } else if constexpr (is_complex(dtype_of<To>) && !is_complex(dtype_of<From>)) {
      return To(static_cast<typename To::value_type>(from));
    } else if constexpr (std::is_floating_point_v<From> && is_integer(dtype_of<To>)) {
      // Saturates, and sends NaN to zero: C++ leaves both undefined.
      using Limits = std::numeric_limits<To>;
      if (from >= static_cast<From>(Limits::max())) return Limits::max();
      if (from > static_cast<From>(Limits::min())) return static_cast<To>(from);
      return from < 0 ? Limits::min() : To{0};
    } else {
      return static_cast<To>(from);
    }
  }

  template <class To, class From>
  COHORT_HOST_DEVICE void operator()(To& to, const From& from) const {
    to = value<To>(from);
  }
};

}  // namespace cohort::detail::inline core
