#pragma once

#include <cstddef>
#include <memory>
#include <variant>
#include <vector>

#include <cohort/data_parallel/distributed_data_parallel.hpp>
#include <cohort/data_parallel/sharded_optimizer.hpp>
#include <cohort/data_parallel/sync_params.hpp>
#include <cohort/libtorch/module_handle.hpp>

namespace torch::optim {
class LRScheduler;
class Optimizer;
}  // namespace torch::optim

namespace cohort::libtorch {

/// `cohort::DistributedDataParallel` for a LibTorch model: `backward` becomes collective, and
/// leaves the mean gradient in the parameters, for any `torch::optim` optimizer. Forward passes and
/// `torch::autograd::grad` do not communicate.
///
/// A shared handle. Once the last copy goes, the model is an ordinary local one again.
class DistributedDataParallel : private cohort::DistributedDataParallel {
  using Base = cohort::DistributedDataParallel;

 public:
  /// Collective. Checks that all ranks have the same model, and gives them rank 0's values. The
  /// parameters must keep their dtype, device and strides from here on.
  DistributedDataParallel(const Group& group, const ModuleHandle& model,
                          const DataParallelOptions& options = {});

  /// The model's output, for a model that maps one tensor to another. In training mode, the model's
  /// random numbers differ between ranks, even if the ranks were seeded alike.
  at::Tensor operator()(const at::Tensor& input) const;

  /// For other models, call the model yourself and pass its outputs through this. It makes backward
  /// take part in the reduction even on a rank where it reaches no parameter.
  at::Tensor track(const at::Tensor& output) const;

  // As in `cohort::DistributedDataParallel`.
  using Base::fail;
  using Base::no_sync;
  using Base::NoSync;
  using Base::set_sample_count;
  using Base::statistics;

  /// As Cohort's `join`, and it also takes `torch::optim` optimizers and `LRScheduler`s.
  template <class Optimizer, class... More>
  void join(Optimizer& optimizer, More&... more) const {
    join_all({&optimizer, &more...});
  }

  const ModuleHandle& module() const noexcept;

 private:
  friend struct cohort::detail::data_parallel::DataParallelAccess;
  friend class ShardedOptimizer;
  using AnyStepped =
      std::variant<torch::optim::Optimizer*, torch::optim::LRScheduler*, optim::Optimizer*,
                   cohort::ShardedOptimizer*, optim::LrScheduler*>;

  void join_all(const std::vector<AnyStepped>& states) const;
};

/// `cohort::ShardedOptimizer` for a LibTorch model. It takes Cohort's options, such as
/// `optim::AdamOptions`, and Cohort's `optim::LrScheduler`.
///
/// While it lives, no rank holds the whole mean gradient after `backward`, so using the elements of
/// a `.grad()` throws `c10::Error` until `gather_gradients`.
class ShardedOptimizer : public cohort::ShardedOptimizer {
 public:
  /// Collective. The parameters' storage moves; their handles and views follow.
  template <class Options>
  ShardedOptimizer(const DistributedDataParallel& ddp, const Options& options)
      : ShardedOptimizer(ddp, parameters_of(ddp), options) {}

  /// The same for some of the model's parameters, as the first group.
  template <class Options>
  ShardedOptimizer(const DistributedDataParallel& ddp, const std::vector<at::Tensor>& parameters,
                   const Options& options)
      : cohort::ShardedOptimizer(ddp, values_of(ddp, parameters), options), ddp_(ddp) {}

  /// Adds parameters with options of their own, alike on all ranks, and returns the group's index.
  template <class Options>
  std::size_t add_group(const std::vector<at::Tensor>& parameters, const Options& options) {
    return cohort::ShardedOptimizer::add_group(values_of(ddp_, parameters), options);
  }

 private:
  static std::vector<at::Tensor> parameters_of(const DistributedDataParallel& ddp);
  static std::vector<cohort::Tensor> values_of(const DistributedDataParallel& ddp,
                                               const std::vector<at::Tensor>& parameters);

  DistributedDataParallel ddp_;
};

/// Collective. As `cohort::sync_params`.
void sync_params(const Group& group, const ModuleHandle& model, int root,
                 const SyncOptions& options = {});

}  // namespace cohort::libtorch
