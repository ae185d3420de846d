#include "data_parallel/sharding/shard.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/broadcast.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "core/trace/trace.hpp"
#include "data_parallel/checks/divergence_check.hpp"
#include "data_parallel/ddp/join.hpp"
#include "data_parallel/ddp/new_parameters.hpp"
#include "gpu/copy.hpp"
#include "optim/access.hpp"
#include "optim/clip.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::data_parallel {
namespace {

using Kind = ReplicaOperation::Kind;

void require_movable(const ParameterAdapter& parameter) {
  const Tensor& values = parameter.values();
  const Storage& storage = *values.storage();
  if (storage.is_borrowed() || !values.is_contiguous() ||
      storage.block().size != values.layout().nbytes()) {
    fail(
        "ShardedOptimizer: parameter '{}' is borrowed or a view of another tensor, so it cannot "
        "move; register a clone() of it",
        parameter.name());
  }
}

/// Where each rank's copy of a shared block lies in this process.
std::vector<std::byte*> locate_all(const Group& group, const Block& block) {
  const std::uint64_t own = comm::find_shared({block.data.get(), block.size}).offset;
  std::vector<std::byte*> bases;
  for (const std::uint64_t offset :
       comm::exchange_values(channel_of(group), "ShardedOptimizer", own))
    bases.push_back(block.data.get() - own + offset);
  return bases;
}

}  // namespace

Shard::Shard(std::shared_ptr<Replica> replica)
    : ReplicaParticipant(*replica), owner_(std::move(replica)) {
  owner_->model().update();
  owner_->refresh();
  owner_->find<NewParameters>()->add_all();
  comm::check_together(channel_of(owner_->group()), "ShardedOptimizer", "", [&] {
    if (owner_->find<Shard>() != nullptr)
      fail<StateError>("ShardedOptimizer: the model has one already; use add_group");
    for (const ParameterAdapter* parameter : owner_->bucketed()) {
      if (!parameter->needs_master_copy()) {
        require_movable(*parameter);
      } else if (reducer().window().is_open()) {
        fail<StateError>(
            "ShardedOptimizer: parameter '{}' needs new buckets, but gradients are accumulating in "
            "the old ones; make the optimizer before the first pass under no_sync()",
            parameter->name());
      }
    }
  });
  make_master_copies();
  move_parameters();
  reducer().set_goal(all_gradients_.empty() ? GradientPlacement::sharded
                                            : GradientPlacement::unreduced);
  owner_->attach(*this);
}

Shard::~Shard() {
  replica().detach(*this);
  for (ParameterAdapter* parameter : adapters_) parameter->set_sharded(false);
  reducer().set_goal(GradientPlacement::replicated);
  if (reducer().placement() != GradientPlacement::replicated) replica().drop_gradients();
}

void Shard::make_master_copies() {
  const bool changes_buckets =
      std::ranges::any_of(replica().bucketed(), &ParameterAdapter::needs_master_copy);
  for (ParameterAdapter* parameter : replica().parameters()) {
    if (parameter->needs_master_copy()) parameter->make_master_copy();
  }
  if (changes_buckets) {
    std::vector<std::size_t> order = reducer().seen_order();
    replica().add_parameters({}, Replica::Buckets::rebuild);
    reducer().resume_order(std::move(order));
  }
  replica().refresh();
}

void Shard::move_parameters() {
  const Group& group = replica().group();
  const BucketPlan& plan = reducer().plan();
  parameter_block_ = allocate_buckets(group, plan.bytes, reducer().device());
  gradient_block_ = std::make_shared<Storage>(reducer().memory());
  for (ParameterAdapter* parameter : replica().bucketed()) {
    const Tensor& values = parameter->values();
    values.storage()->relocate(
        parameter_block_.slice(plan.offset_of[*parameter->slot()], values.layout().nbytes()));
    parameter->commit_values();
  }
  const auto is_shared = [](const Block& block) {
    return comm::find_shared({block.data.get(), block.size}).segment != 0;
  };
  if (std::ssize(channel_of(group).topology().sharing) == group.size() &&
      is_shared(parameter_block_) && is_shared(reducer().memory())) {
    all_gradients_ = locate_all(group, reducer().memory());
    all_parameters_ = locate_all(group, parameter_block_);
  }
}

