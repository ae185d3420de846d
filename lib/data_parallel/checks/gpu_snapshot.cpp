#include "data_parallel/checks/gpu_snapshot.hpp"

#include "core/os/hash.hpp"
#include "gpu/copy.hpp"

namespace cohort::detail::data_parallel {

GpuSnapshot::GpuSnapshot(std::span<const Tensor> tensors, std::uint64_t position)
    : count_(tensors.size()), on_host_(gpu::allocate_pinned(count_ * sizeof(double))) {
  const Stream stream = cuda::current_stream();
  const Block gathered = gpu::allocate(count_ * sizeof(double), stream);
  std::vector<gpu::ArrayCopy> transfers;
  for (const Tensor& tensor : tensors) {
    const ConstView view = tensor.view();
    const std::size_t index = view.is_contiguous() ? position % view.numel() : 0;
    transfers.push_back(
        {View(gathered.data.get() + transfers.size() * sizeof(double), Layout(DType::float64, {1}),
              Device::cuda),
         ConstView(static_cast<const std::byte*>(view.data()) + index * size_of(view.dtype()),
                   Layout(view.dtype(), {1}), Device::cuda)});
  }
  gpu::copy_all(stream, transfers);
  gpu::copy_bytes(on_host_.data.get(), gathered.data.get(), count_ * sizeof(double), stream);
  gpu::record_use(on_host_, stream);
  arrived_.record(stream);
}

std::optional<std::int64_t> GpuSnapshot::hash() const {
  if (!arrived_.ready()) return {};
  Hash hash;
  for (const std::uint64_t bits :
       std::span(reinterpret_cast<std::uint64_t*>(on_host_.data.get()), count_))
    hash.add(bits);
  return hash.non_negative();
}

std::int64_t GpuSnapshot::await_hash() const {
  arrived_.wait();
  return *hash();
}

}  // namespace cohort::detail::data_parallel
