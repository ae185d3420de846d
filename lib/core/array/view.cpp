#include <cohort/core/view.hpp>

#include <limits>

#include "core/error/report.hpp"

namespace cohort {

using detail::fail;

void Dims::throw_full() { fail("an array has more than {} dimensions, the limit", capacity); }

std::int64_t element_count(const Shape& shape) {
  // Leaves room for the widest element, so that byte counts cannot overflow either.
  constexpr std::int64_t limit = std::numeric_limits<std::int64_t>::max() / 16;
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("shape {} has a negative extent", to_string(shape));
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, extent, &count) || count > limit) {
      fail("shape {} has too many elements", to_string(shape));
    }
  }
  return empty ? 0 : count;
}

Strides row_major_strides(const Shape& shape) noexcept {
  Strides strides = shape;
  std::uint64_t stride = 1;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    strides[dim] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(std::max<std::int64_t>(shape[dim], 1));
  }
  return strides;
}

Layout::Layout(DType dtype, const Shape& shape)
    : shape_(shape),
      strides_(row_major_strides(shape)),
      numel_(element_count(shape)),
      dtype_(dtype) {}

Layout::Layout(DType dtype, const Shape& shape, const Strides& strides)
    : shape_(shape), strides_(strides), numel_(element_count(shape)), dtype_(dtype) {
  if (strides.size() != shape.size()) {
    fail("shape {} and strides {} differ in length", to_string(shape), to_string(strides));
  }
  std::int64_t packed = 1;
  for (int dim = shape.size() - 1; dim >= 0 && numel_ > 0; --dim) {
    if (shape[dim] != 1 && strides[dim] != packed) contiguous_ = false;
    packed *= shape[dim];
  }
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (int dim = 0; dim < dims.size(); ++dim) {
    text += fmt::format("{}{}", dim == 0 ? "" : ", ", dims[dim]);
  }
  return text + "]";
}

std::string to_string(DType dtype) {
  constexpr std::array<const char*, detail::dtype_count> names{
      "bool",   "int8",    "uint8",    "int16",   "uint16",  "int32",     "uint32",    "int64",
      "uint64", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::string to_string(Device device) { return device == Device::cpu ? "cpu" : "cuda"; }

std::string to_string(const Layout& layout) {
  return to_string(layout.dtype()) + to_string(layout.shape());
}

}  // namespace cohort
