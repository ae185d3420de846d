#include <fmt/format.h>

#include <complex>
#include <ostream>

#include <cohort/tensor/tensor.hpp>

#include "tensor/access.hpp"

namespace cohort {
namespace {

constexpr std::int64_t most_shown_whole = 1000;
constexpr std::int64_t shown_at_each_end = 3;

template <class Real>
std::string complex_text(std::complex<Real> value) {
  return fmt::format("{}{:+}i", value.real(), value.imag());
}

std::string element_text(const Tensor& tensor, std::int64_t offset) {
  const Tensor element(tensor.storage(), Layout(tensor.dtype(), {}), offset);
  switch (tensor.dtype()) {
    case DType::boolean: return element.item<bool>() ? "true" : "false";
    case DType::float64: return fmt::format("{}", element.item<double>());
    case DType::complex64: return complex_text(element.item<std::complex<float>>());
    case DType::complex128: return complex_text(element.item<std::complex<double>>());
    case DType::uint64: return fmt::format("{}", element.item<std::uint64_t>());
    default:
      return is_floating(tensor.dtype()) ? fmt::format("{}", element.item<float>())
                                         : fmt::format("{}", element.item<std::int64_t>());
  }
}

/// The part that starts `offset` bytes into the storage, and has the dimensions from `dim` on.
std::string part_text(const Tensor& tensor, int dim, std::int64_t offset) {
  if (dim == tensor.ndim()) return element_text(tensor, offset);
  const std::int64_t extent = tensor.shape()[dim];
  const auto step = tensor.layout().strides()[dim] * static_cast<int>(size_of(tensor.dtype()));
  const bool abridged = tensor.numel() > most_shown_whole && extent > 2 * shown_at_each_end;
  std::string text = "[";
  for (std::int64_t index = 0; index < extent; ++index) {
    if (index > 0) text += ", ";
    if (abridged && index == shown_at_each_end) {
      text += "..., ";
      index = extent - shown_at_each_end;
    }
    text += part_text(tensor, dim + 1, offset + index * step);
  }
  return text + "]";
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  std::string text = to_string(tensor.layout());
  if (tensor.device() != Device::cpu) text += " on " + to_string(tensor.device());
  return text + " " +
         (tensor.numel() == 0
              ? "[]"
              : part_text(tensor, 0, detail::tensor::TensorAccess::data(tensor).offset));
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << to_string(tensor);
}

}  // namespace cohort
