#include "data_parallel/shard.hpp"

#include <bit>
#include <cmath>
#include <unordered_map>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/comm.hpp>

#include "comm/engine/collective_check.hpp"
#include "comm/transport/shm/shared_arrays.hpp"
#include "core/error/report.hpp"
#include "core/trace/trace.hpp"
#include "gpu/copy.hpp"
#include "optim/access.hpp"
#include "optim/clip.hpp"
#include "tensor/access.hpp"

namespace cohort::detail {
namespace {

using Kind = Action::Kind;

/// The place of each tensor in its list.
std::unordered_map<const TensorData*, std::size_t> places_in(const std::vector<Tensor>& tensors) {
  std::unordered_map<const TensorData*, std::size_t> places;
  for (std::size_t i = 0; i < tensors.size(); ++i)
    places.emplace(&TensorAccess::data(tensors[i]), i);
  return places;
}

void require_movable(const Tensor& parameter, const std::string& name) {
  const Storage& storage = *parameter.storage();
  if (storage.is_borrowed() || !parameter.is_contiguous() ||
      storage.block().size != parameter.layout().nbytes()) {
    fail(
        "ShardedOptimizer: parameter '{}' is borrowed or a view of another tensor, so it cannot "
        "move; "
        "register a clone() of it",
        name);
  }
}

/// Where each rank's copy of a shared block lies in this process.
std::vector<std::byte*> locate_all(const Group& group, const Block& block) {
  const std::uint64_t own = find_shared({block.data.get(), block.size}).offset;
  std::vector<std::byte*> bases;
  for (const std::uint64_t offset : exchange_values(group.channel(), "ShardedOptimizer", own)) {
    bases.push_back(block.data.get() - own + offset);
  }
  return bases;
}

}  // namespace

Shard::Shard(std::shared_ptr<Replica> replica)
    : replica_(std::move(replica)), reducer_(replica_->reducer()) {
  const Group& group = replica_->group();
  const std::vector<Tensor>& dense = replica_->dense();
  check_together(group.channel(), "ShardedOptimizer", "", [&] {
    if (replica_->serve_shard)
      fail<StateError>("ShardedOptimizer: the model has one already; use add_group");
    for (std::size_t i = 0; i < dense.size(); ++i)
      require_movable(dense[i], reducer_.infos()[i].name);
  });
  const BucketPlan& plan = reducer_.plan();
  parameters_ = allocate_buckets(group, plan.bytes, reducer_.device());
  gradients_ = std::make_shared<Storage>(reducer_.memory());
  for (std::size_t i = 0; i < dense.size(); ++i) {
    dense[i].storage()->relocate(parameters_.slice(plan.offset_of[i], dense[i].layout().nbytes()));
  }

  const auto visible = [](const Block& block) {
    return find_shared({block.data.get(), block.size}).segment != 0;
  };
  if (std::ssize(group.channel().topology().sharing) == group.size() && visible(parameters_) &&
      visible(reducer_.memory())) {
    all_gradients_ = locate_all(group, reducer_.memory());
    all_parameters_ = locate_all(group, parameters_);
  }
  reducer_.aim_for(all_gradients_.empty() ? Spread::scattered : Spread::deferred);
  replica_->serve_shard = [this](const Decision& decision) {
    if (decision.action.kind == Kind::step) return run_step(decision);
    run_clip(decision, 0, {});
  };
}

Shard::~Shard() {
  replica_->serve_shard = nullptr;
  reducer_.aim_for(Spread::whole);
  if (reducer_.spread() == Spread::whole) return;
  replica_->drop_gradients();
  replica_->write_foreign();
}

std::vector<Tensor> Shard::claim(const std::vector<Tensor>& parameters) {
  auto unclaimed = places_in(replica_->model().parameters());
  for (const Tensor& parameter : claimed_) unclaimed.erase(&TensorAccess::data(parameter));
  for (const Tensor& parameter : parameters) {
    if (unclaimed.erase(&TensorAccess::data(parameter)) == 0) {
      fail("ShardedOptimizer: a parameter {} is not the model's, or is listed twice",
           to_string(parameter.layout()));
    }
  }
  claimed_.insert(claimed_.end(), parameters.begin(), parameters.end());
  groups_.resize(claimed_.size(), optimizer ? optimizer->group_count() : 0);

  // An empty piece, because a group must not be empty although a rank's slices may be.
  const std::size_t first = pieces_.size();
  pieces_.push_back({{}, 0, Tensor::empty({0}, DType::float32, reducer_.device())});
  const BucketPlan& plan = reducer_.plan();
  const auto storage = std::make_shared<Storage>(parameters_);
  std::byte* const base = parameters_.data.get();
  const auto in_buckets = places_in(replica_->dense());
  for (std::size_t number = claimed_.size() - parameters.size(); number < claimed_.size();
       ++number) {
    const Tensor& parameter = claimed_[number];
    const auto found = in_buckets.find(&TensorAccess::data(parameter));
    if (found == in_buckets.end()) {  // Outside the buckets, and so updated everywhere.
      pieces_.push_back({{}, 0, parameter, number});
      continue;
    }
    const std::size_t index = found->second;
    const BucketPlan::Bucket& bucket = plan.buckets[plan.bucket_of[index]];
    const Group& group = replica_->group();
    const Bytes slice = slices_of({base + bucket.offset, bucket.bytes}, group.size())[group.rank()];
    const auto slice_start = static_cast<std::size_t>(slice.data() - base);
    const std::size_t begin = std::max(slice_start, plan.offset_of[index]);
    const std::size_t end =
        std::min(slice_start + slice.size(), plan.offset_of[index] + parameter.layout().nbytes());
    if (begin >= end) continue;
    const Layout layout(parameter.dtype(), {(end - begin) / size_of(parameter.dtype())});
    const std::size_t skipped = (begin - plan.offset_of[index]) / size_of(parameter.dtype());
    pieces_.push_back({index, begin, Tensor(storage, layout, static_cast<std::int64_t>(begin)),
                       number, static_cast<std::int64_t>(skipped)});
  }
  std::vector<Tensor> values;
  // Detached, since a step on the parameter itself would announce itself as a local optimizer's.
  for (std::size_t i = first; i < pieces_.size(); ++i) values.push_back(pieces_[i].values.detach());
  return values;
}

std::vector<double> Shard::rates() const {
  std::vector<double> rates{optimizer->lr_factor()};
  for (std::size_t group = 0; group < optimizer->group_count(); ++group)
    rates.push_back(optimizer->base_lr(group));
  return rates;
}

void Shard::share_rates(int root) {
  std::vector<double> shared = rates();
  broadcast(replica_->group(), shared, root);
  optimizer->set_lr_factor(shared.front());
  for (std::size_t group = 1; group < shared.size(); ++group)
    optimizer->set_lr(group - 1, shared[group]);
}

/// Ranks that have cleared different gradients, or pass different arguments, do not get a turn.
Decision Shard::await_turn(Kind kind, std::uint64_t arguments) {
  replica_->adopt_gradients();
  replica_->require_reduced();
  Hash hash;
  hash.add(arguments, claimed_.size(), reducer_.spread());
  for (std::size_t i = 0; i < replica_->dense().size(); ++i)
    hash.add(reducer_.slot_at(i, "step").held);
  return replica_->await_turn({kind, 0, static_cast<std::int64_t>(hash.value() >> 1)});
}

void Shard::follow_first_active(const Decision& decision) {
  if (!decision.any_joined) return;
  share_rates(decision.first_active);
  // The others have closed their step without what this rank had accumulated.
  if (reducer_.window().is_open()) replica_->drop_gradients();
  replica_->follow_gradients(decision.first_active);
}

std::uint64_t Shard::parameter_writes() const {
  std::uint64_t writes = 0;
  for (const Tensor& parameter : replica_->dense()) writes += parameter.storage()->version();
  return writes;
}

/// A joined rank hands out its slices, which would undo edits such as a clamp between steps.
void Shard::follow_parameters(int root) {
  bool edited = parameter_writes() != writes_when_equal_;
  broadcast(replica_->group(), edited, root);
  if (!edited) return;
  broadcast(replica_->group(), gpu::bytes_of(parameters_), root);
}

std::vector<Gradient> Shard::gradients() const {
  std::vector<Gradient> all(pieces_.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Piece& piece = pieces_[i];
    if (!piece.gradient) {
      all[i] = gradient_of(piece.values);
    } else if (reducer_.spread() != Spread::deferred &&
               reducer_.slot_at(*piece.gradient, "step").held) {
      all[i].values =
          Tensor(gradients_, piece.values.layout(), static_cast<std::int64_t>(piece.offset));
    }
  }
  return all;
}

void Shard::step() {
  Hash hash;
  for (const double rate : rates()) hash.add(std::bit_cast<std::uint64_t>(rate));
  for (std::size_t group = 0; group < optimizer->group_count(); ++group)
    hash.add(optimizer->hash_options(group));
  run_step(await_turn(Kind::step, hash.value()));
}

void Shard::run_step(const Decision& decision) {
  const trace::Span span(trace::Kind::training, "sharded step");
  follow_first_active(decision);
  if (decision.any_joined) follow_parameters(decision.first_active);
  for (const Tensor& parameter : claimed_) {
    if (gradient_of(parameter).defined()) parameter.storage()->bump_version();
  }
  optimizer->step(gradients());
  replica_->trust_parameters();
  if (decision.any_joined) writes_when_equal_ = parameter_writes();
  if (reducer_.spread() == Spread::deferred) return step_fused();
  gather_slices(replica_->group(), reducer_.plan(), parameters_);
}

/// Reduces, updates and hands out one cache-sized part at a time, straight from and to the other
/// ranks' memory.
void Shard::step_fused() {
  constexpr std::size_t part_bytes = 32 << 10;
  const Group& group = replica_->group();
  const auto all =
      exchange_values(group.channel(), "ShardedOptimizer::step", reducer_.window().weight());
  std::uint64_t total = 0;
  for (const Weight& weight : all) total += weight.tally();
  std::vector<double> weights(all.size());
  std::ranges::transform(all, weights.begin(),
                         [&](const Weight& weight) { return weight.share_of(total); });

  const Block scratch = host_pool().allocate(part_bytes);
  std::byte* const mean = scratch.data.get();
  std::vector<const std::byte*> sources(all.size());
  const Piece* piece = nullptr;
  const OptimizerAccess::PartGradient reduce_part = [&](std::int64_t first, std::int64_t count) {
    const Layout layout(piece->values.dtype(), {count});
    const std::size_t offset = piece->offset + first * size_of(layout.dtype());
    for (std::size_t rank = 0; rank < sources.size(); ++rank)
      sources[rank] = all_gradients_[rank] + offset;
    reduce({layout.dtype(), ReduceOp::sum}, sources, {&mean, 1}, layout.nbytes(), weights);
    return ConstView(mean, layout);
  };
  const std::function<void(const ConstView&)> hand_out = [&](const ConstView& part) {
    const auto offset = static_cast<const std::byte*>(part.data()) - parameters_.data.get();
    for (int rank = 0; rank < group.size(); ++rank) {
      if (rank != group.rank())
        std::memcpy(all_parameters_[rank] + offset, part.data(), part.nbytes());
    }
  };
  // The closing check keeps every rank from its buffers until all are done with them.
  check_together(group.channel(), "ShardedOptimizer::step", "", [&] {
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      piece = &pieces_[i];
      if (!piece->gradient || !reducer_.slot_at(*piece->gradient, "step").held) continue;
      const auto part = static_cast<std::int64_t>(part_bytes / size_of(piece->values.dtype()));
      OptimizerAccess::step_in_parts(*optimizer, i, part, reduce_part, hand_out);
    }
  });
}

