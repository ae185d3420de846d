// A tensor in a message: its form, whether it was on a GPU, its edge, and its parts.

#include <algorithm>
#include <span>

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/_validate_sparse_coo_tensor_args.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <cohort/core/cuda.hpp>
#include <cohort/libtorch/tensor.hpp>
#include <cohort/serial/serial.hpp>

#include "core/error/report.hpp"
#include "libtorch/engine.hpp"
#include "libtorch/fibers.hpp"
#include "libtorch/gradients.hpp"
#include "libtorch/unrecorded_write.hpp"
#include "model_parallel/tracking.hpp"

namespace cohort::detail {
namespace {

enum Form : std::uint8_t { undefined, dense, sparse, coalesced, form_count };

Form form_of(const at::Tensor& tensor) {
  if (!tensor.is_sparse()) return dense;
  return tensor.is_coalesced() ? coalesced : sparse;
}

model_parallel::TensorRole role_of(const at::Tensor& tensor) {
  if (tensor.requires_grad() && tensor.is_leaf()) return model_parallel::TensorRole::parameter;
  const bool is_continuous = tensor.is_floating_point() || tensor.is_complex();
  return is_continuous ? model_parallel::TensorRole::value : model_parallel::TensorRole::discrete;
}

/// LibTorch's own limit.
constexpr std::size_t most_dimensions = 64;

bool has_gpu() { return at::detail::getCUDAHooks().hasCUDA(); }

void write_shape(ObjectWriter& out, c10::IntArrayRef shape) {
  out.write_number(shape.size());
  for (const std::int64_t extent : shape) out.write_number(extent);
}

std::vector<std::int64_t> read_shape(ObjectReader& in) {
  std::vector<std::int64_t> shape(in.read_choice(most_dimensions + 1, "a number of dimensions"));
  for (std::int64_t& extent : shape) extent = static_cast<std::int64_t>(in.read_number());
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) {
    in.reject("a tensor has a negative extent");
  }
  return shape;
}

void write_dense(ObjectWriter& out, const at::Tensor& tensor) {
  out.write_number(static_cast<std::uint64_t>(libtorch::to_cohort(tensor.scalar_type())));
  write_shape(out, tensor.sizes());
  if (tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
      !tensor._is_zerotensor()) {
    // Memory that cannot be resized is somebody else's, as from `from_blob`.
    const auto arrays =
        out.behind_handle(libtorch::is_sole_owner(tensor) && tensor.storage().resizable());
    return out.put_array(tensor.const_data_ptr(), tensor.nbytes());
  }
  const at::Tensor packed = at::empty(tensor.sizes(), tensor.scalar_type());
  packed.copy_(tensor.detach());
  out.put_block(libtorch::to_cohort(packed.view({-1})).storage()->block());
}

at::Tensor read_dense(ObjectReader& in) {
  const auto dtype = static_cast<DType>(in.read_choice(dtype_count, "a dtype"));
  const std::vector<std::int64_t> shape = read_shape(in);
  auto size = static_cast<double>(size_of(dtype));
  for (const std::int64_t extent : shape) size *= static_cast<double>(extent);
  if (size > static_cast<double>(in.remaining())) {
    in.reject(fmt::format("a tensor of {}{} cannot fit in the {} bytes left", to_string(dtype),
                          c10::str(c10::IntArrayRef(shape)), in.remaining()));
  }
  at::Tensor tensor = at::empty(shape, libtorch::to_torch(dtype));
  const std::span bytes(static_cast<std::uint8_t*>(tensor.mutable_data_ptr()), tensor.nbytes());
  const bool filled = in.get_array(bytes.data(), bytes.size());
  if (filled && dtype == DType::boolean &&
      std::ranges::any_of(bytes, [](std::uint8_t byte) { return byte > 1; })) {
    in.reject("a bool tensor holds something other than 0 and 1");
  }
  return tensor;
}

void write_sparse(ObjectWriter& out, const at::Tensor& tensor) {
  write_shape(out, tensor.sizes());
  {
    const auto arrays = out.at_least(Arrays::in_stream);  // The receiver checks them at once.
    write_dense(out, tensor._indices());
  }
  const auto arrays = out.behind_handle(false);
  write_dense(out, tensor._values());
}

at::Tensor read_sparse(ObjectReader& in, bool is_coalesced) {
  const std::vector<std::int64_t> shape = read_shape(in);
  const at::Tensor indices = read_dense(in);
  const at::Tensor values = read_dense(in);
  at::_validate_sparse_coo_tensor_args(indices, values, shape, is_coalesced);
  return at::_sparse_coo_tensor_unsafe(indices, values, shape,
                                       values.options().layout(c10::kSparse), is_coalesced);
}

void check_sendable(const at::Tensor& tensor) {
  if (tensor.is_nested()) fail("encode: the torch::Tensor is nested; send its unbind()");
  if (tensor.layout() != c10::kStrided && !tensor.is_sparse()) {
    fail("encode: the torch::Tensor has the layout {}; send to_sparse() or to_dense()",
         c10::str(tensor.layout()));
  }
  if (tensor.is_cuda()) return libtorch::note_gpu(tensor.device());
  libtorch::to_cohort(tensor.device());  // Refuses all but the host.
}

at::Tensor on_gpu(const at::Tensor& tensor) {
  at::Tensor moved =
      tensor.to(cuda::is_available() ? libtorch::to_torch(Device::cuda) : c10::Device(c10::kCUDA));
  libtorch::note_gpu(moved.device());
  return moved;
}

}  // namespace

void Codec<at::Tensor>::describe(Description& type) {
  type.word("torch tensor");
  if (has_gpu()) type.needs_contents();  // To copy the elements to the GPU as they are decoded.
}

void Codec<at::Tensor>::encode(ObjectWriter& out, const at::Tensor& tensor) {
  if (!tensor.defined()) return out.write_number(undefined);
  check_sendable(tensor);
  out.write_number(form_of(tensor));
  out.put(tensor.is_cuda());
  std::function<model_parallel::History()> history;
  if (tensor.requires_grad()) history = [&] { return libtorch::history_of(tensor); };
  model_parallel::encode_edge(out, role_of(tensor), history);
  tensor.is_sparse() ? write_sparse(out, tensor) : write_dense(out, tensor);
  if (out.flags_histories()) out.put(libtorch::is_recorded(tensor) && !tensor.is_leaf());
}

void Codec<at::Tensor>::decode(ObjectReader& in, at::Tensor& tensor) {
  tensor.reset();
  const std::size_t form = in.read_choice(form_count, "a tensor's form");
  if (form == undefined) return;
  const auto was_on_gpu = in.take<bool>();
  std::optional<model_parallel::Origin> origin = model_parallel::decode_edge(in);
  // Any thread that waits may decode a reply, whoever it is for.
  const c10::InferenceMode ordinary_tensors(false);
  try {
    tensor = form == dense ? read_dense(in) : read_sparse(in, form == coalesced);
  } catch (const c10::Error& error) {
    in.reject(error.what_without_backtrace());
  }
  if (was_on_gpu && has_gpu()) tensor = on_gpu(tensor);
  if (origin) libtorch::cut_at(tensor, std::move(*origin));
  if (in.flags_histories() && in.take<bool>()) {
    libtorch::note_unrecorded_write(tensor, {.operation = in.operation(), .from_history = true});
  }
  if (auto untracked = model_parallel::untracked_origin_of(in);
      untracked && role_of(tensor) == model_parallel::TensorRole::value) {
    libtorch::mark_untracked(tensor, std::move(untracked));
  }
}

}  // namespace cohort::detail
