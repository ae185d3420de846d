#include "data_parallel/reducer/reducer_state.hpp"

#include <numeric>

#include <cohort/comm/broadcast.hpp>

#include "comm/internal.hpp"
#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "gpu/gpu.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::data_parallel {
namespace {

const Group& checked(const Group& group, const std::vector<GradientInfo>& gradients,
                     const ReducerOptions& options) {
  std::string description =
      fmt::format("{} gradients on {}, buckets of {} bytes and a first of {}, {} hook",
                  gradients.size(), to_string(options.device), options.bucket_bytes,
                  options.first_bucket_bytes, options.hook ? "a" : "no");
  for (const GradientInfo& gradient : gradients) {
    description += fmt::format("\n'{}' {}{}", gradient.name, to_string(gradient.dtype),
                               to_string(gradient.shape));
  }
  comm::check_together(channel_of(group), "Reducer", description, [&] {
    if (options.bucket_bytes == 0 || options.first_bucket_bytes == 0) {
      fail("Reducer: bucket_bytes and first_bucket_bytes must be positive");
    }
    if (group.size() >> Weight::rank_bits != 0) {
      fail("Reducer: the group has {} ranks, but must have fewer than 2^{}", group.size(),
           Weight::rank_bits);
    }
    for (const GradientInfo& gradient : gradients) {
      if (!is_floating(gradient.dtype)) {
        fail("Reducer: gradient '{}' is {}, but must have a floating-point dtype", gradient.name,
             to_string(gradient.dtype));
      }
      element_count(gradient.shape);
    }
  });
  return group;
}

}  // namespace

ReducerState::ReducerState(const Group& group, std::vector<GradientInfo> gradients,
                           const ReducerOptions& options)
    : infos_(std::move(gradients)),
      options_(options),
      slots_(infos_.size()),
      held_flags_(host_pool().allocate(infos_.size())),
      launcher_((options.device == Device::cpu ? make_host_launcher : make_gpu_launcher)(
          checked(group, infos_, options), options.hook)) {
  apply_plan(make_plan());
}

void ReducerState::begin(const PassOptions& options) {
  require_phase(Phase::idle, "begin");
  launcher_->discard();
  const bool opens = !window_.is_open();
  window_.begin_pass(options.sample_count, launcher_->group().size());
  for (GradientSlot& slot : slots_) {
    const bool may_blend_later = slot.held && options.sample_count && !options.sync;
    if (opens) slot.before_window = may_blend_later ? slot.values.clone() : Tensor();
  }
  start_pass(options.sync);
}

void ReducerState::begin_idle(bool counted) {
  launcher_->discard();
  if (!window_.is_open()) clear();
  window_.begin_idle_pass(counted);
  start_pass(true);
}

void ReducerState::start_pass(bool synchronizes) {
  assert(window_.is_open());
  phase_ = Phase::in_pass;
  synchronizes_ = synchronizes;
  ready_ = 0;
  allowed_ = options_.overlap ? plan_.buckets.size() : 0;
  arrivals_.clear();
  for (std::size_t i = 0; i < pending_gradients_.size(); ++i)
    pending_gradients_[i] = plan_.buckets[i].members.size();
  for (GradientSlot& slot : slots_) slot.submitted = false;
  if (synchronizes) launcher_->begin(goal_, window_.weight(), plan_, memory_);
}

bool ReducerState::accepts_in_place(std::size_t index) const {
  const GradientSlot& slot = slot_at(index, "accepts_in_place");
  return phase_ == Phase::in_pass && !slot.submitted && !slot.held && !window_.blends();
}

