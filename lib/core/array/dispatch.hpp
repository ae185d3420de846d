#pragma once

#include <string_view>
#include <type_traits>

#include <cohort/core/dtype.hpp>

#include "core/error/report.hpp"

namespace cohort::detail::inline core {

/// Calls `body(T{})` with the C++ type of `dtype`.
template <class Body>
decltype(auto) dispatch(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::boolean: return body(bool{});
    case DType::int8: return body(std::int8_t{});
    case DType::uint8: return body(std::uint8_t{});
    case DType::int16: return body(std::int16_t{});
    case DType::uint16: return body(std::uint16_t{});
    case DType::int32: return body(std::int32_t{});
    case DType::uint32: return body(std::uint32_t{});
    case DType::int64: return body(std::int64_t{});
    case DType::uint64: return body(std::uint64_t{});
    case DType::float16: return body(Float16{});
    case DType::bfloat16: return body(BFloat16{});
    case DType::float32: return body(float{});
    case DType::float64: return body(double{});
    case DType::complex64: return body(std::complex<float>{});
    case DType::complex128: return body(std::complex<double>{});
  }
  fail("{} is not a dtype", static_cast<int>(dtype));
}

/// The dtypes that tensors compute and differentiate in.
constexpr bool is_real(DType dtype) noexcept {
  return dtype == DType::float32 || dtype == DType::float64;
}

inline void require_real(DType dtype, std::string_view operation) {
  if (!is_real(dtype)) {
    fail("{}: needs float32 or float64, not {}; convert with cast()", operation, to_string(dtype));
  }
}

/// Calls `body(float{})` or `body(double{})`, and refuses other dtypes in `operation`'s name.
template <class Body>
decltype(auto) dispatch_real(DType dtype, std::string_view operation, Body&& body) {
  require_real(dtype, operation);
  if (dtype == DType::float32) return body(float{});
  return body(double{});
}

}  // namespace cohort::detail::inline core
