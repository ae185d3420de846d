#include "data_parallel/replica.hpp"

#include <atomic>
#include <map>
#include <mutex>
#include <unordered_set>

#include <cohort/comm/comm.hpp>
#include <cohort/data_parallel/sync_params.hpp>

#include "autograd/leaf.hpp"
#include "comm/engine/collective_check.hpp"
#include "core/error/report.hpp"
#include "tensor/access.hpp"

namespace cohort::detail {
namespace {

using Kind = Action::Kind;

std::atomic<std::int64_t> next_serial = 0;
std::atomic<int> replicas_alive = 0;
std::atomic<int> replicas_on_gpu = 0;

/// Every replica, by its group and its serial number.
struct Registry {
  std::mutex mutex;
  std::map<std::pair<const Channel*, std::int64_t>, std::weak_ptr<Replica>> replicas;
};

/// Never destroyed, since a model may be a static object.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

std::int64_t agree_on_serial(const Group& group) {
  std::int64_t serial = next_serial;
  all_reduce(group, serial, ReduceOp::max);
  const std::lock_guard lock(registry().mutex);
  next_serial = std::max(next_serial.load(), serial + 1);
  return serial;
}

CollectiveCounter counter_for(const Group& group) {
  for (const auto& other : Replica::all()) {
    if (&other->group().channel() == &group.channel()) return other->collectives();
  }
  return CollectiveCounter(group);
}

std::string listing(const NamedTensors& parameters) {
  std::string list;
  for (const NamedTensor& parameter : parameters) list += fmt::format("\n'{}'", parameter.name);
  return list;
}

Device device_of(const nn::Module& model) {
  const auto on_gpu = [](const Tensor& parameter) { return parameter.device() != Device::cpu; };
  return std::ranges::any_of(model.parameters(), on_gpu) ? Device::cuda : Device::cpu;
}

void compare_models(const Group& group, const nn::Module& model,
                    const DataParallelOptions& options) {
  std::string list;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const char* kind = expects_sparse_gradient(parameter) ? "sparse " : "";
    list += fmt::format("\n{}parameter '{}' {}{}", parameter.requires_grad() ? kind : "frozen ",
                        name, to_string(parameter.layout()),
                        parameter.device() == Device::cpu ? "" : " on a GPU");
  }
  const std::size_t norms = SharedNorms::count_in(model);
  check_together(
      group.channel(), "DistributedDataParallel",
      fmt::format(
          "sync_buffers {}, check_drift {}, equal_rank_weights {}, {} SyncBatchNorm layers{}",
          options.sync_buffers, options.check_drift, options.equal_rank_weights, norms, list),
      [&] {
        if (norms >> Action::layer_bits == 0) return;
        fail(
            "DistributedDataParallel: the model has {} SyncBatchNorm layers, but must have fewer "
            "than 2^{}",
            norms, Action::layer_bits);
      });
}

}  // namespace

class Replica::Hook final : public GuardedLeaf {
 public:
  Hook(Replica& replica, std::size_t index, bool sparse, std::size_t watched)
      : replica_(replica.weak_from_this()), index_(index), sparse_(sparse), watched_(watched) {}

  Guard guard() const override {
    std::shared_ptr<Replica> replica(replica_);
    return replica->options_.check_drift ? Guard{std::move(replica), watched_} : Guard{};
  }

  Tensor destination(const Tensor& /*leaf*/) override {
    const ReducerState& reducer = entered()->reducer();
    if (sparse_ || !reducer.accepts_in_place(index_)) return {};
    return reducer.slot_at(index_, "gradient").values;
  }

  void accept(const Tensor& leaf, const Gradient& gradient) override {
    const auto replica = entered();
    if (sparse_) return replica->sparse_[index_].submit(gradient);
    ReducerState& reducer = replica->reducer();
    const Tensor values = to_dense(gradient, leaf.shape());
    if (reducer.slot_at(index_, "backward").submitted)
      return replica->repeated_.add(index_, values, reducer.window());
    reducer.submit(index_, values.view());
  }