std::vector<Tensor> Shard::add_parameters(const std::vector<Tensor>& parameters) {
  replica().model().update();
  std::unordered_map<const TensorData*, ParameterAdapter*> available;
  for (ParameterAdapter* each : replica().model().parameters())
    available.emplace(&tensor::TensorAccess::data(each->values()), each);
  for (const Tensor& parameter : parameters_)
    available.erase(&tensor::TensorAccess::data(parameter));
  std::vector<ParameterAdapter*> added;
  for (const Tensor& parameter : parameters) {
    const auto entry = available.extract(&tensor::TensorAccess::data(parameter));
    if (entry.empty()) {
      fail("ShardedOptimizer: a parameter {} is not the model's, or is listed twice",
           to_string(parameter.layout()));
    }
    added.push_back(entry.mapped());
    added.back()->refresh();
  }

  // An empty slice, because a group must not be empty although a rank's part of it may be.
  const std::size_t first = slices_.size();
  slices_.push_back({{}, 0, Tensor::empty({0}, DType::float32, reducer().device())});
  const Group& group = replica().group();
  const BucketPlan& plan = reducer().plan();
  const auto storage = std::make_shared<Storage>(parameter_block_);
  std::byte* const base = parameter_block_.data.get();
  for (ParameterAdapter* adapter : added) {
    const std::size_t number = parameters_.size();
    const Tensor& parameter = parameters_.emplace_back(adapter->values());
    adapters_.push_back(adapter);
    groups_.push_back(optimizer_ ? optimizer_->group_count() : 0);
    adapter->set_sharded(true);
    if (!adapter->slot()) {  // Outside the buckets, and so updated on every rank.
      slices_.push_back({{}, 0, parameter, number});
      continue;
    }
    const std::size_t slot = *adapter->slot();
    const BucketPlan::Bucket& bucket = plan.buckets[plan.bucket_of[slot]];
    const comm::Bytes own =
        comm::slices_of({base + bucket.offset, bucket.bytes}, group.size())[group.rank()];
    const auto own_start = static_cast<std::size_t>(own.data() - base);
    const std::size_t begin = std::max(own_start, plan.offset_of[slot]);
    const std::size_t end =
        std::min(own_start + own.size(), plan.offset_of[slot] + parameter.layout().nbytes());
    if (begin >= end) continue;
    const Layout layout(parameter.dtype(), {(end - begin) / size_of(parameter.dtype())});
    const std::size_t skipped = (begin - plan.offset_of[slot]) / size_of(parameter.dtype());
    slices_.push_back({slot, begin, Tensor(storage, layout, static_cast<std::int64_t>(begin)),
                       number, static_cast<std::int64_t>(skipped)});
  }
  std::vector<Tensor> values;
  // Detached, since a step on the parameter itself would be checked as a local optimizer's.
  for (std::size_t i = first; i < slices_.size(); ++i) values.push_back(slices_[i].values.detach());
  return values;
}

bool Shard::serve(const Decision& decision) {
  switch (decision.operation.kind) {
    case Kind::gather: run_gather(decision); return true;
    case Kind::step: run_step(decision); return true;
    case Kind::clip: run_clip(decision, 0, {}); return true;
    default: return false;
  }
}

/// The request carries a hash, so that ranks that have cleared different gradients, or pass
/// different arguments, get a `MismatchError`.
Decision Shard::request(Kind kind, std::uint64_t arguments) {
  replica().refresh();
  for (ParameterAdapter* parameter : adapters_) {
    if (!parameter->index()) parameter->refresh();
  }
  replica().require_reduced();
  Hash hash;
  hash.add(arguments, parameters_.size(), reducer().placement());
  for (std::size_t i = 0; i < replica().bucketed().size(); ++i) hash.add(reducer().slot(i).held);
  return replica().request({kind, 0, hash.non_negative()});
}

void Shard::gather_gradients() {
  if (reducer().placement() != GradientPlacement::replicated)
    run_gather(replica().request({Kind::gather}));
}