void ReducerState::submit(std::size_t index, const ConstView& values) {
  require_phase(Phase::in_pass, "submit");
  check_values(index, values, "submit");
  const GradientSlot& slot = slots_[index];
  if (slot.submitted) {
    detail::fail<StateError>("Reducer::submit: gradient '{}' was already submitted in this pass",
                             infos_[index].name);
  }
  const ConstView place = slot.values.view();
  const bool in_place =
      values.data() == place.data() && values.is_contiguous() && accepts_in_place(index);
  if (!in_place && spans_overlap(values, place)) {
    detail::fail<StateError>(
        "Reducer::submit: gradient '{}' was computed in its bucket, over an "
        "earlier one; call clear() first, or ask accepts_in_place()",
        infos_[index].name);
  }
  if (in_place && device() != Device::cpu) gpu::order(values.stream(), place.stream());
  complete(index, &values);
  if (synchronizes_) launcher_->advance(ready_, allowed_);
}

void ReducerState::release(std::size_t count) {
  assert(phase_ == Phase::in_pass && count <= ready_);
  allowed_ = std::max(allowed_, count);
  launcher_->advance(ready_, allowed_);
}

void ReducerState::complete(std::size_t index, const ConstView* values) {
  GradientSlot& slot = slots_[index];
  assert(!slot.submitted);
  slot.accumulate(values, window_);
  slot.submitted = true;
  if (!synchronizes_) return;
  slot.zero_if_empty();
  if (!order_is_known_) arrivals_.push_back(index);
  assert(pending_gradients_[plan_.bucket_of[index]] > 0);
  --pending_gradients_[plan_.bucket_of[index]];
  while (ready_ < pending_gradients_.size() && pending_gradients_[ready_] == 0) ++ready_;
}

void ReducerState::finish() {
  require_phase(Phase::in_pass, "finish");
  for (std::size_t index = slots_.size(); index-- > 0;) {
    if (!slots_[index].submitted) complete(index, nullptr);
  }
  phase_ = Phase::idle;
  if (!synchronizes_) return;
  assert(ready_ == plan_.buckets.size());
  reduce_rest();
  window_.close();
  placement_ = goal_;
  ++totals_.reductions;
  totals_.bytes_reduced += plan_.bytes;
  if (std::exchange(order_is_known_, true)) return;
  broadcast(launcher_->group(), arrivals_, 0);
  lay_out_for(arrivals_);
}

void ReducerState::reduce_rest() {
  const auto start = Clock::now();
  std::byte* const flags = held_flags_.data.get();
  for (std::size_t i = 0; i < slots_.size(); ++i) flags[i] = std::byte{slots_[i].held};
  try {
    launcher_->start_rest(held_flags_, nullptr);
    launcher_->wait();
  } catch (...) {
    clear();  // Some buckets may be reduced and others not.
    throw;
  }
  for (std::size_t i = 0; i < slots_.size(); ++i) slots_[i].held = flags[i] != std::byte{0};
  totals_.time_waiting += Clock::now() - start;
}

void ReducerState::fail(const std::exception_ptr& error) {
  require_phase(Phase::in_pass, "fail");
  if (!error) detail::fail("Reducer::fail: the error is null");
  phase_ = Phase::idle;
  clear();
  if (synchronizes_) launcher_->start_rest(held_flags_, error);
}

void ReducerState::abandon(const std::exception_ptr& cause) {
  phase_ = Phase::idle;
  clear();
  if (synchronizes_) launcher_->abandon(held_flags_, cause);
}

void ReducerState::set_goal(GradientPlacement goal) {
  // A hook decides for itself how a bucket travels.
  goal_ = options_.hook ? GradientPlacement::replicated : goal;
  order_is_known_ = plan_is_fixed_ = true;
}

void ReducerState::complete_to(GradientPlacement goal) {
  if (placement_ <= goal) return;
  if (placement_ == GradientPlacement::unreduced) {
    launcher_->begin(goal, window_.weight(), plan_, memory_);
    reduce_rest();
  } else {
    gather_slices(launcher_->group(), plan_, memory_);
  }
  placement_ = goal;
}

void ReducerState::assign(std::size_t index, const ConstView& values) {
  require_phase(Phase::idle, "assign");
  check_values(index, values, "assign");
  if (placement_ != GradientPlacement::replicated) {
    detail::fail<StateError>(
        "gradient '{}' was replaced while sharded; call gather_gradients() first",
        infos_[index].name);
  }
  launcher_->discard();
  slots_[index].clear();
  slots_[index].values.copy_from(values);
  slots_[index].held = true;
}

