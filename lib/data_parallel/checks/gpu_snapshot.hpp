#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include <cohort/tensor/tensor.hpp>

#include "gpu/gpu.hpp"

namespace cohort::detail::data_parallel {

/// One element of each of some tensors on the GPU, copied to the host asynchronously.
class GpuSnapshot {
 public:
  /// Queues the copies on the current stream. `position`, modulo its size, picks the element of
  /// each.
  GpuSnapshot(std::span<const Tensor> tensors, std::uint64_t position);

  /// A hash of them that is not negative, once they have arrived. Never waits.
  std::optional<std::int64_t> hash() const;

  /// The same, after waiting for them.
  std::int64_t await_hash() const;

 private:
  std::size_t count_;
  Block on_host_;
  gpu::Event arrived_;
};

}  // namespace cohort::detail::data_parallel
