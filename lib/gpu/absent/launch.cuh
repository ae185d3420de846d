#pragma once

#include "gpu/gpu.hpp"

namespace cohort::detail::gpu {

template <class Kernel>
void launch(Stream /*stream*/, std::int64_t /*blocks*/, const Kernel& /*kernel*/) {
  require("a kernel");
}

}  // namespace cohort::detail::gpu
