#pragma once

#include <memory>
#include <vector>

#include <cohort/autograd/gradient.hpp>
#include <cohort/data_parallel/distributed_data_parallel.hpp>

#include "data_parallel/batch_check.hpp"
#include "data_parallel/conductor.hpp"
#include "data_parallel/drift.hpp"
#include "data_parallel/foreign_model.hpp"
#include "data_parallel/forward_log.hpp"
#include "data_parallel/reducer_state.hpp"
#include "data_parallel/repeated_gradients.hpp"
#include "data_parallel/shared_norms.hpp"
#include "data_parallel/sparse_reducer.hpp"

namespace cohort::detail {

/// One rank's copy of a data-parallel model: turns autograd's events into a reducer's calls.
class Replica final : public StepGuard, public std::enable_shared_from_this<Replica> {
 public:
  /// Collective.
  static std::shared_ptr<Replica> make(const Group& group, const nn::Module& model,
                                       const DataParallelOptions& options);

  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() override;

  /// The live replicas of this process.
  static std::vector<std::shared_ptr<Replica>> all();

  /// Begins a reducer pass for the running backward pass, unless it has already.
  void enter_pass();

  /// Notes a forward pass that records a graph. A backward pass that reaches its output then calls
  /// `enter_pass_from`.
  std::shared_ptr<ForwardLog::Forward> begin_forward(ForwardLog::Source source, bool training);
  void note_accumulation() { forwards_->note_accumulation(); }
  void enter_pass_from(ForwardLog::Forward& forward);

  /// Collective. As `DistributedDataParallel::fail`.
  void fail_step(const std::exception_ptr& error);

  void set_sample_count(std::optional<std::int64_t> count);

  /// Waits for `wish`'s turn, meanwhile taking part in what other ranks want: see `Conductor`.
  Decision await_turn(Action wish);

  /// Collective. Throws `MismatchError` unless all ranks are about to make the same updates.
  void check_step(std::span<const PlannedUpdate> updates) override;
  void note_scaling(std::size_t parameter, std::uint64_t how) override {
    watch_.note_scaling(parameter, how);
  }

  /// Notes that a step has given all ranks the same parameters.
  void trust_parameters() { watch_.trust_parameters(); }

  /// Serves the other ranks, for every model on the group, until all have joined. If any had to,
  /// returns the rank that finished last, whose models all now have.
  std::optional<int> join();

  /// Collective if any parameter has become trainable since the last pass.
  void admit_newcomers();

  /// Tells the reducer which gradients the program has cleared or replaced since the last pass.
  void adopt_gradients();

  /// Collective. Completes a sharded reduction.
  void gather_gradients();

  /// Collective. A joined rank holds the last mean, which `root` may have cleared or edited since;
  /// this gives it the root's. What a rank has accumulated but not yet reduced stays its own.
  void follow_gradients(int root);

  /// Collective. Gives `optimizer` the root's rates, and its state for the group's models.
  void follow_state(optim::Optimizer& optimizer, int root) const;

  void drop_gradients();

  /// Throws `StateError` if gradients are only this rank's.
  void require_reduced() const;

  /// See `ForeignModel`. These do nothing without one.
  void read_foreign() const;
  void write_foreign() const;

  /// Calls `body` and then `write_foreign`, whether or not it throws.
  void publishing(const std::function<void()>& body) const;

  const nn::Module& model() const noexcept { return model_; }
  bool checks_drift() const noexcept { return options_.check_drift; }
  const Group& group() const noexcept { return conductor_.group(); }
  ReducerState& reducer() const noexcept { return *reducer_; }
  const CollectiveCounter& collectives() noexcept { return conductor_.collectives(); }
  SharedNorms& norms() noexcept { return norms_; }

  /// The parameters in the reducer, by its indices, and those outside its buckets.
  const std::vector<Tensor>& dense() const noexcept { return dense_; }
  const std::vector<SparseReducer>& sparse() const noexcept { return sparse_; }

  DataParallelStatistics statistics() const;

  std::shared_ptr<ForeignModel> foreign;
  std::optional<std::int64_t> sample_count;
  int no_sync_scopes = 0;
  /// Set while a `ShardedOptimizer` lives: does its part of a step or a clip for a joined rank.
  std::function<void(const Decision&)> serve_shard;

 private:
  class Hook;

  Replica(const Group& group, const nn::Module& model, const DataParallelOptions& options,
          std::int64_t serial);

  /// The live replicas on this one's group, itself included, from the first wrapped to the last.
  std::vector<std::shared_ptr<Replica>> peers() const;
  std::shared_ptr<Replica> subject_of(const Decision& decision);
  void note(const Decision& decision);
  void catch_up(int root);

  /// Fails the passes in which other ranks wait for steps that this one has skipped.
  void report_skipped_steps(bool begins_pass);
  void skip_step(const Action& theirs);
  void refuse_pass(const Action& pass, const std::exception_ptr& error);
  void compare_forwards(const Decision& decision, const Action* own);

  enum class Place : std::uint8_t { in_buckets, outside_buckets };

  NamedTensors newcomers() const;
  void take_in(const NamedTensors& parameters, Place place);
  void grow(const Decision& decision, bool active);
  void gather(const Decision& decision);
  void begin_pass();
  void end_pass_in_order();
  void end_pass(autograd::PassEnd end);
  void conclude_pass(autograd::PassEnd end);
  Action announcement();
  /// `own` is what this rank has announced, and null if it has joined.
  void finish_pass(const Decision& decision, const Action* own);
  void serve(const Decision& decision);
  void reduce_outside_buckets(const Action& pass);
  void sync_buffers(int root) const;
  void publish_gradients() const;
  bool has_gradients() const;
  void discard_gradients();

  nn::Module model_;
  DataParallelOptions options_;
  Conductor conductor_;
  std::int64_t serial_;  ///< The same on all ranks, and higher for a model that is wrapped later.
  Device device_;        ///< Of the buckets: the GPU, if any parameter is there.
  SharedNorms norms_;
  std::vector<Tensor> dense_;
  std::unique_ptr<ReducerState> reducer_;
  std::vector<SparseReducer> sparse_;
  std::vector<std::shared_ptr<autograd::LeafHook>> hooks_;
  RepeatedGradients repeated_;
  DriftWatch watch_;
  BatchCheck batches_;
  std::shared_ptr<ForwardLog> forwards_ = std::make_shared<ForwardLog>(conductor_.collectives());
  std::uint64_t passes_ = 0;
  /// How often since the last reduction the program has cleared what `no_sync` had accumulated.
  std::int64_t discards_ = 0;
  bool has_accumulated_ = false;    ///< Whether clearing the open window would be such a discard.
  std::optional<int> last_active_;  ///< Set once the ranks' models may differ because some joined.
  bool has_lagged_ = false;         ///< Whether this model was trained while some rank had joined.
  bool in_pass_ = false;
  bool synchronizes_ = true;
};

}  // namespace cohort::detail
