#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <cohort/data_parallel/reducer.hpp>
#include <cohort/nn/module.hpp>
#include <cohort/optim/optimizer.hpp>
#include <cohort/optim/schedule.hpp>

namespace cohort {

class ShardedOptimizer;

namespace detail::data_parallel {
struct DataParallelAccess;
class Replica;
}  // namespace detail::data_parallel

struct DataParallelOptions {
  /// As in `ReducerOptions`.
  std::size_t bucket_bytes = ReducerOptions{}.bucket_bytes;
  std::size_t first_bucket_bytes = ReducerOptions{}.first_bucket_bytes;
  bool overlap = true;
  CommunicationHook hook{};
  /// Whether each synchronised backward pass ends by giving all ranks rank 0's buffers, or those of
  /// the lowest rank that has not joined.
  bool sync_buffers = true;
  /// Whether an optimizer's `step` is collective, and throws rather than let the ranks' parameters
  /// come to differ. Turn it off for methods such as local SGD.
  bool check_drift = true;
  /// Whether batches without a sample count may differ in size, each rank's gradient weighing the
  /// same. Otherwise `backward` throws `MismatchError` if they differ.
  bool equal_rank_weights = false;
};

/// `time_waiting` also counts the waits in the program's own collectives, on any group.
struct DataParallelStatistics : ReducerStatistics {
  /// What the buckets' gradient indices stand for.
  std::vector<std::string> parameter_names;
  /// The rank that has waited least so far, and so kept the others waiting.
  int slowest_rank = 0;
};

/// Trains one model on several ranks' samples as if on one: `backward` becomes collective, and
/// leaves the mean gradient in the parameters. Forward passes do not communicate, except through
/// `SyncBatchNorm` in training. Backward passes and steps take their place in the order of the
/// group's collectives, so models that train in different threads need a `duplicate()` each.
///
/// A shared handle. Once the last copy goes, the model is an ordinary local one again.
class DistributedDataParallel {
 public:
  /// Collective. Checks that all ranks have the same model, and gives them rank 0's values.
  template <std::derived_from<nn::Module> Model>
  DistributedDataParallel(const Group& group, Model model, const DataParallelOptions& options = {})
      : replica_(replicate(group, model, options)) {
    if constexpr (std::is_invocable_r_v<Tensor, Model&, const Tensor&>) forward_ = std::move(model);
  }

  /// The model's output, for a model that maps one tensor to another.
  Tensor operator()(const Tensor& input) const;

  /// For other models, call the model yourself and pass its output through this. It makes backward
  /// take part in the reduction even on a rank where it reaches no parameter.
  Tensor track(const Tensor& output) const;

  /// Says how many samples this rank's loss is the mean of, from the next `backward` on. The
  /// gradient is then the mean over all samples. Either all ranks set a count or none does.
  void set_sample_count(std::optional<std::int64_t> count) const;

  /// Collective, in place of a synchronised `backward`: gives up the step on this rank. The other
  /// ranks' `backward` throws `RemoteError`, with the message of `error` if there is one, and all
  /// drop their gradients.
  void fail(const std::exception_ptr& error = std::current_exception()) const;

  class [[nodiscard]] NoSync {
   public:
    explicit NoSync(std::shared_ptr<detail::data_parallel::Replica> replica) noexcept;
    NoSync(const NoSync&) = delete;
    NoSync& operator=(const NoSync&) = delete;
    NoSync(NoSync&&) noexcept = default;
    NoSync& operator=(NoSync&&) = delete;
    ~NoSync();

   private:
    std::shared_ptr<detail::data_parallel::Replica> replica_;
  };

  /// While the result lives, backward passes stay local. The next one after that reduces them all.
  NoSync no_sync() const { return NoSync(replica_); }

  /// Collective, for loops in which some ranks run out of data early: call it after the loop, with
  /// every optimizer and `optim::LrScheduler` that the loop steps. Until all ranks have called it,
  /// this one takes part in the others' steps with no samples; then all get the model and the state
  /// of the rank that finished last. One call serves every model that is wrapped on this group.
  template <class Optimizer, class... More>
  void join(Optimizer& optimizer, More&... more) const {
    join_with({&optimizer, &more...});
  }

  const nn::Module& module() const noexcept;

  /// Local, and cheap.
  DataParallelStatistics statistics() const;

 private:
  friend struct detail::data_parallel::DataParallelAccess;

  using Stepped = std::variant<optim::Optimizer*, ShardedOptimizer*, optim::LrScheduler*>;

  explicit DistributedDataParallel(std::shared_ptr<detail::data_parallel::Replica> replica) noexcept
      : replica_(std::move(replica)) {}

  std::optional<int> join_with(const std::vector<Stepped>& states) const;

  static std::shared_ptr<detail::data_parallel::Replica> replicate(
      const Group& group, const nn::Module& model, const DataParallelOptions& options);

  std::shared_ptr<detail::data_parallel::Replica> replica_;
  std::function<Tensor(const Tensor&)> forward_;
};

}  // namespace cohort
