#include <cohort/tensor/serial.hpp>

#include <algorithm>

#include <cohort/serial/vocabulary.hpp>

#include "core/report.hpp"

namespace cohort::detail {
namespace {

constexpr std::size_t undefined_tensor = dtype_count;

/// Whether the elements fit in `limit` bytes, and the strides of an empty tensor in 63 bits.
bool is_plausible(const Shape& shape, DType dtype, std::size_t limit) {
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes)) {
      return false;
    }
    empty |= extent == 0;
  }
  return empty || static_cast<std::size_t>(bytes) <= limit;
}

}  // namespace

void Codec<Tensor>::encode(serial::Encoder& out, const Tensor& tensor) {
  if (!tensor.defined()) return out.write_number(undefined_tensor);
  require_host(tensor.device(), "encode");
  out.write_number(static_cast<std::uint64_t>(tensor.dtype()));
  out.put(tensor.shape());
  const std::size_t bytes = tensor.layout().nbytes();
  if (tensor.is_contiguous()) {
    const auto arrays = out.behind_handle(tensor.is_sole_owner());
    out.put_array(tensor.view().data(), bytes);
  } else {
    out.put_block(tensor.clone().storage()->block().slice(0, bytes));
  }
}

void Codec<Tensor>::decode(serial::Decoder& in, Tensor& tensor) {
  tensor = {};
  const std::size_t code = in.read_choice(undefined_tensor + 1, "a dtype");
  if (code == undefined_tensor) return;
  const auto dtype = static_cast<DType>(code);
  const auto shape = in.take<Shape>();
  if (!is_plausible(shape, dtype, in.remaining())) {
    in.reject(fmt::format("a tensor of {}{} cannot fit in the {} bytes left", to_string(dtype),
                          to_string(shape), in.remaining()));
  }
  tensor = Tensor::empty(shape, dtype);
  const std::span bytes(static_cast<std::uint8_t*>(tensor.mutable_view().data()),
                        tensor.layout().nbytes());
  const bool filled = in.get_array(bytes.data(), bytes.size());
  if (filled && dtype == DType::boolean &&
      std::ranges::any_of(bytes, [](std::uint8_t byte) { return byte > 1; })) {
    in.reject("a bool tensor holds something other than 0 and 1");
  }
}

}  // namespace cohort::detail
