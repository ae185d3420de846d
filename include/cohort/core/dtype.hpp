#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include <cohort/core/half.hpp>

namespace cohort {

/// The type of an element. The values are stable, and later releases may add types.
enum class DType : std::uint8_t {
  boolean,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

namespace detail {
inline constexpr int dtype_count = 15;
}

/// Bytes an element.
constexpr std::size_t size_of(DType dtype) noexcept {
  constexpr std::array<std::uint8_t, detail::dtype_count> sizes{1, 1, 1, 2, 2, 4, 4, 8,
                                                                8, 2, 2, 4, 8, 8, 16};
  return sizes[static_cast<std::size_t>(dtype)];
}

constexpr bool is_integer(DType dtype) noexcept {
  return dtype >= DType::int8 && dtype <= DType::uint64;
}
constexpr bool is_floating(DType dtype) noexcept {
  return dtype >= DType::float16 && dtype <= DType::float64;
}
constexpr bool is_complex(DType dtype) noexcept { return dtype >= DType::complex64; }

std::string to_string(DType dtype);

namespace detail {

template <class T, class... Candidates>
inline constexpr bool is_any_of = (std::is_same_v<T, Candidates> || ...);

template <class T>
consteval DType find_dtype() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<T, std::byte>) {
    return DType::uint8;
  } else if constexpr (std::is_same_v<T, char>) {
    return DType::int8;  // The sign of char differs between platforms; the dtype must not.
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<DType>(2 * std::bit_width(sizeof(T)) - (std::is_signed_v<T> ? 1 : 0));
  } else if constexpr (is_any_of<T, Float16, BFloat16>) {
    return std::is_same_v<T, Float16> ? DType::float16 : DType::bfloat16;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else {
    return sizeof(T) == 8 ? DType::complex64 : DType::complex128;
  }
}

}  // namespace detail

/// A C++ type that has a `DType`.
template <class T>
concept Element = (std::is_integral_v<T> && sizeof(T) <= 8) ||
                  detail::is_any_of<std::remove_cv_t<T>, std::byte, Float16, BFloat16, float,
                                    double, std::complex<float>, std::complex<double>>;

template <Element T>
inline constexpr DType dtype_of = detail::find_dtype<std::remove_cv_t<T>>();

}  // namespace cohort
