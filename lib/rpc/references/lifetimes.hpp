#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "rpc/references/value.hpp"
#include "rpc/references/weights.hpp"

namespace cohort::detail::rpc {

/// The values that a rank owns, and the releases that it has yet to send. Thread-safe.
class Lifetimes {
 public:
  using Batches = std::map<int, std::vector<Release>>;  ///< By owner.

  /// An owned value, which is added when its id is first seen. Null after `close`.
  std::shared_ptr<Value> find_or_add(std::uint64_t id);

  /// Credits releases, and frees the values that nobody refers to any more.
  void return_weight(std::span<const Release> releases);

  /// Only queues, so that a reference may be dropped on any thread and under any lock.
  void send(int owner, const Release& release) noexcept;

  bool has_outgoing() const noexcept { return has_outgoing_.load(std::memory_order_acquire); }
  Batches take_outgoing();

  /// For tests, to delay and reorder releases: a release stays queued while `condition` is true.
  void hold_back_if(std::function<bool()> condition);

  /// Frees all values and fails those yet to come with `error`. Later releases are ignored.
  void close(const std::exception_ptr& error);

  std::size_t live_values() const;

 private:
  struct Entry {
    WeightTable weights;
    std::shared_ptr<Value> value;
  };

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> entries_;
  std::vector<std::pair<int, Release>> outgoing_;
  std::atomic<bool> has_outgoing_ = false;
  std::function<bool()> hold_back_;
  bool closed_ = false;
};

}  // namespace cohort::detail::rpc