void Shard::run_gather(const Decision& decision) {
  if (decision.any_joined()) {
    comm::check_together(channel_of(replica().group()), "DistributedDataParallel",
                         reducer().placement() == GradientPlacement::replicated
                             ? "has cleared its shard of the gradient"
                             : "gathers the sharded gradient");
  }
  reducer().complete_to(GradientPlacement::replicated);
  replica().publish_gradients();
}

std::vector<double> Shard::rates() const {
  std::vector<double> rates{optimizer_->lr_factor()};
  for (std::size_t group = 0; group < optimizer_->group_count(); ++group)
    rates.push_back(optimizer_->base_lr(group));
  return rates;
}

void Shard::broadcast_rates(int root) {
  std::vector<double> shared = rates();
  broadcast(replica().group(), shared, root);
  optimizer_->set_lr_factor(shared.front());
  for (std::size_t group = 1; group < shared.size(); ++group)
    optimizer_->set_lr(group - 1, shared[group]);
}

void Shard::update_joined_ranks(const Decision& decision) {
  if (!decision.any_joined()) return;
  broadcast_rates(decision.first_active());
  // The others have ended their step without what this rank had accumulated.
  if (reducer().window().is_open()) replica().drop_gradients();
  broadcast_gradients(replica(), decision.first_active());
}

std::uint64_t Shard::parameter_writes() const {
  std::uint64_t writes = 0;
  for (const ParameterAdapter* parameter : replica().bucketed())
    writes += parameter->values().storage()->version();
  return writes;
}

/// A joined rank's slices go to all ranks after the step, and would undo edits such as a clamp
/// between steps. So it gets the edited parameters first.
void Shard::broadcast_edited_parameters(int root) {
  bool edited = parameter_writes() != writes_when_equal_;
  broadcast(replica().group(), edited, root);
  if (edited) broadcast(replica().group(), gpu::bytes_of(parameter_block_), root);
}

std::vector<Gradient> Shard::slice_gradients() const {
  std::vector<Gradient> all(slices_.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Slice& slice = slices_[i];
    if (!slice.slot) {
      if (slice.parameter) all[i] = adapters_[*slice.parameter]->gradient();
    } else if (reducer().placement() != GradientPlacement::unreduced &&
               reducer().slot(*slice.slot).held) {
      all[i].values =
          Tensor(gradient_block_, slice.values.layout(), static_cast<std::int64_t>(slice.offset));
    }
  }
  return all;
}

void Shard::step() {
  Hash hash;
  for (const double rate : rates()) hash.add(std::bit_cast<std::uint64_t>(rate));
  for (std::size_t group = 0; group < optimizer_->group_count(); ++group)
    hash.add(optimizer_->hash_options(group));
  run_step(request(Kind::step, hash.value()));
}

void Shard::run_step(const Decision& decision) {
  const trace::Span span(trace::SpanKind::training, "sharded step");
  update_joined_ranks(decision);
  if (decision.any_joined()) broadcast_edited_parameters(decision.first_active());
  for (const ParameterAdapter* parameter : adapters_) {
    if (parameter->gradient().defined()) parameter->values().storage()->bump_version();
  }
  optimizer_->step(slice_gradients());
  if (auto* const check = replica().find<ReplicaDivergenceCheck>()) check->mark_writes_checked();
  if (decision.any_joined()) writes_when_equal_ = parameter_writes();
  if (reducer().placement() == GradientPlacement::unreduced) {
    step_in_shared_memory();
  } else {
    gather_slices(replica().group(), reducer().plan(), parameter_block_);
  }
  for (ParameterAdapter* parameter : adapters_) parameter->commit_values();
}

