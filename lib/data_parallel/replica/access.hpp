#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <cohort/data_parallel/distributed_data_parallel.hpp>
#include <cohort/data_parallel/distributed_sampler.hpp>
#include <cohort/data_parallel/reducer.hpp>
#include <cohort/data_parallel/sharded_optimizer.hpp>

namespace cohort::detail::data_parallel {

enum class Shuffle : std::uint8_t;

/// The way from the public classes to their implementations, for the rest of the library.
struct DataParallelAccess {
  using Stepped = DistributedDataParallel::Stepped;

  static DistributedDataParallel wrap(std::shared_ptr<Replica> replica) {
    return DistributedDataParallel(std::move(replica));
  }

  /// `Wrapper` is Cohort's `DistributedDataParallel` or LibTorch's.
  template <class Wrapper>
  static const std::shared_ptr<Replica>& replica(const Wrapper& ddp) noexcept {
    return ddp.replica_;
  }

  /// Returns the rank that finished last, if any rank has had to catch up with it.
  static std::optional<int> join(const DistributedDataParallel& ddp,
                                 const std::vector<Stepped>& states) {
    return ddp.join_with(states);
  }

  static const std::shared_ptr<Shard>& shard(const ShardedOptimizer& optimizer) noexcept {
    return optimizer.shard_;
  }

  static ReducerState& state(const Reducer& reducer) noexcept { return *reducer.state_; }

  /// Local, since a checkpoint may hold another position for each rank, or none.
  static void restore(DistributedSampler& sampler, std::int64_t epoch, std::int64_t step,
                      Shuffle shuffle);
  static Shuffle shuffle(const DistributedSampler& sampler) noexcept;
};

}  // namespace cohort::detail::data_parallel
