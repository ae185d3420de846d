#include <cohort/tensor/serial.hpp>

#include <algorithm>

#include <cohort/serial/vocabulary.hpp>

#include "core/error/report.hpp"
#include "tensor/access.hpp"
#include "tensor/shape.hpp"

namespace cohort::detail {

using namespace tensor;

namespace {

/// In the place of a dtype. Checkpoints store it, so it must not move when types are added.
constexpr std::size_t undefined_tensor = 15;
static_assert(dtype_count <= undefined_tensor, "a new dtype needs a code above this one");

bool fits(const Shape& shape, DType dtype, std::size_t bytes) {
  try {
    return Layout(dtype, shape).nbytes() <= bytes;
  } catch (const ArgumentError&) {
    return false;  // An extent is negative, or their product overflows.
  }
}

}  // namespace

void encode_values(ObjectWriter& out, const Tensor& tensor) {
  if (!tensor.defined()) return out.write_number(undefined_tensor);
  out.write_number(static_cast<std::uint64_t>(tensor.dtype()));
  out.put(tensor.shape());
  const std::size_t bytes = tensor.layout().nbytes();
  if (tensor.device() != Device::cpu) {
    out.put_block(kernels::moved(tensor, Device::cpu).storage()->block().slice(0, bytes));
  } else if (tensor.is_contiguous()) {
    const auto arrays = out.behind_handle(TensorAccess::is_sole_owner(tensor));
    out.put_array(tensor.view().data(), bytes);
  } else {
    out.put_block(tensor.clone().storage()->block().slice(0, bytes));
  }
}

void decode_values(ObjectReader& in, Tensor& tensor) {
  tensor = {};
  const std::size_t code = in.read_choice(undefined_tensor + 1, "a dtype");
  if (code == undefined_tensor) return;
  const auto dtype = static_cast<DType>(code);
  const auto shape = in.take<Shape>();
  if (!fits(shape, dtype, in.remaining())) {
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

void Codec<Tensor>::encode(ObjectWriter& out, const Tensor& tensor) {
  if (TensorHook* const hook = out.tensor_hook()) return hook->encode(out, tensor);
  encode_values(out, tensor);
  if (out.flags_histories()) out.put(tensor.defined() && is_recorded_result(tensor));
}

void Codec<Tensor>::decode(ObjectReader& in, Tensor& tensor) {
  if (TensorHook* const hook = in.tensor_hook()) return hook->decode(in, tensor);
  decode_values(in, tensor);
  if (in.flags_histories() && in.take<bool>()) {
    note_unrecorded_write(tensor, {.operation = in.operation(), .from_history = true});
  }
}

}  // namespace cohort::detail