void ReducerState::copy_out_if_shared(std::size_t index) {
  Tensor& values = slots_[index].values;
  if (tensor::TensorAccess::is_sole_owner(values)) return;
  Block place = values.storage()->block();
  values.storage()->relocate(default_allocator(device()).allocate(place.size));
  values = Tensor(std::make_shared<Storage>(std::move(place)), values.layout());
}

void ReducerState::clear(std::size_t index) {
  require_phase(Phase::idle, "clear");
  slot_at(index, "clear");
  slots_[index].clear();
}

void ReducerState::clear() {
  require_phase(Phase::idle, "clear");
  for (GradientSlot& slot : slots_) slot.clear();
  window_.close();
  placement_ = GradientPlacement::replicated;
}

ReducerStatistics ReducerState::statistics() const {
  ReducerStatistics statistics = totals_;
  for (const BucketPlan::Bucket& bucket : plan_.buckets) {
    statistics.buckets.push_back({bucket.members, bucket.dtype, bucket.bytes});
  }
  return statistics;
}

const GradientSlot& ReducerState::slot_at(std::size_t index, const char* operation) const {
  if (index >= slots_.size()) {
    detail::fail("Reducer::{}: there is no gradient {} among {}", operation, index, slots_.size());
  }
  return slots_[index];
}

void ReducerState::require_phase(Phase phase, const char* operation) const {
  if (phase_ == phase) return;
  detail::fail<StateError>("Reducer::{}: {}", operation,
                           phase == Phase::idle ? "a pass is under way; call finish() first"
                                                : "no pass is under way; call begin() first");
}

void ReducerState::check_values(std::size_t index, const ConstView& values,
                                const char* operation) const {
  const Layout& expected = slot_at(index, operation).values.layout();
  if (values.dtype() != expected.dtype() || values.shape() != expected.shape()) {
    detail::fail("Reducer::{}: gradient '{}' is {}, not {}", operation, infos_[index].name,
                 to_string(expected), to_string(values));
  }
  if (values.device() != device()) {
    detail::fail("Reducer::{}: gradient '{}' is on {}, but the reducer's device is {}", operation,
                 infos_[index].name, to_string(values.device()), to_string(device()));
  }
}

void ReducerState::resume_order(std::vector<std::size_t> order) {
  if (plan_is_fixed_) return;
  launcher_->discard();
  order_is_known_ = !order.empty();
  lay_out_for(std::move(order));
}

void ReducerState::lay_out_for(std::vector<std::size_t> order) {
  seen_order_ = std::move(order);
  if (BucketPlan plan = make_plan(); plan.buckets != plan_.buckets) apply_plan(std::move(plan));
}

BucketPlan ReducerState::make_plan() const {
  // Until a pass has been seen, guess that gradients arrive in reverse.
  std::vector<std::size_t> guess(infos_.size());
  std::iota(guess.rbegin(), guess.rend(), 0);
  return plan_buckets(infos_, seen_order_.empty() ? guess : seen_order_, options_,
                      launcher_->group().size());
}

void ReducerState::apply_plan(BucketPlan plan) {
  memory_ = allocate_buckets(launcher_->group(), plan.bytes, device());
  plan_ = std::move(plan);
  pending_gradients_.resize(plan_.buckets.size());
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Layout layout(infos_[i].dtype, infos_[i].shape);
    Block place = memory_.slice(plan_.offset_of[i], layout.nbytes());
    // A reference count of its own, so that `copy_out_if_shared` can tell who else holds it.
    place.data =
        std::shared_ptr<std::byte>(place.data.get(), [whole = memory_.data](std::byte*) {});
    if (slots_[i].values.defined()) {
      slots_[i].values.storage()->relocate(std::move(place));
    } else {
      slots_[i].values = Tensor(std::make_shared<Storage>(std::move(place)), layout);
    }
  }
}

}  // namespace cohort::detail::data_parallel
