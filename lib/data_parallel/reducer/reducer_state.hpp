#pragma once

#include <cassert>

#include <cohort/data_parallel/reducer.hpp>

#include "data_parallel/reducer/bucket_launcher.hpp"
#include "data_parallel/reducer/gradient_slot.hpp"

namespace cohort::detail::data_parallel {

/// The implementation of a `Reducer`, whose header describes the calls that they share.
class ReducerState {
 public:
  ReducerState(const Group& group, std::vector<GradientInfo> gradients,
               const ReducerOptions& options);

  void begin(const PassOptions& options);
  bool accepts_in_place(std::size_t index) const;
  void submit(std::size_t index, const ConstView& values);
  void finish();
  void fail(const std::exception_ptr& error);
  void assign(std::size_t index, const ConstView& values);
  void clear(std::size_t index);
  void clear();
  ReducerStatistics statistics() const;

  /// Gives whoever else holds this gradient a copy of their own, so that its place can be reused.
  void copy_out_if_shared(std::size_t index);

  /// Begins a pass to which this rank adds nothing, because it has joined or is going to `fail`.
  void begin_idle(bool counted);

  /// Like `fail`, for a pass that the other ranks are not going to take part in.
  void abandon(const std::exception_ptr& cause);

  /// Keeps this pass's buckets from starting as they fill, until `release`.
  void hold_back() noexcept { allowed_ = 0; }

  /// Starts the first `count` buckets, which are full on every rank.
  void release(std::size_t count);

  /// How many of this pass's buckets could start.
  std::size_t full_buckets() const noexcept {
    return phase_ == Phase::in_pass && options_.overlap ? ready_ : 0;
  }

  /// Forgets the samples of the passes that have accumulated, whose gradients are now zeros.
  void abandon_window() noexcept { window_.close(); }

  /// Waits until the other ranks have heard of a failed pass.
  void await_failure() noexcept { launcher_->discard(); }

  /// Sets where passes leave the mean, and keeps the buckets as they are from now on.
  void set_goal(GradientPlacement goal);

  /// Collective. Takes the last pass's reduction as far as `goal`, if it has not got there.
  void complete_to(GradientPlacement goal);

  /// Notes that each rank has changed its own slices, so that its copies of the others are stale.
  void mark_sharded() noexcept { placement_ = GradientPlacement::sharded; }

  /// The order of arrival that the buckets are laid out for. Empty while that is a guess.
  const std::vector<std::size_t>& seen_order() const noexcept { return seen_order_; }

  /// Collective. Lays the buckets out for an earlier `seen_order`, unless `set_goal` has fixed
  /// them.
  void resume_order(std::vector<std::size_t> order);

  const GradientSlot& slot(std::size_t index) const noexcept {
    assert(index < slots_.size());
    return slots_[index];
  }

  /// The same for an index from the user.
  const GradientSlot& slot_at(std::size_t index, const char* operation) const;
  const std::vector<GradientInfo>& infos() const noexcept { return infos_; }
  const BucketPlan& plan() const noexcept { return plan_; }
  const Block& memory() const noexcept { return memory_; }
  const AccumulationWindow& window() const noexcept { return window_; }
  const BucketLauncher& launcher() const noexcept { return *launcher_; }
  Device device() const noexcept { return options_.device; }
  GradientPlacement placement() const noexcept { return placement_; }

 private:
  enum class Phase : std::uint8_t { idle, in_pass };

  void require_phase(Phase phase, const char* operation) const;
  void check_values(std::size_t index, const ConstView& values, const char* operation) const;
  void start_pass(bool synchronizes);
  void complete(std::size_t index, const ConstView* values);
  void reduce_rest();
  void lay_out_for(std::vector<std::size_t> order);
  BucketPlan make_plan() const;
  void apply_plan(BucketPlan plan);

  std::vector<GradientInfo> infos_;
  ReducerOptions options_;
  BucketPlan plan_;
  Block memory_;
  std::vector<GradientSlot> slots_;
  Block held_flags_;  ///< A byte for each slot's `held`, for the "or" over ranks.
  /// Declared after the memory that it uses, so that it is destroyed first.
  std::shared_ptr<BucketLauncher> launcher_;
  AccumulationWindow window_;
  GradientPlacement goal_ = GradientPlacement::replicated;
  GradientPlacement placement_ = GradientPlacement::replicated;
  bool order_is_known_ = false;  ///< If not, the next reduction lays the buckets out anew.
  bool plan_is_fixed_ = false;   ///< Whether a sharded optimizer has relied on the layout.
  std::vector<std::size_t> seen_order_;
  ReducerStatistics totals_;

  Phase phase_ = Phase::idle;
  bool synchronizes_ = true;
  std::vector<std::size_t> pending_gradients_;  ///< By bucket: gradients still to come.
  std::size_t ready_ = 0;                       ///< The buckets before this one are full.
  std::size_t allowed_ = 0;                     ///< Those before this one may start.
  std::vector<std::size_t> arrivals_;
};

}  // namespace cohort::detail::data_parallel
