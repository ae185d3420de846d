#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include <cohort/tensor/tensor.hpp>

#include "gpu/gpu.hpp"

namespace cohort::detail {

/// One element of each of some tensors on the GPU, which reach the host in their own time.
class LateSample {
 public:
  /// Queues the copies on the current stream. `draw` picks the elements.
  LateSample(std::span<const Tensor> tensors, std::uint64_t draw);

  /// A hash of them that is not negative, once they have arrived. Never waits.
  std::optional<std::int64_t> hash() const;

  /// The same, after waiting for them.
  std::int64_t await_hash() const;

 private:
  std::size_t count_;
  Block pinned_;
  gpu::Event arrived_;
};

}  // namespace cohort::detail
