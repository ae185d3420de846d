#include "data_parallel/ddp/make_replica.hpp"

#include <atomic>

#include <cohort/comm/broadcast.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "data_parallel/checks/divergence_check.hpp"
#include "data_parallel/checks/skip_check.hpp"
#include "data_parallel/ddp/batch_norm_sync.hpp"
#include "data_parallel/ddp/join.hpp"
#include "data_parallel/ddp/new_parameters.hpp"
#include "data_parallel/ddp/unbucketed_gradients.hpp"

namespace cohort::detail::data_parallel {
namespace {

/// Ends each synchronised pass by giving all ranks the buffers of the lowest rank that has not
/// joined.
class BufferSync final : public ReplicaParticipant {
 public:
  using ReplicaParticipant::ReplicaParticipant;

  void after_reduction(const ReplicaPass& pass, const Decision& decision) override {
    if (!pass.synchronizes) return;
    // Not counted as a write: a constant buffer may be saved in a graph that is still to be used.
    std::vector<View> views;
    for (const Tensor& buffer : replica().model().buffers()) {
      const ConstView view = buffer.view();
      views.emplace_back(const_cast<void*>(view.data()), view, view.device(), view.stream());
    }
    broadcast_coalesced(replica().group(), views, decision.first_active());
    replica().model().commit_buffers();
  }
};

/// GPUs need one order of collectives, but ranks may reach other models' buckets, or batch norms,
/// at different points of their passes. So with several models or a `SyncBatchNorm`, buckets start
/// only right after an announcement: at a batch norm's backward, and at the end of the pass.
class GpuOrder final : public ReplicaParticipant {
 public:
  explicit GpuOrder(Replica& replica) : ReplicaParticipant(replica) { ++instances; }
  ~GpuOrder() override { --instances; }

  void begin_pass(const ReplicaPass& /*pass*/) override {
    if (instances > 1 || replica().find<BatchNormSync>() != nullptr)
      replica().reducer().hold_back();
  }

  void before_request(const ReplicaOperation& operation, Announcement& own) override {
    if (operation.kind == ReplicaOperation::Kind::norm_backward)
      own.full_buckets = Minimum(static_cast<std::int64_t>(replica().reducer().full_buckets()));
  }

  void note_decision(const Decision& decision) override {
    const Announcement& all = decision.all;
    if (decision.any_joined() || all.operation.differ() || all.model.differ()) return;
    if (all.full_buckets.value_or(0) > 0) replica().reducer().release(all.full_buckets.value());
  }

 private:
  static inline std::atomic<int> instances = 0;
};

void compare_models(const Group& group, const ModelAdapter& model,
                    const DataParallelOptions& options, std::size_t batch_norms) {
  std::string description = fmt::format(
      "sync_buffers {}, check_drift {}, equal_rank_weights {}, {} SyncBatchNorm layers",
      options.sync_buffers, options.check_drift, options.equal_rank_weights, batch_norms);
  for (const ParameterAdapter* parameter : model.parameters()) {
    const char* kind = parameter->has_sparse_gradients() ? "sparse " : "";
    description +=
        fmt::format("\n{}parameter '{}' {}{}", parameter->is_trainable() ? kind : "frozen ",
                    parameter->name(), to_string(parameter->values().layout()),
                    parameter->values().device() == Device::cpu ? "" : " on a GPU");
  }
  comm::check_together(channel_of(group), "DistributedDataParallel", description, [&] {
    if (batch_norms >> ReplicaOperation::layer_bits == 0) return;
    fail(
        "DistributedDataParallel: the model has {} SyncBatchNorm layers, but must have fewer than "
        "2^{}",
        batch_norms, ReplicaOperation::layer_bits);
  });
}

}  // namespace

std::shared_ptr<Replica> make_replica(const Group& group, std::unique_ptr<ModelAdapter> model,
                                      const DataParallelOptions& options,
                                      const std::vector<nn::Module>& batch_norms) {
  compare_models(group, *model, options, batch_norms.size());
  broadcast_model(group, *model, 0, {});
  std::shared_ptr<Replica> replica = Replica::make(group, std::move(model), options);
  replica->emplace<NewParameters>();
  replica->emplace<UnbucketedGradients>();
  replica->emplace<RepeatedGradients>();
  replica->emplace<SkipCheck>();
  replica->emplace<BatchCheck>();
  if (options.check_drift) replica->emplace<ReplicaDivergenceCheck>();
  if (options.sync_buffers) replica->emplace<BufferSync>();
  if (!batch_norms.empty()) replica->emplace<BatchNormSync>(batch_norms);
  if (replica->device() != Device::cpu) replica->emplace<GpuOrder>();
  replica->emplace<Join>();
  replica->add_parameters(replica->find<NewParameters>()->list(), Replica::Buckets::rebuild);
  if (!batch_norms.empty()) replica->find<BatchNormSync>()->link_layers();
  replica->coordinator().update_time_waiting();
  return replica;
}

}  // namespace cohort::detail::data_parallel
