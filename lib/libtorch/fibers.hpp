#pragma once

#include <c10/core/Device.h>

#include "core/error/namespaces.hpp"

// Handlers run on fibers, and LibTorch keeps its modes for each thread.

namespace cohort::detail::libtorch {

/// Has each handler start from the modes that this thread has now, and keep its own.
void prepare_fibers();

/// From now on, handlers also start on this GPU and its default stream.
void note_gpu(c10::Device device) noexcept;

}  // namespace cohort::detail::libtorch
