#pragma once

#include <optional>
#include <vector>

#include "data_parallel/bucket_plan.hpp"
#include "data_parallel/bucket_reduction.hpp"
#include "data_parallel/hook_runner.hpp"

namespace cohort::detail {

/// Where the mean gradient is after a pass.
enum class Spread : std::uint8_t {
  whole,      ///< On every rank.
  scattered,  ///< Each rank has its own slice of each bucket.
  deferred,   ///< Nowhere yet: each rank still has its own gradient and weight.
};

/// Runs one round of reductions over the buckets, in their order.
class BucketLauncher {
 public:
  /// Collective.
  BucketLauncher(const Group& group, CommunicationHook hook);
  BucketLauncher(const BucketLauncher&) = delete;
  BucketLauncher& operator=(const BucketLauncher&) = delete;
  ~BucketLauncher();

  /// Its own, so that buckets need no order relative to the caller's collectives.
  const Group& group() const noexcept { return group_; }

  void begin(Spread goal, const Weight& weight);

  /// Starts the buckets before `ready`, as far as that needs no wait.
  void start_up_to(std::size_t ready, const BucketPlan& plan, const Block& memory);

  /// Starts the remaining buckets and the union of `flags`. With a `failure`, the other ranks
  /// throw; they start every bucket whatever happens, so this rank must still answer each.
  /// Without one, this waits for any hook, so that the union can carry its error.
  void start_rest(const BucketPlan& plan, const Block& memory, const Block& flags,
                  const std::exception_ptr& failure);

  void wait();

  /// Waits for what a failed pass left running, whose error the caller has already had.
  void discard() noexcept;

  std::size_t started() const noexcept { return started_; }

 private:
  void start_next(const BucketPlan& plan, const Block& memory, const std::exception_ptr& failure);

  Group group_;
  std::optional<HookRunner> hook_;
  Spread goal_ = Spread::whole;
  Weight weight_;
  std::size_t started_ = 0;
  std::uint64_t total_weight_ = 0;  ///< A hook is handed weighted values, so it needs this first.
  Future<void> total_known_;
  std::vector<Future<void>> futures_;
};

}  // namespace cohort::detail
