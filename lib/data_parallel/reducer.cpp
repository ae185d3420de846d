#include <cohort/data_parallel/reducer.hpp>

#include <numeric>

#include <cohort/comm/allocate_shared.hpp>
#include <cohort/comm/broadcast.hpp>

#include "comm/call.hpp"
#include "core/copy.hpp"
#include "core/dispatch.hpp"
#include "data_parallel/bucket_plan.hpp"
#include "data_parallel/bucket_reduction.hpp"
#include "data_parallel/gradient_slot.hpp"

namespace cohort {

using namespace detail;

namespace {

Group checked_duplicate(const Group& group, const std::vector<GradientInfo>& gradients,
                        const ReducerOptions& options) {
  std::string description =
      fmt::format("{} gradients, buckets of {} bytes and a first of {}", gradients.size(),
                  options.bucket_bytes, options.first_bucket_bytes);
  for (const GradientInfo& gradient : gradients) {
    description += fmt::format("\n'{}' {}{}", gradient.name, to_string(gradient.dtype),
                               to_string(gradient.shape));
  }
  check_together(group.channel(), "Reducer", description, [&] {
    if (options.bucket_bytes == 0 || options.first_bucket_bytes == 0) {
      fail("Reducer: bucket_bytes and first_bucket_bytes must be positive");
    }
    for (const GradientInfo& gradient : gradients) {
      require_real(gradient.dtype, fmt::format("Reducer: gradient '{}'", gradient.name));
      element_count(gradient.shape);
    }
  });
  return group.duplicate();
}

}  // namespace

class Reducer::State {
 public:
  State(const Group& group, std::vector<GradientInfo> gradients, const ReducerOptions& options)
      : group_(checked_duplicate(group, gradients, options)),
        infos_(std::move(gradients)),
        options_(options),
        slots_(infos_.size()),
        held_flags_(host_pool().allocate(infos_.size())) {
    // Until a pass has been seen, guess that gradients arrive in reverse.
    std::vector<std::size_t> order(infos_.size());
    std::iota(order.rbegin(), order.rend(), 0);
    adopt(plan_buckets(infos_, order, options_));
  }

  void begin(const PassOptions& options) {
    require_phase(Phase::idle, "begin");
    discard_reductions();
    const bool opens = !window_.is_open();
    window_.begin_pass(options.sample_count);
    phase_ = Phase::in_pass;
    synchronizes_ = options.synchronize;
    started_ = 0;
    arrivals_.clear();
    for (std::size_t i = 0; i < awaited_.size(); ++i) awaited_[i] = plan_.buckets[i].members.size();
    for (GradientSlot& slot : slots_) {
      slot.submitted = false;
      if (!opens) continue;
      const bool may_be_diluted = slot.held && options.sample_count && !options.synchronize;
      slot.left_over = may_be_diluted ? slot.values.clone() : Tensor();
    }
  }

  bool accepts_in_place(std::size_t index) const {
    const GradientSlot& slot = slot_at(index, "accepts_in_place");
    return phase_ == Phase::in_pass && !slot.submitted && !slot.held && !window_.blends();
  }

  void submit(std::size_t index, const ConstView& values) {
    require_phase(Phase::in_pass, "submit");
    check_values(index, values, "submit");
    GradientSlot& slot = slots_[index];
    if (slot.submitted) {
      detail::fail<StateError>("Reducer::submit: gradient '{}' was already submitted in this pass",
                               infos_[index].name);
    }
    if (spans_overlap(values, slot.values.view()) &&
        !(accepts_in_place(index) && values.is_contiguous() &&
          values.data() == slot.values.view().data())) {
      detail::fail<StateError>(
          "Reducer::submit: gradient '{}' was computed in its bucket, over an "
          "earlier one; call clear() first, or ask accepts_in_place()",
          infos_[index].name);
    }
    complete(index, &values);
    if (!reductions_.empty()) group_.channel().poll(Effort::quick);
  }

  void finish() {
    require_phase(Phase::in_pass, "finish");
    for (std::size_t index = slots_.size(); index-- > 0;) {
      if (!slots_[index].submitted) complete(index, nullptr);
    }
    phase_ = Phase::idle;
    if (!synchronizes_) return;

    std::byte* const flags = held_flags_.data.get();
    for (std::size_t i = 0; i < slots_.size(); ++i) flags[i] = std::byte{slots_[i].held};
    reductions_.push_back(start_flag_union(group_, held_flags_, nullptr));
    try {
      wait_all(std::exchange(reductions_, {}));
    } catch (...) {
      clear();  // Some buckets may be reduced and others not.
      throw;
    }
    for (std::size_t i = 0; i < slots_.size(); ++i) slots_[i].held = flags[i] != std::byte{0};
    window_.close();
    if (!std::exchange(observed_, true)) replan();
  }

  void fail(const std::exception_ptr& error) {
    require_phase(Phase::in_pass, "fail");
    if (!error) detail::fail("Reducer::fail: the error is null");
    phase_ = Phase::idle;
    clear();
    if (!synchronizes_) return;
    // The others start every bucket whatever happens, so this rank must answer each.
    while (started_ < plan_.buckets.size()) start_bucket(error);
    reductions_.push_back(start_flag_union(group_, held_flags_, error));
  }

  void assign(std::size_t index, const ConstView& values) {
    require_phase(Phase::idle, "assign");
    check_values(index, values, "assign");
    discard_reductions();
    slots_[index].clear();
    slots_[index].values.copy_from(values);
    slots_[index].held = true;
  }

