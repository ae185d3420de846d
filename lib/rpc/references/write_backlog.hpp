#pragma once

#include <atomic>
#include <memory>

#include <cohort/core/future.hpp>
#include <cohort/rpc/options.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// Back-pressure for asynchronous writes, each of which holds a copy of its values until it has
/// taken effect. Thread-safe.
class WriteBacklog {
 public:
  explicit WriteBacklog(const rpc::AgentOptions& options)
      : max_writes_(options.max_pending_calls), max_bytes_(options.max_pending_bytes) {}

  /// Counts a write that has begun. While there are too many, this waits, but never for longer
  /// than that write takes, and never on a fiber.
  void add(FutureState& write, std::size_t bytes);

 private:
  struct Load {
    std::atomic<std::size_t> writes = 0;
    std::atomic<std::size_t> bytes = 0;
  };

  const std::size_t max_writes_;
  const std::size_t max_bytes_;
  const std::shared_ptr<Load> load_ = std::make_shared<Load>();
};

}  // namespace cohort::detail::rpc
