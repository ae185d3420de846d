#include "data_parallel/ddp/join.hpp"

#include <algorithm>
#include <unordered_set>

#include <cohort/comm/broadcast.hpp>
#include <cohort/comm/objects.hpp>
#include <cohort/tensor/serial.hpp>

#include "data_parallel/replica/replica.hpp"
#include "optim/saved_state.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::data_parallel {
namespace {

void broadcast_bucketed_gradients(Replica& replica, int root, bool overwrites) {
  ReducerState& reducer = replica.reducer();
  const bool is_replicated = reducer.placement() == GradientPlacement::replicated;
  bool root_is_replicated = is_replicated;
  std::vector<std::uint8_t> held(replica.bucketed().size());
  for (std::size_t i = 0; i < held.size(); ++i)
    held[i] = !reducer.window().is_open() && reducer.slot(i).held ? 1 : 0;
  broadcast_coalesced(replica.group(), {held, root_is_replicated}, root);

  if (overwrites && root_is_replicated && !is_replicated) reducer.clear();
  std::vector<Tensor> gradients(held.size());
  std::vector<View> views;
  for (std::size_t i = 0; i < held.size() && root_is_replicated; ++i) {
    if (held[i] == 0) continue;
    const Tensor& own = reducer.slot(i).values;
    gradients[i] = replica.group().rank() == root ? own : own.clone();
    views.push_back(gradients[i].mutable_view());
  }
  broadcast_coalesced(replica.group(), views, root);
  for (std::size_t i = 0; i < held.size() && overwrites; ++i) {
    if (held[i] == 0 || root_is_replicated) replica.bucketed()[i]->set_gradient({gradients[i]});
  }
}

}  // namespace

void Join::count_discard() {
  if (std::exchange(has_accumulated_, false) && !replica().reducer().window().is_open())
    ++discards_;
}

void Join::announce_pass(Announcement& own) { own.discards = Minimum(std::exchange(discards_, 0)); }

void Join::after_reduction(const ReplicaPass& pass, const Decision& /*decision*/) {
  has_accumulated_ = !pass.synchronizes && replica().has_gradients();
}

void Join::note_decision(const Decision& decision) {
  if (!decision.any_joined() || decision.operation.kind == ReplicaOperation::Kind::join) return;
  for (const auto& member : replica().all_on_group())
    member->find<Join>()->last_active_ = decision.first_active();
  replica().find_on_group(decision.operation.model)->find<Join>()->is_behind_ = true;
}

bool Join::serve(const Decision& decision) {
  if (decision.operation.kind != ReplicaOperation::Kind::pass) return false;
  replica().refresh();
  count_discard();
  const bool others_have_discarded =
      std::exchange(discards_, 0) < decision.all.discards.value_or(0);
  if (others_have_discarded || !replica().reducer().window().is_open()) {
    replica().drop_gradients();
    replica().refresh();
  }
  replica().serve_pass(decision);
  return true;
}

std::optional<int> Join::join() {
  const std::vector<std::shared_ptr<Replica>> replicas = replica().all_on_group();
  for (const auto& member : replicas) {
    member->model().update();
    member->refresh();
  }
  for (const auto& member : replicas) {
    for (ReplicaParticipant* each : member->participants()) each->before_join();
  }
  replica().request({ReplicaOperation::Kind::join});
  // The other models keep their `last_active_`, for optimizers that a later join() may list.
  for (const auto& member : replicas) {
    Join& other = *member->find<Join>();
    if (other.last_active_ && (other.is_behind_ || &other == this)) other.catch_up();
  }
  return std::exchange(last_active_, std::nullopt);
}

void Join::catch_up() {
  const int root = last_active_.value();
  is_behind_ = false;
  broadcast_model(replica().group(), replica().model(), root,
                  {.sync_buffers = replica().options().sync_buffers});
  const std::vector<ParameterAdapter*>& parameters = replica().model().parameters();
  std::vector<std::uint8_t> trainable(parameters.size());
  std::ranges::transform(parameters, trainable.begin(), &ParameterAdapter::is_trainable);
  broadcast(replica().group(), trainable, root);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i]->is_trainable() != (trainable[i] != 0))
      parameters[i]->set_trainable(trainable[i] != 0);
  }
  broadcast_gradients(replica(), root);
  for (ParameterAdapter* parameter : replica().parameters()) parameter->mark_gradient();
  for (ReplicaParticipant* each : replica().participants()) each->note_caught_up();
  // Only some ranks may have accumulated passes left, so clearing those must not count as a
  // discard.
  discards_ = 0;
  has_accumulated_ = false;
}

void broadcast_gradients(Replica& replica, int root) {
  replica.refresh();
  const Group& group = replica.group();
  const bool accumulates = replica.reducer().window().is_open();
  const bool overwrites = group.rank() != root && !accumulates;
  broadcast_bucketed_gradients(replica, root, overwrites);
  for (ParameterAdapter* parameter : replica.parameters()) {
    if (parameter->slot()) continue;
    const Gradient own = group.rank() == root && !accumulates ? parameter->gradient() : Gradient{};
    NamedTensors parts;
    if (own.defined()) parts.push_back({"values", own.values});
    if (own.is_sparse()) parts.push_back({"rows", own.rows});
    broadcast_object(group, parts, root);
    for (NamedTensor& part : parts) part.tensor = part.tensor.to(parameter->values().device());
    parts.resize(2);
    if (overwrites) parameter->set_gradient({parts[0].tensor, parts[1].tensor});
  }
  replica.refresh();
}

void broadcast_optimizer(const Replica& replica, optim::Optimizer& optimizer, int root) {
  std::unordered_set<const TensorData*> replicated;
  for (const auto& member : replica.all_on_group()) {
    for (const ParameterAdapter* parameter : member->model().parameters())
      replicated.insert(&tensor::TensorAccess::data(parameter->values()));
  }
  const auto is_local = [&](const NamedTensor& entry) {
    const std::optional<std::size_t> index = optim::parameter_in(entry.name);
    return index &&
           !replicated.contains(&tensor::TensorAccess::data(optimizer.parameters()[*index]));
  };
  const NamedTensors before = optimizer.state_dict();
  NamedTensors state = before;
  std::erase_if(state, is_local);
  broadcast_object(replica.group(), state, root);
  if (replica.group().rank() == root) return;
  std::ranges::copy_if(before, std::back_inserter(state), is_local);
  optimizer.load_state_dict(state);
}

}  // namespace cohort::detail::data_parallel