/// Reduces and updates one cache-sized part at a time, straight from and to all ranks' memory.
void Shard::step_in_shared_memory() {
  assert(std::ssize(all_gradients_) == replica().group().size());
  constexpr std::size_t part_bytes = 32 << 10;
  const Group& group = replica().group();
  const auto all = comm::exchange_values(channel_of(group), "ShardedOptimizer::step",
                                         reducer().window().weight());
  std::uint64_t total = 0;
  for (const Weight& weight : all) total += weight.packed();
  std::vector<double> weights(all.size());
  std::ranges::transform(all, weights.begin(),
                         [&](const Weight& weight) { return weight.share_of(total); });

  const Block scratch = host_pool().allocate(part_bytes);
  std::byte* const mean = scratch.data.get();
  std::vector<const std::byte*> sources(all.size());
  const Slice* slice = nullptr;
  const optim::OptimizerAccess::PartGradient reduce_part = [&](std::int64_t first,
                                                               std::int64_t count) {
    const Layout layout(slice->values.dtype(), {count});
    const std::size_t offset = slice->offset + first * size_of(layout.dtype());
    for (std::size_t rank = 0; rank < sources.size(); ++rank)
      sources[rank] = all_gradients_[rank] + offset;
    comm::reduce({layout.dtype(), ReduceOp::sum}, sources, {&mean, 1}, layout.nbytes(), weights);
    return ConstView(mean, layout);
  };
  const std::function<void(const ConstView&)> copy_to_others = [&](const ConstView& part) {
    const auto offset = static_cast<const std::byte*>(part.data()) - parameter_block_.data.get();
    for (int rank = 0; rank < group.size(); ++rank) {
      if (rank != group.rank())
        std::memcpy(all_parameters_[rank] + offset, part.data(), part.nbytes());
    }
  };
  // The update may be the user's, so it runs before the check, whose callback holds the group's
  // lock.
  std::exception_ptr error;
  try {
    for (std::size_t i = 0; i < slices_.size(); ++i) {
      slice = &slices_[i];
      if (!slice->slot || !reducer().slot(*slice->slot).held) continue;
      const auto part = static_cast<std::int64_t>(part_bytes / size_of(slice->values.dtype()));
      optim::OptimizerAccess::step_in_parts(*optimizer_, i, part, reduce_part, copy_to_others);
    }
  } catch (...) {
    error = std::current_exception();
  }
  // This is also a barrier: no rank touches its gradients or parameters while another still uses
  // them.
  comm::check_together(channel_of(group), "ShardedOptimizer::step", "", [&] {
    if (error) std::rethrow_exception(error);
  });
}

optim::Norm Shard::clip(double max_norm, const optim::ClipOptions& options) {
  optim::clip_grad_norm(std::vector<Gradient>(), max_norm, options);  // Checks the arguments.
  const auto bits = [](double value) { return std::bit_cast<std::uint64_t>(value); };
  const Decision decision = request(Kind::clip, hash_of(bits(max_norm), bits(options.norm_type)));
  optim::Norm norm = run_clip(decision, max_norm, options);
  if (options.error_if_nonfinite) optim::require_finite_norm(norm);
  return norm;
}

optim::Norm Shard::run_clip(const Decision& decision, double max_norm, optim::ClipOptions options) {
  const Group& group = replica().group();
  update_joined_ranks(decision);
  if (decision.any_joined()) {
    broadcast_coalesced(group, {max_norm, options.norm_type, options.error_if_nonfinite},
                        decision.first_active());
  }
  reducer().complete_to(GradientPlacement::sharded);
  const std::vector<Gradient> held = slice_gradients();
  std::vector<Gradient> counted = held;
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (!slices_[i].slot && group.rank() != 0) counted[i] = {};  // Every rank has these whole.
  }
  const NoGrad no_grad;
  const double p = options.norm_type;
  Tensor total = pow(optim::grad_norm(counted, {.norm_type = p}).tensor().to(reducer().device()),
                     std::isinf(p) ? 1 : p);
  all_reduce(group, total, std::isinf(p) ? ReduceOp::max : ReduceOp::sum);
  if (!std::isinf(p)) total = pow(total, 1 / p);
  optim::Norm norm(total);
  if (options.error_if_nonfinite && !std::isfinite(static_cast<double>(norm))) return norm;
  // To learn that nothing needs clipping, the host would have to wait for a GPU.
  if (total.device() == Device::cpu && max_norm / (norm + 1e-6) >= 1) return norm;
  optim::clip_to(held, total, max_norm);
  reducer().mark_sharded();
  replica().publish_gradients();
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (!slices_[i].slot && held[i].defined())
      adapters_[*slices_[i].parameter]->set_gradient(held[i]);
  }
  return norm;
}

}  // namespace cohort::detail::data_parallel
