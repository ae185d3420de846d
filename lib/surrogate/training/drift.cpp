#include "surrogate/training/drift.hpp"

#include <algorithm>
#include <cmath>

namespace cohort::detail::surrogate {
namespace {

/// Fewer values than this say too little about a deviation.
constexpr double least_block_size = 16;

/// A change has persisted once this many blocks in a row show it.
constexpr double persistent_blocks = 8;

/// Data is wide or narrow if it differs from the reference by more than this factor.
constexpr double tolerated_factor = 2;

/// Narrow data must also have lasted this share of all steps, or every quiet phase of a cycle
/// would narrow the statistics.
constexpr double persistent_share_of_steps = 0.75;

/// Up to this distance, a batch always has its full weight.
constexpr double ordinary_distance = 3;

Moments merged_equally(Moments a, Moments b) {
  a.count = b.count = 1;
  a.merge(b);
  return a;
}

}  // namespace

double DriftDetector::distance(const Moments& batch) const {
  // The rounding errors of a large constant can be many times its spread of 1.
  const Moments both = merged_equally(reference_, batch);
  if (both.is_constant()) return 0;
  const double gap = batch.mean - reference_.mean;
  return std::sqrt(batch.variance + gap * gap) / reference_.spread();
}

double DriftDetector::share_of_block(const Moments& batch) {
  return std::min(1.0, batch.count / least_block_size);
}

double DriftDetector::loss_weight(const Moments& batch) const {
  const double excess = distance(batch) / std::max(ordinary_distance, accepted_peak_);
  return excess > 1 ? 1 / (excess * excess) : 1;
}

bool DriftDetector::add(const Moments& batch, std::int64_t step) {
  const double batch_distance = distance(batch);
  peak_ = std::max(peak_, batch_distance);
  block_.merge(batch);
  if (block_.count >= least_block_size) {
    const double block_distance = distance(block_);
    if (block_distance > tolerated_factor) {
      add_wide(block_);
      restart_narrow(static_cast<double>(step));
    } else {
      wide_blocks_ = 0;
      accepted_peak_ = peak_;
      // A constant that has not changed says nothing of the deviation that it will have.
      if (block_distance > 0) add_narrow(block_, static_cast<double>(step));
    }
    block_ = {};
  }
  return wide_blocks_ > 0 || batch_distance > tolerated_factor;
}

// The nearest block is what they all show, so an outlier among them does not count. The old range
// stays covered, since the data may come back to it.
void DriftDetector::add_wide(const Moments& block) {
  if (wide_blocks_ == 0 || distance(block) < distance(nearest_wide_)) nearest_wide_ = block;
  if (++wide_blocks_ >= persistent_blocks) move_to(merged_equally(reference_, nearest_wide_));
}

void DriftDetector::add_narrow(const Moments& block, double step) {
  narrow_.merge(block);
  ++narrow_blocks_;
  const double deviation = std::sqrt(narrow_.variance);
  if (deviation * tolerated_factor > reference_.spread()) return restart_narrow(step);
  // Batches are summed about the mean in use, so rounding grows with the gap to that mean.
  const bool is_rounding =
      narrow_.is_constant() || deviation <= 1e-9 * std::abs(narrow_.mean - reference_.mean);
  const bool has_persisted = narrow_blocks_ >= persistent_blocks &&
                             step - narrow_since_ >= persistent_share_of_steps * step;
  if (is_rounding || !has_persisted) return;
  move_to(narrow_);
  restart_narrow(step);
}

void DriftDetector::restart_narrow(double step) {
  narrow_blocks_ = 0;
  narrow_ = {};
  narrow_since_ = step;
}

void DriftDetector::move_to(const Moments& reference) {
  reference_ = reference;
  wide_blocks_ = peak_ = accepted_peak_ = 0;
}

std::array<double*, DriftDetector::state_size> DriftDetector::state() {
  return {&reference_.count,   &reference_.mean,        &reference_.variance, &block_.count,
          &block_.mean,        &block_.variance,        &wide_blocks_,        &nearest_wide_.count,
          &nearest_wide_.mean, &nearest_wide_.variance, &narrow_blocks_,      &narrow_.count,
          &narrow_.mean,       &narrow_.variance,       &narrow_since_,       &peak_,
          &accepted_peak_};
}

}  // namespace cohort::detail::surrogate