  void check_use(autograd::GradientUse use) const override {
    const std::shared_ptr<Replica> replica(replica_);
    if (!sparse_ && replica->reducer().spread() != Spread::whole) {
      fail<StateError>(
          "the gradient is sharded, so no rank holds all of it. Use the ShardedOptimizer's "
          "step() and clip_grad_norm(), or call its gather_gradients() first");
    }
    if (use == autograd::GradientUse::step && replica->options_.check_drift)
      replica->require_reduced();
  }

 private:
  std::shared_ptr<Replica> entered() const {
    std::shared_ptr<Replica> replica(replica_);
    replica->enter_pass();
    return replica;
  }

  std::weak_ptr<Replica> replica_;
  std::size_t index_;
  bool sparse_;
  std::size_t watched_;
};

Replica::Replica(const Group& group, const nn::Module& model, const DataParallelOptions& options,
                 std::int64_t serial)
    : model_(model),
      options_(options),
      conductor_(group, counter_for(group)),
      serial_(serial),
      device_(device_of(model)),
      batches_(group, options.equal_rank_weights) {
  ++replicas_alive;
  if (device_ != Device::cpu) ++replicas_on_gpu;
}

Replica::~Replica() {
  --replicas_alive;
  if (device_ != Device::cpu) --replicas_on_gpu;
  const std::lock_guard lock(registry().mutex);
  registry().replicas.erase({&group().channel(), serial_});
}

