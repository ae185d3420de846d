#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <cohort/optim/clip.hpp>
#include <cohort/optim/optimizer.hpp>

#include "data_parallel/replica/replica.hpp"

namespace cohort::detail::data_parallel {

/// The implementation of a `ShardedOptimizer`, and a participant of its replica while it lives.
///
/// The parameters move to a block with the buckets' layout, so a rank's part of a gradient bucket
/// is also its part of the parameters. A local optimizer updates the slices of the parameters
/// there.
class Shard final : public ReplicaParticipant {
 public:
  /// One of the local optimizer's parameters.
  struct Slice {
    std::optional<std::size_t> slot;  ///< In the reducer; none if the parameter is not sharded.
    std::size_t offset = 0;           ///< In the blocks of gradients and of parameters.
    Tensor values;
    std::optional<std::size_t> parameter{};  ///< Its place in `parameters`; none for a placeholder.
    std::int64_t first = 0;                  ///< The parameter's element at which it starts.
  };

  /// Collective.
  explicit Shard(std::shared_ptr<Replica> replica);
  ~Shard() override;

  using ReplicaParticipant::replica;

  /// Adds a group. Returns this rank's slices of it, to be added to the local optimizer in order.
  std::vector<Tensor> add_parameters(const std::vector<Tensor>& parameters);

  void set_optimizer(std::unique_ptr<optim::Optimizer> local) { optimizer_ = std::move(local); }
  optim::Optimizer& optimizer() const noexcept { return *optimizer_; }

  // All collective.
  void step();
  optim::Norm clip(double max_norm, const optim::ClipOptions& options);
  void gather_gradients();
  void broadcast_rates(int root);

  const std::vector<Slice>& slices() const noexcept { return slices_; }

  /// The whole parameters of all groups.
  const std::vector<Tensor>& parameters() const noexcept { return parameters_; }

  /// The group of `parameters()[parameter]`, of which this rank may have no slice.
  std::size_t group_of(std::size_t parameter) const { return groups_.at(parameter); }

  void before_pass(bool /*synchronizes*/) override { gather_gradients(); }
  bool serve(const Decision& decision) override;
  bool needs_fixed_buckets() const override { return true; }

 private:
  ReducerState& reducer() const noexcept { return replica().reducer(); }
  void make_master_copies();
  void move_parameters();

  Decision request(ReplicaOperation::Kind kind, std::uint64_t arguments);
  void run_gather(const Decision& decision);
  void run_step(const Decision& decision);
  void step_in_shared_memory();
  optim::Norm run_clip(const Decision& decision, double max_norm, optim::ClipOptions options);

  /// Gives joined ranks the rates and the gradients that the others have changed since the pass.
  void update_joined_ranks(const Decision& decision);
  void broadcast_edited_parameters(int root);
  std::uint64_t parameter_writes() const;
  std::vector<double> rates() const;
  std::vector<Gradient> slice_gradients() const;

  std::shared_ptr<Replica> owner_;
  Block parameter_block_;
  std::shared_ptr<Storage> gradient_block_;
  /// Every rank's gradient block and parameter block, if all are in shared memory. Otherwise empty.
  std::vector<std::byte*> all_gradients_;
  std::vector<std::byte*> all_parameters_;
  std::vector<Slice> slices_;
  std::vector<Tensor> parameters_;
  std::vector<ParameterAdapter*> adapters_;  ///< Of `parameters_`.
  std::vector<std::size_t> groups_;          ///< Likewise.
  std::unique_ptr<optim::Optimizer> optimizer_;
  /// `parameter_writes` after the last step in which some rank had joined.
  std::optional<std::uint64_t> writes_when_equal_;
};

}  // namespace cohort::detail::data_parallel
