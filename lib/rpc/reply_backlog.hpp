#pragma once

#include <atomic>
#include <cstddef>

#include <cohort/rpc/options.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// Counts the replies that a caller holds for continuations that have yet to deal with them.
/// Thread-safe.
class ReplyBacklog {
 public:
  explicit ReplyBacklog(const rpc::AgentOptions& options) noexcept
      : max_replies_(options.max_pending_calls), max_bytes_(options.max_pending_bytes) {}

  bool is_full() const noexcept {
    return replies_.load(std::memory_order_relaxed) >= max_replies_ ||
           bytes_.load(std::memory_order_relaxed) >= max_bytes_;
  }

  /// Counts one reply for as long as it lives.
  class Entry {
   public:
    Entry(ReplyBacklog& backlog, std::size_t bytes) noexcept : backlog_(backlog), bytes_(bytes) {
      ++backlog.replies_;
      backlog.bytes_ += bytes;
    }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() {
      --backlog_.replies_;
      backlog_.bytes_ -= bytes_;
    }

   private:
    ReplyBacklog& backlog_;
    std::size_t bytes_;
  };

 private:
  const std::size_t max_replies_;
  const std::size_t max_bytes_;
  std::atomic<std::size_t> replies_ = 0;
  std::atomic<std::size_t> bytes_ = 0;
};

}  // namespace cohort::detail::rpc
