#pragma once

#include <cstddef>
#include <cstdint>

#include "core/array/convert.hpp"

/// The bodies of copies. They look at the dtypes while they run, which costs little in a kernel
/// that waits for memory, and saves compiling one for each of 225 pairs.
namespace cohort::detail::gpu {

template <class T>
COHORT_HOST_DEVICE T& element_at(std::byte* at) {
  return *reinterpret_cast<T*>(at);
}

/// An array's dtype. The width is spelled out so that kernels need no table.
struct ElementType {
  explicit ElementType(DType type) : dtype(type), width(static_cast<int>(size_of(type))) {}

  DType dtype;
  int width;
};

template <class Word, int Count = 1>
COHORT_HOST_DEVICE void move_words(std::byte* to, const std::byte* from) {
  for (int i = 0; i < Count; ++i) {
    reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
  }
}

/// A complex number is aligned only as its parts are.
COHORT_HOST_DEVICE inline void move_element(ElementType type, std::byte* to,
                                            const std::byte* from) {
  if (type.dtype == DType::complex64) return move_words<std::uint32_t, 2>(to, from);
  switch (type.width) {
    case 1: return move_words<std::uint8_t>(to, from);
    case 2: return move_words<std::uint16_t>(to, from);
    case 4: return move_words<std::uint32_t>(to, from);
    case 8: return move_words<std::uint64_t>(to, from);
    default: return move_words<std::uint64_t, 2>(to, from);
  }
}

/// The value, or its real part, of a dtype that is neither integer nor bool.
template <class T>
COHORT_HOST_DEVICE T load_real(DType dtype, std::byte* at) {
  switch (dtype) {
    case DType::float16: return static_cast<float>(element_at<Float16>(at));
    case DType::bfloat16: return static_cast<float>(element_at<BFloat16>(at));
    case DType::float32:
    case DType::complex64: return element_at<float>(at);
    default: return static_cast<T>(element_at<double>(at));
  }
}

template <class From>
COHORT_HOST_DEVICE void store_real(DType dtype, std::byte* at, From value) {
  switch (dtype) {
    case DType::float16: return Convert{}(element_at<Float16>(at), value);
    case DType::bfloat16: return Convert{}(element_at<BFloat16>(at), value);
    case DType::float32:
    case DType::complex64: return Convert{}(element_at<float>(at), value);
    default: return Convert{}(element_at<double>(at), value);
  }
}

/// The base of a body with a destination and a source.
struct Pairwise {
  static constexpr std::size_t operands = 2;
  ElementType to;
  ElementType from;

  COHORT_HOST_DEVICE std::int64_t width(std::size_t operand) const {
    return operand == 0 ? to.width : from.width;
  }
};

/// Goes through the widest type of the source's kind, which holds its value exactly.
struct Cast : Pairwise {
  COHORT_HOST_DEVICE void operator()(std::byte* const* at) const {
    if (to.dtype == from.dtype) return move_element(to, at[0], at[1]);
    if (from.dtype == DType::uint64) {
      store(at[0], element_at<std::uint64_t>(at[1]));
    } else if (from.dtype < DType::float16) {
      store(at[0], load_integer(at[1]));
    } else {
      store(at[0], load_real<double>(from.dtype, at[1]));
    }
    if (is_complex(to.dtype)) {
      const bool has_part = is_complex(from.dtype);
      store_real(to.dtype, at[0] + to.width / 2,
                 has_part ? load_real<double>(from.dtype, at[1] + from.width / 2) : 0.0);
    }
  }

  COHORT_HOST_DEVICE std::int64_t load_integer(std::byte* at) const {
    switch (from.dtype) {
      case DType::boolean:
      case DType::uint8: return element_at<std::uint8_t>(at);
      case DType::int8: return element_at<std::int8_t>(at);
      case DType::int16: return element_at<std::int16_t>(at);
      case DType::uint16: return element_at<std::uint16_t>(at);
      case DType::int32: return element_at<std::int32_t>(at);
      case DType::uint32: return element_at<std::uint32_t>(at);
      default: return element_at<std::int64_t>(at);
    }
  }

  template <class From>
  COHORT_HOST_DEVICE void store(std::byte* at, From value) const {
    switch (to.dtype) {
      case DType::boolean: return Convert{}(element_at<bool>(at), value);
      case DType::int8: return Convert{}(element_at<std::int8_t>(at), value);
      case DType::uint8: return Convert{}(element_at<std::uint8_t>(at), value);
      case DType::int16: return Convert{}(element_at<std::int16_t>(at), value);
      case DType::uint16: return Convert{}(element_at<std::uint16_t>(at), value);
      case DType::int32: return Convert{}(element_at<std::int32_t>(at), value);
      case DType::uint32: return Convert{}(element_at<std::uint32_t>(at), value);
      case DType::int64: return Convert{}(element_at<std::int64_t>(at), value);
      case DType::uint64: return Convert{}(element_at<std::uint64_t>(at), value);
      default: return store_real(to.dtype, at, value);
    }
  }
};

/// See `Scaling`.
struct ScaledCast : Pairwise {
  double scale;
  double kept;
  const double* device_scale;

  COHORT_HOST_DEVICE void operator()(std::byte* const* at) const {
    if (to.width == 8 || from.width == 8) return apply<double>(at);
    apply<float>(at);
  }

  template <class T>
  COHORT_HOST_DEVICE void apply(std::byte* const* at) const {
    const auto factor = static_cast<T>(device_scale != nullptr ? scale * *device_scale : scale);
    T value = factor * load_real<T>(from.dtype, at[1]);
    if (kept != 0) value = static_cast<T>(kept) * load_real<T>(to.dtype, at[0]) + value;
    store_real(to.dtype, at[0], value);
  }
};

/// Copies bytes in aligned words of this size.
template <int Width>
struct MoveWord {
  static constexpr std::size_t operands = 2;
  struct alignas(Width) Word {
    std::byte bytes[Width];
  };

  COHORT_HOST_DEVICE static constexpr std::int64_t width(std::size_t /*operand*/) { return Width; }
  COHORT_HOST_DEVICE void operator()(std::byte* const* at) const { move_words<Word>(at[0], at[1]); }
};

struct Fill {
  static constexpr std::size_t operands = 1;
  ElementType type;
  alignas(8) std::byte value[16];

  COHORT_HOST_DEVICE void operator()(std::byte* const* at) const {
    move_element(type, at[0], value);
  }
};

}  // namespace cohort::detail::gpu