optim::Norm Shard::clip(double max_norm, const optim::ClipOptions& options) {
  optim::clip_grad_norm(std::vector<Gradient>(), max_norm, options);  // Checks the arguments.
  const auto bits = [](double value) { return std::bit_cast<std::uint64_t>(value); };
  const Decision decision =
      await_turn(Kind::clip, hash_of(bits(max_norm), bits(options.norm_type)));
  optim::Norm norm = run_clip(decision, max_norm, options);
  if (options.error_if_nonfinite && !std::isfinite(static_cast<double>(norm))) {
    fail<StateError>(
        "clip_grad_norm: the norm of the gradients is {}; skip this step or lower the learning "
        "rate",
        static_cast<double>(norm));
  }
  return norm;
}

optim::Norm Shard::run_clip(const Decision& decision, double max_norm, optim::ClipOptions options) {
  const Group& group = replica_->group();
  follow_first_active(decision);
  if (decision.any_joined) {
    broadcast_coalesced(group, {max_norm, options.norm_type, options.error_if_nonfinite},
                        decision.first_active);
  }
  reducer_.spread_to(Spread::scattered);
  const std::vector<Gradient> held = gradients();
  std::vector<Gradient> counted = held;
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (!pieces_[i].gradient && group.rank() != 0) counted[i] = {};  // Every rank has these whole.
  }
  const NoGrad no_grad;
  const double p = options.norm_type;
  Tensor total = pow(optim::grad_norm(counted, {.norm_type = p}).tensor().to(reducer_.device()),
                     std::isinf(p) ? 1 : p);
  all_reduce(group, total, std::isinf(p) ? ReduceOp::max : ReduceOp::sum);
  if (!std::isinf(p)) total = pow(total, 1 / p);
  optim::Norm norm(total);
  if (options.error_if_nonfinite && !std::isfinite(static_cast<double>(norm))) return norm;
  // To learn that nothing needs clipping, the host would have to wait for a GPU.
  if (total.device() == Device::cpu && max_norm / (norm + 1e-6) >= 1) return norm;
  clip_to(held, total, max_norm);
  reducer_.keep_own_slices();
  return norm;
}

}  // namespace cohort::detail
