#include "data_parallel/replica/replica.hpp"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <map>
#include <mutex>

#include <cohort/comm/all_reduce.hpp>

#include "core/error/report.hpp"

namespace cohort::detail::data_parallel {
namespace {

using Kind = ReplicaOperation::Kind;

std::atomic<std::int64_t> next_serial = 0;
std::atomic<int> replicas_alive = 0;

/// Every replica, by its group and its serial number.
struct Registry {
  std::mutex mutex;
  std::map<std::pair<const comm::Channel*, std::int64_t>, std::weak_ptr<Replica>> replicas;
};

/// Never destroyed, since a model may be a static object.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

std::vector<std::shared_ptr<Replica>> replicas_on(const Group& group) {
  std::vector<std::shared_ptr<Replica>> found = Replica::all();
  std::erase_if(
      found, [&](const auto& other) { return &channel_of(other->group()) != &channel_of(group); });
  return found;
}

CollectiveCounter counter_for(const Group& group) {
  const auto others = replicas_on(group);
  return others.empty() ? CollectiveCounter(group) : others.front()->coordinator().collectives();
}

Device device_of(const ModelAdapter& model) {
  const auto on_gpu = [](const ParameterAdapter* parameter) {
    return parameter->values().device() != Device::cpu;
  };
  return std::ranges::any_of(model.parameters(), on_gpu) ? Device::cuda : Device::cpu;
}

}  // namespace

Replica::Replica(const Group& group, std::unique_ptr<ModelAdapter> model,
                 const DataParallelOptions& options, std::int64_t serial)
    : model_(std::move(model)),
      options_(options),
      coordinator_(group, counter_for(group)),
      serial_(serial),
      device_(device_of(*model_)) {
  ++replicas_alive;
}

Replica::~Replica() {
  --replicas_alive;
  const std::lock_guard lock(registry().mutex);
  registry().replicas.erase({&channel_of(group()), serial_});
}

std::shared_ptr<Replica> Replica::make(const Group& group, std::unique_ptr<ModelAdapter> model,
                                       const DataParallelOptions& options) {
  std::int64_t serial = next_serial;
  all_reduce(group, serial, ReduceOp::max);
  std::shared_ptr<Replica> replica(new Replica(group, std::move(model), options, serial));
  const std::lock_guard lock(registry().mutex);
  next_serial = std::max(next_serial.load(), serial + 1);
  registry().replicas[{&channel_of(group), serial}] = replica;
  return replica;
}

std::vector<std::shared_ptr<Replica>> Replica::all() {
  std::vector<std::shared_ptr<Replica>> found;
  const std::lock_guard lock(registry().mutex);
  for (const auto& [key, weak] : registry().replicas) {
    if (auto replica = weak.lock()) found.push_back(std::move(replica));
  }
  return found;
}

std::vector<std::shared_ptr<Replica>> Replica::all_on_group() const { return replicas_on(group()); }

std::shared_ptr<Replica> Replica::find_on_group(std::int64_t serial) const {
  for (const auto& replica : all_on_group()) {
    if (replica->serial_ == serial) return replica;
  }
  fail<StateError>(
      "DistributedDataParallel: other ranks still train a model whose DistributedDataParallel "
      "this rank has destroyed; keep it until join() has returned");
}

void Replica::add_parameters(std::span<ParameterAdapter* const> parameters, Buckets buckets) {
  assert(!pass_);
  if (buckets == Buckets::rebuild) {
    std::vector<ParameterAdapter*> bucketed = bucketed_;
    std::ranges::copy_if(parameters, std::back_inserter(bucketed), [&](const auto* parameter) {
      return !parameter->has_sparse_gradients() && parameter->values().device() == device_;
    });
    std::vector<GradientInfo> infos;
    infos.reserve(bucketed.size());
    for (const ParameterAdapter* each : bucketed)
      infos.push_back({each->name(), each->values().dtype(), each->values().shape()});
    reducer_ = std::make_unique<ReducerState>(
        group(), std::move(infos),
        ReducerOptions{options_.bucket_bytes, options_.first_bucket_bytes, options_.overlap,
                       options_.hook, device_});
    bucketed_ = std::move(bucketed);
    for (std::size_t slot = 0; slot < bucketed_.size(); ++slot) bucketed_[slot]->slot_ = slot;
  }
  for (ParameterAdapter* parameter : parameters) {
    assert(!parameter->index());
    parameter->attach(*this);
    parameter->index_ = parameters_.size();
    parameters_.push_back(parameter);
    for (ReplicaParticipant* each : participants_) each->note_new_parameter(*parameter);
  }
}

void Replica::refresh() {
  model_->await_failed_pass();
  for (ParameterAdapter* parameter : parameters_) parameter->refresh();
  if (reducer_->window().is_open() && gradients_are_zeroed()) reducer_->abandon_window();
  for (std::size_t i = 0; i < bucketed_.size(); ++i) {
    ParameterAdapter& parameter = *bucketed_[i];
    const Gradient gradient = parameter.gradient();
    const GradientSlot& slot = reducer_->slot(i);
    if (gradient.defined() && gradient.values.is(slot.values) && slot.held) continue;
    reducer_->copy_out_if_shared(i);  // The program may have kept the gradient that it removed.
    if (gradient.defined()) {
      reducer_->assign(i, dense_gradient(parameter, gradient).view());
      parameter.set_bucket_gradient(slot.values, *reducer_);
    } else {
      reducer_->clear(i);
    }
  }
  if (!has_gradients()) reducer_->clear();
}

bool Replica::gradients_are_zeroed() const {
  const auto is_written = [](const ParameterAdapter* parameter) {
    const Gradient gradient = parameter->gradient();
    return !gradient.defined() || parameter->writes_to(gradient) > 0;
  };
  const auto is_zero = [](const ParameterAdapter* parameter) {
    const Gradient gradient = parameter->gradient();
    return !gradient.defined() || std::ranges::all_of(gradient.values.to_vector<double>(),
                                                      [](double value) { return value == 0; });
  };
  return std::ranges::all_of(parameters_, is_written) && std::ranges::all_of(parameters_, is_zero);
}

bool Replica::has_gradients() const {
  return std::ranges::any_of(parameters_,
                             [](const auto* one) { return one->gradient().defined(); });
}

void Replica::publish_gradients() const {
  for (std::size_t i = 0; i < bucketed_.size(); ++i) {
    const GradientSlot& slot = reducer_->slot(i);
    slot.held ? bucketed_[i]->set_bucket_gradient(slot.values, *reducer_)
              : bucketed_[i]->set_gradient({});
  }
}

void Replica::drop_gradients() {
  reducer_->clear();
  for (ParameterAdapter* parameter : parameters_) parameter->set_gradient({});
  for (ReplicaParticipant* each : participants_) each->note_dropped_gradients();
}

void Replica::require_reduced() const {
  if (!reducer_->window().is_open()) return;
  fail<StateError>(
      "step: the gradients have not been reduced, so the ranks would drift apart. Run the "
      "last backward pass before a step outside no_sync()");
}

void Replica::set_sample_count(std::optional<std::int64_t> count) {
  AccumulationWindow::check_count(count);
  sample_count_ = count;
}

void Replica::enter_pass() {
  if (pass_) return;
  coordinator_.require_no_conflict();  // Buckets from before a conflict may never finish.
  // An error in this rank's model is thrown within the pass, so that the other ranks hear of it.
  std::exception_ptr error;
  try {
    model_->update();
    refresh();
  } catch (...) {
    error = std::current_exception();
  }
  begin_pass();
  autograd::at_end_of_pass([self = shared_from_this()](autograd::PassEnd end) {
    replicas_alive == 1 ? self->end_pass(end) : self->end_pass_in_order();
  });
  if (error) std::rethrow_exception(error);
}

void Replica::begin_pass() {
  assert(!pass_ && no_sync_scopes_ >= 0);
  const CollectiveCounter::Internal internal(coordinator_.collectives());
  const bool synchronizes = no_sync_scopes_ == 0;
  for (ReplicaParticipant* each : participants_) each->before_pass(synchronizes);
  const ReplicaPass pass{.synchronizes = synchronizes,
                         .opens_window = !reducer_->window().is_open()};
  reducer_->begin({sample_count_, synchronizes});
  for (ReplicaParticipant* each : participants_) each->begin_pass(pass);
  pass_ = pass;
}

Tensor Replica::gradient_destination(const ParameterAdapter& parameter) const {
  const bool fits = parameter.slot() && reducer_->accepts_in_place(*parameter.slot());
  return fits ? reducer_->slot(*parameter.slot()).values : Tensor();
}

void Replica::accept_gradient(const ParameterAdapter& parameter, const Gradient& gradient) {
  assert(pass_ && parameter.index());
  if (parameter.slot() && !reducer_->slot(*parameter.slot()).submitted)
    return reducer_->submit(*parameter.slot(), dense_gradient(parameter, gradient).view());
  [[maybe_unused]] const bool taken = std::ranges::any_of(
      participants_, [&](auto* each) { return each->take_gradient(parameter, gradient); });
  assert(taken);
}

/// Ending a pass waits for the other ranks, which may have reached the models in another order. So
/// the replicas that a pass has reached are first collected, and then end their passes from the
/// last wrapped to the first.
void Replica::end_pass_in_order() {
  thread_local std::vector<std::shared_ptr<Replica>> collected;
  collected.push_back(shared_from_this());
  autograd::at_end_of_pass([](autograd::PassEnd) {
    auto replicas = std::exchange(collected, {});
    std::ranges::sort(replicas, std::greater(), &Replica::serial_);
    for (const auto& replica : replicas)
      autograd::at_end_of_pass([replica](autograd::PassEnd end) { replica->end_pass(end); });
  });
}

void Replica::end_pass(autograd::PassEnd end) {
  const ReplicaPass pass = std::exchange(pass_, std::nullopt).value();
  for (ReplicaParticipant* each : participants_) each->end_backward(pass, end);
  Decision decision{{Kind::pass}};
  if (pass.synchronizes) {
    Announcement own{.has_sample_count = reducer_->window().weight().counted};
    for (ReplicaParticipant* each : participants_) each->announce_pass(own);
    decision = request_pass(own);
  }
  if (end == autograd::PassEnd::completed) {
    finish_pass(pass, decision);
  } else {
    reducer_->fail(std::make_exception_ptr(Error("its backward pass threw an exception")));
    drop_gradients();
    // The other ranks wait for this rank's buckets, so finish those before the caller can block
    // elsewhere.
    if (pass.synchronizes) reducer_->await_failure();
  }
  coordinator_.update_time_waiting();
}

/// The remaining buckets start only after this, since on a GPU they must follow any batch norms
/// that this rank serves meanwhile.
Decision Replica::request_pass(const Announcement& own) try {
  return request({Kind::pass}, own);
} catch (...) {
  reducer_->abandon(std::current_exception());
  drop_gradients();
  throw;
}

void Replica::finish_pass(const ReplicaPass& pass, const Decision& decision) try {
  reducer_->finish();
  publish_gradients();
  for (ReplicaParticipant* each : participants_) each->after_reduction(pass, decision);
  for (ParameterAdapter* parameter : parameters_) parameter->mark_gradient();
} catch (...) {
  drop_gradients();
  throw;
}

void Replica::serve_pass(const Decision& decision) {
  reducer_->begin_idle(decision.all.has_sample_count != 0);
  finish_pass({.opens_window = false, .joined = true}, decision);
}

void Replica::fail_others_pass(const PendingPass& theirs, const std::exception_ptr& error) {
  model_->await_failed_pass();
  drop_gradients();
  refresh();
  reducer_->begin_idle(theirs.has_sample_count != 0);
  request_pass({.has_sample_count = theirs.has_sample_count, .running_pass = theirs});
  reducer_->fail(error);
  reducer_->await_failure();
}

Decision Replica::request(ReplicaOperation operation, Announcement own) {
  coordinator_.require_no_conflict();
  operation.model = serial_;
  for (ReplicaParticipant* each : participants_) each->before_request(operation, own);
  const auto note = [this](const Decision& decision) {
    for (ReplicaParticipant* each : participants_) each->note_decision(decision);
  };
  try {
    const Decision decision = coordinator_.request(operation, own, [&](const Decision& theirs) {
      note(theirs);
      find_on_group(theirs.operation.model)->serve(theirs);
    });
    note(decision);
    return decision;
  } catch (const MismatchError&) {
    for (const auto& other : all_on_group()) other->coordinator_.copy_conflict_from(coordinator_);
    throw;
  }
}

void Replica::serve(const Decision& decision) {
  if (std::ranges::any_of(participants_, [&](auto* each) { return each->serve(decision); })) return;
  // All ranks have the same participants, except that a `Shard` lives only as long as its
  // optimizer.
  fail<StateError>("join: other ranks use a ShardedOptimizer, but this one has none");
}

}  // namespace cohort::detail::data_parallel
