#include "rpc/device_hook.hpp"

#include <cohort/serial/serial.hpp>

#include "gpu/gpu.hpp"

namespace cohort::detail::rpc {
namespace {

// The storage moves, so the tensor keeps whatever history the inner hook has given it.
void upload(Storage& storage) {
  storage.relocate(default_allocator(Device::cuda).allocate(storage.block().size));
}

}  // namespace

void DeviceHook::encode(ObjectWriter& out, const Tensor& tensor) {
  const bool on_gpu = tensor.defined() && tensor.device() == Device::cuda;
  uses_gpu_ |= on_gpu;
  if (tensor.defined()) note_tensor(tensor.requires_grad());
  out.put(on_gpu);
  inner_ != nullptr ? inner_->encode(out, tensor) : encode_values(out, tensor);
}

void DeviceHook::decode(ObjectReader& in, Tensor& tensor) {
  const auto was_on_gpu = in.take<bool>();
  inner_ != nullptr ? inner_->decode(in, tensor) : decode_values(in, tensor);
  if (!was_on_gpu || !tensor.defined() || !cuda::is_available()) return;
  uses_gpu_ = true;
  deferred_ ? waiting_.push_back(tensor.storage()) : upload(*tensor.storage());
}

void DeviceHook::finish_uploads() {
  if (!uses_gpu_) return;
  for (const auto& storage : std::exchange(waiting_, {})) upload(*storage);
  gpu::synchronize(cuda::current_stream());
}

}  // namespace cohort::detail::rpc
