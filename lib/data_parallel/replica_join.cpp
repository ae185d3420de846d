// What a replica does for the other ranks, and how it catches up with them afterwards.

#include <unordered_set>

#include <cohort/comm/comm.hpp>
#include <cohort/data_parallel/sync_params.hpp>
#include <cohort/optim/optimizer.hpp>

#include "core/error/report.hpp"
#include "data_parallel/replica.hpp"
#include "tensor/access.hpp"

namespace cohort::detail {

using Kind = Action::Kind;

std::shared_ptr<Replica> Replica::subject_of(const Decision& decision) {
  if (decision.action.model == serial_) return shared_from_this();
  for (const auto& peer : peers()) {
    if (peer->serial_ == decision.action.model) return peer;
  }
  fail<StateError>(
      "DistributedDataParallel: other ranks still train a model whose DistributedDataParallel "
      "this rank has destroyed; keep it until join() has returned");
}

void Replica::note(const Decision& decision) {
  if (!decision.any_joined) return;
  for (const auto& peer : peers()) peer->last_active_ = decision.first_active;
  subject_of(decision)->has_lagged_ = true;
}

/// Only the norms are served by ranks that have not joined.
void Replica::serve(const Decision& decision) {
  switch (decision.action.kind) {
    case Kind::norm_forward:
    case Kind::norm_backward: return norms_.serve(group(), decision.action);
    case Kind::grow: return grow(decision, false);
    case Kind::local_step:
      if (decision.drifted) watch_.compare(group(), {}, decision.first_active, false);
      return;
    case Kind::gather: return gather(decision);
    case Kind::pass:
      adopt_gradients();
      // What the others have since discarded, this rank would have too, had its loop gone on.
      if (std::exchange(discards_, 0) < decision.action.discards || !reducer_->window().is_open())
        discard_gradients();
      synchronizes_ = true;
      reducer_->begin_idle(decision.action.counted);
      return finish_pass(decision, nullptr);
    default:
      if (!serve_shard)
        fail<StateError>("join: other ranks step a ShardedOptimizer, but this one has none");
      return serve_shard(decision);
  }
}

std::optional<int> Replica::join() {
  const std::vector<std::shared_ptr<Replica>> all = peers();
  for (const auto& peer : all) peer->read_foreign();
  std::exception_ptr error;
  try {
    // A joined rank adds no passes of its own, so the steps that it has skipped end here.
    for (const auto& peer : all) peer->report_skipped_steps(/*begins_pass=*/false);
    for (const auto& peer : all) peer->forwards_->reset();
    await_turn({Kind::join});
    // The other models keep their `last_active_`, for optimizers that a later join() may list.
    for (const auto& peer : all) {
      if (peer->last_active_ && (peer->has_lagged_ || peer.get() == this))
        peer->catch_up(*peer->last_active_);
    }
  } catch (...) {
    error = std::current_exception();
  }
  for (const auto& peer : all) peer->write_foreign();
  if (error) std::rethrow_exception(error);
  return std::exchange(last_active_, std::nullopt);
}

void Replica::catch_up(int root) {
  has_lagged_ = false;
  sync_params(group(), model_, root, {.sync_buffers = options_.sync_buffers});
  const std::vector<Tensor> parameters = model_.parameters();
  std::vector<std::uint8_t> trainable(parameters.size());
  std::ranges::transform(parameters, trainable.begin(), &Tensor::requires_grad);
  broadcast(group(), trainable, root);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].requires_grad() != (trainable[i] != 0))
      parameters[i].set_requires_grad(trainable[i] != 0);
  }
  follow_gradients(root);
  watch_.mark_all();
  // Only some ranks may have passes left, so clearing those says nothing about the others'.
  discards_ = 0;
  has_accumulated_ = false;
}

void Replica::follow_state(optim::Optimizer& optimizer, int root) const {
  std::unordered_set<const TensorData*> replicated;
  for (const auto& peer : peers()) {
    for (const Tensor& parameter : peer->model_.parameters())
      replicated.insert(&TensorAccess::data(parameter));
  }
  const auto is_own = [&](const NamedTensor& entry) {
    constexpr std::string_view prefix = "state.";  // The parameter's index follows.
    if (!entry.name.starts_with(prefix)) return false;
    const Tensor& parameter = optimizer.parameters()[std::stoul(entry.name.substr(prefix.size()))];
    return !replicated.contains(&TensorAccess::data(parameter));
  };
  const NamedTensors before = optimizer.state_dict();
  NamedTensors state = before;
  std::erase_if(state, is_own);
  broadcast_object(group(), state, root);
  if (group().rank() == root) return;
  std::ranges::copy_if(before, std::back_inserter(state), is_own);
  optimizer.load_state_dict(state);
}

void Replica::follow_gradients(int root) {
  adopt_gradients();
  const bool accumulates = reducer_->window().is_open();
  bool whole = reducer_->spread() == Spread::whole;
  std::vector<std::uint8_t> held(dense_.size());
  for (std::size_t i = 0; i < held.size(); ++i)
    held[i] = !accumulates && reducer_->slot_at(i, "join").held ? 1 : 0;
  broadcast_coalesced(group(), {held, whole}, root);

  const bool follows = group().rank() != root && !accumulates;
  if (follows && whole && reducer_->spread() != Spread::whole) reducer_->clear();
  std::vector<Tensor> targets;
  std::vector<View> views;
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (held[i] == 0 && follows) set_gradient(dense_[i], {});
    if (held[i] == 0 || !whole) continue;
    const Tensor& values = reducer_->slot_at(i, "join").values;
    views.push_back(targets.emplace_back(accumulates ? values.clone() : values).mutable_view());
    if (follows) set_gradient(dense_[i], {values});
  }
  broadcast_coalesced(group(), views, root);
  targets.clear();

  for (const SparseReducer& sparse : sparse_) {
    const Gradient own = accumulates ? Gradient{} : gradient_of(sparse.parameter());
    NamedTensors parts;
    if (group().rank() == root && own.defined()) parts.push_back({"values", own.values});
    if (group().rank() == root && own.is_sparse()) parts.push_back({"rows", own.rows});
    broadcast_object(group(), parts, root);
    for (NamedTensor& part : parts) part.tensor = part.tensor.to(sparse.parameter().device());
    parts.resize(2);
    if (follows) set_gradient(sparse.parameter(), {parts[0].tensor, parts[1].tensor});
  }
  adopt_gradients();
}

}  // namespace cohort::detail