  void clear(std::size_t index) {
    require_phase(Phase::idle, "clear");
    slot_at(index, "clear");
    slots_[index].clear();
  }

  void clear() {
    require_phase(Phase::idle, "clear");
    for (GradientSlot& slot : slots_) slot.clear();
    window_.close();
  }

  const GradientSlot& slot_at(std::size_t index, const char* operation) const {
    if (index >= slots_.size()) {
      detail::fail("Reducer::{}: there is no gradient {} among {}", operation, index,
                   slots_.size());
    }
    return slots_[index];
  }

  const BucketPlan& plan() const noexcept { return plan_; }
  std::size_t started() const noexcept { return started_; }

  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (std::uncaught_exceptions() == 0) discard_reductions();
  }

 private:
  enum class Phase : std::uint8_t { idle, in_pass };

  void require_phase(Phase phase, const char* operation) const {
    if (phase_ == phase) return;
    detail::fail<StateError>("Reducer::{}: {}", operation,
                             phase == Phase::idle ? "a pass is under way; call finish() first"
                                                  : "no pass is under way; call begin() first");
  }

  void check_values(std::size_t index, const ConstView& values, const char* operation) const {
    const Layout& expected = slot_at(index, operation).values.layout();
    if (values.dtype() != expected.dtype() || values.shape() != expected.shape()) {
      detail::fail("Reducer::{}: gradient '{}' is {}, not {}", operation, infos_[index].name,
                   to_string(expected), to_string(values));
    }
  }

  void complete(std::size_t index, const ConstView* values) {
    GradientSlot& slot = slots_[index];
    slot.accumulate(values, window_);
    slot.submitted = true;
    if (!synchronizes_) return;
    slot.settle();
    if (!observed_) arrivals_.push_back(index);
    --awaited_[plan_.bucket_of[index]];
    while (started_ < awaited_.size() && awaited_[started_] == 0) start_bucket(nullptr);
  }

  void start_bucket(const std::exception_ptr& failure) {
    const BucketPlan::Bucket& bucket = plan_.buckets[started_];
    reductions_.push_back(
        start_weighted_mean(group_, {memory_.slice(bucket.offset, bucket.bytes), bucket.dtype,
                                     started_, window_.samples(), failure}));
    ++started_;
  }

  /// Waits for what a failed pass left running, whose error the caller has already had.
  void discard_reductions() noexcept {
    try {
      wait_all(std::exchange(reductions_, {}));
    } catch (...) {
      return;
    }
  }

  void replan() {
    broadcast(group_, arrivals_, 0);
    BucketPlan plan = plan_buckets(infos_, arrivals_, options_);
    if (plan.buckets != plan_.buckets) adopt(std::move(plan));
  }

  void adopt(BucketPlan plan) {
    memory_ = allocate_shared(group_, {plan.bytes}, DType::uint8).storage()->block();
    plan_ = std::move(plan);
    awaited_.resize(plan_.buckets.size());
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      const Layout layout(infos_[i].dtype, infos_[i].shape);
      Block place = memory_.slice(plan_.offset_of[i], layout.nbytes());
      if (slots_[i].values.defined()) {
        slots_[i].values.storage()->relocate(std::move(place));
      } else {
        slots_[i].values = Tensor(std::make_shared<Storage>(std::move(place)), layout);
      }
    }
  }

  Group group_;  ///< Its own, so that buckets need no order relative to the caller's collectives.
  std::vector<GradientInfo> infos_;
  ReducerOptions options_;
  BucketPlan plan_;
  Block memory_;
  std::vector<GradientSlot> slots_;
  Block held_flags_;
  SampleWindow window_;
  bool observed_ = false;

  Phase phase_ = Phase::idle;
  bool synchronizes_ = true;
  std::vector<std::size_t> awaited_;  ///< By bucket: gradients still to come.
  std::size_t started_ = 0;
  std::vector<std::size_t> arrivals_;
  std::vector<Future<void>> reductions_;
};

Reducer::Reducer(const Group& group, std::vector<GradientInfo> gradients,
                 const ReducerOptions& options)
    : state_(std::make_unique<State>(group, std::move(gradients), options)) {}
Reducer::Reducer(Reducer&&) noexcept = default;
Reducer& Reducer::operator=(Reducer&&) noexcept = default;
Reducer::~Reducer() = default;

void Reducer::begin(const PassOptions& options) { state_->begin(options); }
bool Reducer::accepts_in_place(std::size_t index) const { return state_->accepts_in_place(index); }
void Reducer::submit(std::size_t index, const ConstView& values) { state_->submit(index, values); }
void Reducer::finish() { state_->finish(); }
void Reducer::fail(const std::exception_ptr& error) { state_->fail(error); }
void Reducer::assign(std::size_t index, const ConstView& values) { state_->assign(index, values); }
void Reducer::clear(std::size_t index) { state_->clear(index); }
void Reducer::clear() { state_->clear(); }
std::size_t Reducer::buckets_started() const noexcept { return state_->started(); }

bool Reducer::has_gradient(std::size_t index) const {
  return state_->slot_at(index, "has_gradient").held;
}

const Tensor& Reducer::gradient(std::size_t index) const {
  return state_->slot_at(index, "gradient").values;
}

std::vector<std::vector<std::size_t>> Reducer::buckets() const {
  std::vector<std::vector<std::size_t>> members;
  for (const BucketPlan::Bucket& bucket : state_->plan().buckets) members.push_back(bucket.members);
  return members;
}

}  // namespace cohort
