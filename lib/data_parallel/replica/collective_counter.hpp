#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include <cohort/comm/group.hpp>

namespace cohort::detail::data_parallel {

/// Counts the program's collectives on a group: each proves that the ranks were in the same step.
/// Cohort's own, such as `SyncBatchNorm`'s, prove nothing of the kind and are left out.
/// Only a change in the count has a meaning. Copies share their count.
class CollectiveCounter {
 public:
  /// The collectives that begin while this lives are not the program's. May be nested.
  class [[nodiscard]] Internal {
   public:
    explicit Internal(const CollectiveCounter& counter);
    Internal(const Internal&) = delete;
    Internal& operator=(const Internal&) = delete;
    ~Internal();

   private:
    const CollectiveCounter& counter_;
    std::int64_t of_program_;
  };

  explicit CollectiveCounter(const Group& group) : group_(group) {}

  std::int64_t count() const;

  /// Counts an optimizer's step, whose own collectives are internal.
  void count_step() const { --*internal_; }

 private:
  Group group_;
  std::shared_ptr<std::atomic<std::int64_t>> internal_ =
      std::make_shared<std::atomic<std::int64_t>>(0);
};

}  // namespace cohort::detail::data_parallel
