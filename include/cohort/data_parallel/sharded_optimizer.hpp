#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <cohort/core/error.hpp>
#include <cohort/data_parallel/distributed_data_parallel.hpp>
#include <cohort/optim/clip.hpp>
#include <cohort/optim/optimizer.hpp>

namespace cohort {

namespace detail::data_parallel {
struct DataParallelAccess;
class Shard;
}  // namespace detail::data_parallel

/// An optimizer under `DistributedDataParallel` of which each rank keeps and updates one slice. It
/// gives the local optimizer's result with 1/P of its state and work.
///
/// While it lives, no rank holds the whole mean gradient after `backward`, so `.grad()`,
/// `optim::clip_grad_norm` and local optimizers throw `StateError` until `gather_gradients`.
class ShardedOptimizer {
 public:
  /// Collective. `Options` is an optimizer's options, such as `optim::AdamOptions`, whose update
  /// treats each element by itself. The parameters' storage moves; their handles follow.
  template <class Options>
  ShardedOptimizer(const DistributedDataParallel& ddp, const Options& options)
      : ShardedOptimizer(ddp, ddp.module().parameters(), options) {}

  /// The same for some of the model's parameters, as the first group.
  template <class Options>
  ShardedOptimizer(const DistributedDataParallel& ddp, const std::vector<Tensor>& parameters,
                   const Options& options)
      : shard_(make_shard(ddp)) {
    // Ranks with different options would update their slices differently, and never drift apart.
    static_assert(detail::Reflectable<Options>,
                  "ShardedOptimizer compares the ranks' options, so they must be a plain struct of "
                  "up to 32 fields, without a base class or a constructor");
    options.validate();
    install(std::make_unique<typename Options::Optimizer>(add_parameters(parameters), options));
  }

  /// Adds parameters with options of their own, alike on all ranks, and returns the group's index.
  template <class Options>
  std::size_t add_group(const std::vector<Tensor>& parameters, const Options& options) {
    auto* const same_kind = dynamic_cast<optim::BasicOptimizer<Options>*>(&inner());
    if (same_kind == nullptr) {
      throw ArgumentError("ShardedOptimizer::add_group: the options are of another optimizer");
    }
    options.validate();
    return same_kind->add_group(add_parameters(parameters), options);
  }

  /// Collective. Updates each parameter that has a gradient, on all ranks.
  void step();

  /// Removes the gradients of all the model's parameters.
  void zero_grad();

  /// Collective. As `optim::clip_grad_norm` on this optimizer's parameters.
  optim::Norm clip_grad_norm(double max_norm, const optim::ClipOptions& options = {});

  /// Collective. Completes the reduction, so that `.grad()` can be read until the next `backward`.
  void gather_gradients();

  /// The whole parameters of all groups, in the order in which they were added.
  const std::vector<Tensor>& parameters() const noexcept;

  /// As in `optim::Optimizer`. All ranks must set the same rates.
  std::size_t group_count() const { return inner().group_count(); }
  double lr(std::size_t group = 0) const { return inner().lr(group); }
  double base_lr(std::size_t group = 0) const { return inner().base_lr(group); }
  void set_lr(double lr) { inner().set_lr(lr); }
  void set_lr(std::size_t group, double lr) { inner().set_lr(group, lr); }
  double lr_factor() const { return inner().lr_factor(); }
  void set_lr_factor(double factor) { inner().set_lr_factor(factor); }

  /// This rank's slices of the state. Loading throws `ArgumentError` unless this rank has the same
  /// slices; a `Checkpointer` loads them anywhere.
  NamedTensors state_dict() const;
  void load_state_dict(const NamedTensors& state);

 private:
  friend struct detail::data_parallel::DataParallelAccess;
  friend class DistributedDataParallel;

  static std::shared_ptr<detail::data_parallel::Shard> make_shard(
      const DistributedDataParallel& ddp);

  /// Returns this rank's slices of them.
  std::vector<Tensor> add_parameters(const std::vector<Tensor>& parameters);
  void install(std::unique_ptr<optim::Optimizer> optimizer);
  void broadcast_rates(int root);
  optim::Optimizer& inner() const;

  std::shared_ptr<detail::data_parallel::Shard> shard_;
};

}  // namespace cohort