std::shared_ptr<Replica> Replica::make(const Group& group, const nn::Module& model,
                                       const DataParallelOptions& options) {
  compare_models(group, model, options);
  sync_params(group, model, 0);
  std::shared_ptr<Replica> replica(new Replica(group, model, options, agree_on_serial(group)));
  replica->take_in(replica->newcomers(), Place::in_buckets);
  replica->norms_.attach(replica);
  replica->conductor_.update_time_waiting();
  const std::lock_guard lock(registry().mutex);
  registry().replicas[{&group.channel(), replica->serial_}] = replica;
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

std::vector<std::shared_ptr<Replica>> Replica::peers() const {
  std::vector<std::shared_ptr<Replica>> found = all();
  std::erase_if(found,
                [&](const auto& other) { return &other->group().channel() != &group().channel(); });
  return found;
}

NamedTensors Replica::newcomers() const {
  // Every pass asks, so spare it the names when the trainable parameters are the usual ones.
  std::vector<Tensor> trainable = model_.parameters();
  std::erase_if(trainable, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  if (std::ranges::equal(trainable, dense_, &Tensor::is)) return {};

  std::unordered_set<const TensorData*> known;
  for (const Tensor& parameter : dense_) known.insert(&TensorAccess::data(parameter));
  for (const SparseReducer& sparse : sparse_) known.insert(&TensorAccess::data(sparse.parameter()));
  NamedTensors parameters = model_.named_parameters();
  std::erase_if(parameters, [&](const NamedTensor& entry) {
    return !entry.tensor.requires_grad() || known.contains(&TensorAccess::data(entry.tensor));
  });
  return parameters;
}

/// Newcomers go at the end, so that the hooks' indices stay valid.
void Replica::take_in(const NamedTensors& parameters, Place place) {
  const auto fits = [&](const Tensor& parameter) {
    return place == Place::in_buckets && !expects_sparse_gradient(parameter) &&
           parameter.device() == device_;
  };
  if (place == Place::in_buckets) {
    std::vector<GradientInfo> infos = reducer_ ? reducer_->infos() : std::vector<GradientInfo>();
    for (const auto& [name, parameter] : parameters) {
      if (fits(parameter)) infos.push_back({name, parameter.dtype(), parameter.shape()});
    }
    reducer_ = std::make_unique<ReducerState>(
        group(), std::move(infos),
        ReducerOptions{options_.bucket_bytes, options_.first_bucket_bytes, options_.overlap,
                       options_.hook, device_});
  }
  for (const NamedTensor& entry : parameters) {
    const Tensor& parameter = entry.tensor;
    const bool sparse = !fits(parameter);
    hooks_.push_back(std::make_shared<Hook>(*this, sparse ? sparse_.size() : dense_.size(), sparse,
                                            watch_.add(entry)));
    autograd::set_leaf_hook(parameter, hooks_.back());
    if (sparse) {
      sparse_.emplace_back(parameter);
    } else {
      dense_.push_back(parameter);
    }
  }
}

void Replica::grow(const Decision& decision, bool active) {
  NamedTensors parameters = active ? newcomers() : model_.named_parameters();
  std::string list = listing(parameters);
  if (decision.any_joined) {  // A rank that has joined has not unfrozen them.
    std::string wanted = list;
    broadcast_object(group(), wanted, decision.first_active);
    if (!active) {
      list = wanted;
      std::erase_if(parameters, [&](const NamedTensor& entry) {
        return wanted.find(listing({entry})) == std::string::npos;
      });
    }
  }
  check_together(
      group().channel(), "DistributedDataParallel", "new trainable parameters" + list, [&] {
        if (listing(parameters) == list) return;
        fail<StateError>(
            "DistributedDataParallel: a parameter was added after this rank had joined. Register "
            "it beforehand, frozen, and unfreeze it when it is needed");
      });
  // Slices of optimizer state, and gradients that are accumulating, depend on the buckets' layout.
  int buckets_are_fixed = serve_shard || reducer_->window().is_open() ? 1 : 0;
  all_reduce(group(), buckets_are_fixed, ReduceOp::max);
  take_in(parameters, buckets_are_fixed != 0 ? Place::outside_buckets : Place::in_buckets);
  adopt_gradients();
}

void Replica::enter_pass() {
  if (in_pass_) return;
  // A model that cannot be read fails within the pass, which tells the other ranks.
  std::exception_ptr unreadable;
  try {
    read_foreign();
  } catch (...) {
    unreadable = std::current_exception();
  }
  begin_pass();
  in_pass_ = true;
  autograd::at_end_of_pass([self = shared_from_this()](autograd::PassEnd end) {
    if (replicas_alive == 1) return self->end_pass(end);
    self->end_pass_in_order();
  });
  if (unreadable) std::rethrow_exception(unreadable);
}

void Replica::set_sample_count(std::optional<std::int64_t> count) {
  SampleWindow::check_count(count);
  sample_count = count;
  batches_.note_new_count();
}

/// Ending a pass waits for the other ranks, which may have reached the models in another order.
/// So the models of a pass first all line up, and then end from the last wrapped to the first.
void Replica::end_pass_in_order() {
  thread_local std::vector<std::shared_ptr<Replica>> line;
  line.push_back(shared_from_this());
  autograd::at_end_of_pass([](autograd::PassEnd) {
    auto replicas = std::exchange(line, {});
    std::ranges::sort(replicas, std::greater(), &Replica::serial_);
    for (const auto& replica : replicas)
      autograd::at_end_of_pass([replica](autograd::PassEnd end) { replica->end_pass(end); });
  });
}

void Replica::admit_newcomers() {
  if (!newcomers().empty()) grow(await_turn({Kind::grow}), true);
}

void Replica::begin_pass() {
  conductor_.require_agreement();  // Buckets from before the conflict may never be answered.
  const CollectiveCounter::Internal internal(collectives());
  adopt_gradients();
  gather_gradients();
  admit_newcomers();
  synchronizes_ = no_sync_scopes == 0;
  if (sample_count == 0) forwards_->note_empty_backward();
  if (synchronizes_) report_skipped_steps(/*begins_pass=*/true);
  if (synchronizes_ && options_.check_drift && device_ != Device::cpu) watch_.start_checksum();
  const bool opens = !reducer_->window().is_open();
  for (SparseReducer& sparse : sparse_) sparse.begin_pass(opens);
  reducer_->begin({sample_count, synchronizes_});
  batches_.begin_pass(opens);
  // GPUs need one order of collectives, but ranks may meet other models' buckets, or the norms, at
  // different points of their passes. So buckets then start only where all ranks have just met.
  if (device_ != Device::cpu && (replicas_on_gpu > 1 || !norms_.empty())) reducer_->hold_back();
}

bool Replica::has_gradients() const {
  const auto has_one = [](const Tensor& parameter) { return gradient_of(parameter).defined(); };
  return std::ranges::any_of(dense_, has_one) ||
         std::ranges::any_of(sparse_, has_one, &SparseReducer::parameter);
}

void Replica::discard_gradients() {
  drop_gradients();
  adopt_gradients();  // Spares those that the program has kept.
}

void Replica::adopt_gradients() {
  const bool was_open = reducer_->window().is_open();
  if (was_open && watch_.gradients_are_zeroed()) reducer_->abandon_window();
  for (std::size_t i = 0; i < dense_.size(); ++i) {
    const Gradient gradient = gradient_of(dense_[i]);
    const GradientSlot& slot = reducer_->slot_at(i, "gradient");
    if (gradient.defined() && gradient.values.is(slot.values) && slot.held) continue;
    // The program may have kept the gradient that it cleared or replaced.
    reducer_->disown(i);
    if (gradient.defined()) {
      reducer_->assign(i, to_dense(gradient, dense_[i].shape()).view());
      set_gradient(dense_[i], {slot.values});
    } else {
      reducer_->clear(i);
    }
  }
  if (!has_gradients()) reducer_->clear();
  if (was_open && has_accumulated_ && !reducer_->window().is_open()) ++discards_;
}

void Replica::gather_gradients() {
  if (reducer_->spread() != Spread::whole) gather(await_turn({Kind::gather}));
}

void Replica::gather(const Decision& decision) {
  if (decision.any_joined) {
    check_together(group().channel(), "DistributedDataParallel",
                   reducer_->spread() == Spread::whole ? "has cleared its shard of the gradient"
                                                       : "gathers the sharded gradient");
  }
  reducer_->spread_to(Spread::whole);
}

void Replica::read_foreign() const {
  if (foreign) foreign->read();
}

void Replica::write_foreign() const {
  if (foreign) foreign->write(*reducer_);
}

void Replica::publishing(const std::function<void()>& body) const {
  try {
    body();
  } catch (...) {
    write_foreign();
    throw;
  }
  write_foreign();
}

void Replica::end_pass(autograd::PassEnd end) {
  publishing([&] { conclude_pass(end); });
  conductor_.update_time_waiting();
}

void Replica::conclude_pass(autograd::PassEnd end) {
  in_pass_ = false;
  const bool failed = end == autograd::PassEnd::failed;
  const auto answer_buckets = [this] {
    reducer_->fail(std::make_exception_ptr(Error("its backward pass threw an exception")));
  };
  // On a GPU, they must come after the norms that this rank may yet have to serve.
  const bool answers_first = failed && device_ == Device::cpu;
  if (answers_first) answer_buckets();
  batches_.end_pass(sample_count);
  if (failed && !synchronizes_) forwards_->note_failed_backward();
  Action pass{Kind::pass};
  Decision decision{pass};
  try {
    if (synchronizes_) {
      pass = announcement();
      decision = await_turn(pass);
      if (options_.check_drift && device_ != Device::cpu)
        watch_.renew_late_sample(decision.sampled, passes_);
    }
  } catch (...) {
    if (!answers_first) reducer_->abandon(std::current_exception());
    drop_gradients();
    throw;
  }
  if (!failed) return finish_pass(decision, &pass);
  if (!answers_first) answer_buckets();
  drop_gradients();
  // All ranks are here, and need this one's answers before the caller blocks in something else.
  if (synchronizes_) reducer_->await_failure();
}

Action Replica::announcement() {
  Action pass{.kind = Kind::pass,
              .counted = reducer_->window().weight().counted,
              .repeats = repeated_.any(),
              .late_sample = watch_.late_sample(),
              .discards = std::exchange(discards_, 0)};
  pass.forwards = forwards_->summary();
  forwards_->reset();
  batches_.announce(pass);
  if (options_.check_drift) pass.parameters = watch_.sample_parameters(passes_);
  return pass;
}

void Replica::finish_pass(const Decision& decision, const Action* own) try {
  const bool active = own != nullptr;
  reducer_->finish();
  publish_gradients();
  for (SparseReducer& sparse : sparse_) sparse.end_pass(reducer_->window());
  if (synchronizes_) {
    compare_forwards(decision, own);
    batches_.compare(decision, active);
    if (decision.drifted) watch_.compare(group(), {}, decision.first_active, active);
    ++passes_;
    reduce_outside_buckets(decision.action);
    if (options_.sync_buffers) sync_buffers(decision.first_active);
  }
  repeated_.move_into(*reducer_);
  watch_.mark_gradients();
  if (synchronizes_ && options_.check_drift) watch_.prepare_sample(passes_);
  has_accumulated_ = !synchronizes_ && has_gradients();
} catch (...) {
  drop_gradients();
  throw;
}

void Replica::check_step(std::span<const PlannedUpdate> updates) {
  const Decision decision =
      await_turn({.kind = Kind::local_step, .parameters = watch_.fingerprint(updates)});
  if (decision.drifted) watch_.compare(group(), updates, decision.first_active, true);
  watch_.expect(updates);
}

Decision Replica::await_turn(Action wish) {
  conductor_.require_agreement();
  const bool is_backward = wish.kind == Kind::pass || wish.kind == Kind::norm_backward;
  if (!is_backward && !in_pass_) report_skipped_steps(/*begins_pass=*/false);
  wish.model = serial_;
  if (wish.kind == Kind::norm_backward && in_pass_ && synchronizes_) {
    wish.counted = sample_count.has_value();
    wish.forwards = forwards_->summary();
    wish.sampler_step = batches_.sampler_step();
  }
  if (wish.kind == Kind::norm_backward && device_ != Device::cpu)
    wish.full_buckets = static_cast<std::int64_t>(reducer_->full_buckets());
  try {
    const Decision decision = conductor_.await_turn(wish, [this](const Decision& other) {
      note(other);
      subject_of(other)->serve(other);
    });
    note(decision);
    if (wish.kind == Kind::step || wish.kind == Kind::local_step) collectives().note_step();
    if (decision.full_buckets > 0) reducer_->release(decision.full_buckets);
    return decision;
  } catch (const MismatchError&) {
    for (const auto& peer : peers()) peer->conductor_.share_conflict(conductor_);
    throw;
  }
}

void Replica::require_reduced() const {
  if (!reducer_->window().is_open()) return;
  fail<StateError>(
      "step: the gradients have not been reduced, so the ranks would drift apart. Run the "
      "last backward pass before a step outside no_sync()");
}

void Replica::reduce_outside_buckets(const Action& pass) {
  if (sparse_.empty() && !pass.repeats) return;
  const Weight weight = reducer_->window().weight();
  std::uint64_t total = weight.tally();
  all_reduce(group(), total);
  for (SparseReducer& sparse : sparse_) sparse.reduce(group(), weight.share_of(total));
  if (pass.repeats) repeated_.reduce(group(), *reducer_, weight.share_of(total));
}

void Replica::sync_buffers(int root) const {
  // Not counted as a write: a constant buffer may be saved in a graph that is still to be used.
  std::vector<View> views;
  for (const Tensor& buffer : model_.buffers()) {
    const ConstView view = buffer.view();
    views.emplace_back(const_cast<void*>(view.data()), view, view.device(), view.stream());
  }
  broadcast_coalesced(group(), views, root);
}

void Replica::publish_gradients() const {
  for (std::size_t i = 0; i < dense_.size(); ++i) {
    const GradientSlot& slot = reducer_->slot_at(i, "gradient");
    set_gradient(dense_[i], slot.held ? Gradient{slot.values} : Gradient{});
  }
}

void Replica::drop_gradients() {
  repeated_.clear();
  reducer_->clear();
  publish_gradients();
  for (const SparseReducer& sparse : sparse_) set_gradient(sparse.parameter(), {});
}

DataParallelStatistics Replica::statistics() const {
  DataParallelStatistics statistics{reducer_->statistics(), {}, conductor_.slowest_rank()};
  statistics.time_waiting = conductor_.time_waiting();
  for (const GradientInfo& info : reducer_->infos())
    statistics.parameter_names.push_back(info.name);
  return statistics;
}

}  // namespace cohort::detail
