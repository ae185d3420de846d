#pragma once

#include <array>
#include <cstdint>

#include "surrogate/model/statistics.hpp"

namespace cohort::detail::surrogate {

/// Decides when one pool's statistics move: only on a change that persists over several batches, so
/// never for an outlier. Every rank gives it the same bits, so all ranks decide alike.
class DriftDetector {
 public:
  explicit DriftDetector(const Moments& first_batch) : reference_(first_batch) {}

  /// The statistics that the pool should have.
  const Moments& reference() const noexcept { return reference_; }

  /// The root mean square of a batch, once standardised by `reference()`.
  double distance(const Moments& batch) const;

  /// How much of a block this batch fills, at most 1. Changes are judged block by block.
  static double share_of_block(const Moments& batch);

  /// A factor of at most 1 for a batch's loss. It keeps the gradient of a batch that lies further
  /// out than any before at an ordinary size, since a huge one would stall Adam or derail SGD.
  double loss_weight(const Moments& batch) const;

  /// Takes in the batch of `step`. Returns whether the next batch is needed too.
  bool add(const Moments& batch, std::int64_t step);

  /// The whole state, in the order in which it is saved.
  static constexpr std::size_t state_size = 17;
  std::array<double*, state_size> state();

 private:
  void add_wide(const Moments& block);
  void add_narrow(const Moments& block, double step);
  void restart_narrow(double step);
  void move_to(const Moments& reference);

  // The counts and the step are doubles so that the state is saved as one array.
  Moments reference_;
  Moments block_;  ///< Small batches are merged here until they can be judged.

  double wide_blocks_ = 0;  ///< How many blocks in a row have lain outside the reference.
  Moments nearest_wide_;    ///< The one of them with the least distance.

  double narrow_blocks_ = 0;  ///< How many blocks have, together, been much narrower than it.
  Moments narrow_;            ///< Those blocks, merged.
  double narrow_since_ = 0;   ///< The step of the last block that was not narrow.

  double peak_ = 0;  ///< The largest distance of a batch since the reference moved.
  /// The peak when the data was last near the reference. Batches up to there are taken for the
  /// data's tails, and have their full weight so that rare events are learnt.
  double accepted_peak_ = 0;
};

}  // namespace cohort::detail::surrogate
