#pragma once

#include <optional>

#include <cohort/core/cuda.hpp>

namespace cohort::detail::model_parallel {

/// Moves this thread to the default stream for a scope, in order with its own stream. Locks and
/// snapshots order only the queueing of work, so whatever shares parameters with handlers must also
/// share their stream.
class OnHandlersStream {
 public:
  [[nodiscard]] OnHandlersStream() {
    if (cuda::current_stream().handle != nullptr) guard_.emplace(Stream{});
  }

 private:
  std::optional<cuda::StreamGuard> guard_;
};

}  // namespace cohort::detail::model_parallel
