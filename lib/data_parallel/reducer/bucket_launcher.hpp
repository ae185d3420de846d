#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "data_parallel/reducer/bucket_plan.hpp"
#include "data_parallel/reducer/bucket_reduction.hpp"
#include "data_parallel/reducer/hook_runner.hpp"

namespace cohort::detail::data_parallel {

/// Where the mean gradient is after a pass.
enum class GradientPlacement : std::uint8_t {
  replicated,  ///< Whole on every rank.
  sharded,     ///< Each rank has its own slice of each bucket.
  unreduced,   ///< Nowhere yet: each rank still has its own gradient and weight.
};

/// Reduces the buckets, in their order. A *round* reduces each of them once, and ends with an "or"
/// over ranks of the flags that say which gradients exist.
class BucketLauncher {
 public:
  BucketLauncher(const BucketLauncher&) = delete;
  BucketLauncher& operator=(const BucketLauncher&) = delete;
  virtual ~BucketLauncher() = default;

  /// A duplicate of the caller's group, so that on the host buckets need no order relative to the
  /// caller's collectives.
  const Group& group() const noexcept { return group_; }

  /// The plan and the memory stay as they are until the round has ended.
  void begin(GradientPlacement goal, const Weight& weight, const BucketPlan& plan,
             const Block& memory);

  /// Notes that the buckets before `ready` are full, and starts those before `allowed` as far as
  /// that needs no wait.
  virtual void advance(std::size_t ready, std::size_t allowed) = 0;

  /// Starts the remaining buckets and the union of `flags`. A `failure` makes the other ranks
  /// throw. They start every bucket whatever happens, so this rank must do so too. Without a
  /// failure, this first waits for any hook, so that the union can carry the hook's error.
  void start_rest(const Block& flags, const std::exception_ptr& failure);

  /// Ends a round that the other ranks are not going to take part in.
  virtual void abandon(const Block& flags, const std::exception_ptr& cause) {
    start_rest(flags, cause);
  }

  virtual void wait();

  /// Waits for what a failed pass left running, whose error the caller has already had.
  void discard() noexcept;

  std::size_t started() const noexcept { return started_; }

 protected:
  /// Collective.
  BucketLauncher(const Group& group, CommunicationHook hook);

  /// For destructors. Gives up on ranks that do not come, where waiting would take the timeout.
  void close() noexcept;

  virtual void open() = 0;
  virtual void start_remaining(const std::exception_ptr& failure) = 0;

  Block memory_of(std::size_t index) const;

  Group group_;
  std::optional<HookRunner> hook_;
  const BucketPlan* plan_ = nullptr;
  const Block* memory_ = nullptr;
  GradientPlacement goal_ = GradientPlacement::replicated;
  Weight weight_;
  std::size_t started_ = 0;
  std::vector<Future<void>> futures_;
};

/// Collective.
std::shared_ptr<BucketLauncher> make_host_launcher(const Group& group, CommunicationHook hook);
std::shared_ptr<BucketLauncher> make_gpu_launcher(const Group& group, CommunicationHook hook);

}  // namespace cohort::detail::data_parallel
