#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "surrogate/model/scaler.hpp"
#include "surrogate/training/drift.hpp"

namespace cohort::detail::surrogate {

/// A batch whose loss weighs less than this is not trained on. Its loss may well have overflowed.
inline constexpr double least_loss_weight = 1e-10;

/// Lets the statistics of all fields follow the training data, and says how a dense model's weights
/// must change with them. A `DriftDetector` for each pool decides when its statistics move.
///
/// A move keeps the model's function, which scales the pool's weights with its deviation. An
/// optimizer cannot train weights that are far too large or small, so each step also decays that
/// scale towards 1, at a rate that is proportional to the learning rate.
class StatisticsFollower {
 public:
  /// For scalers that have just been fitted to a first batch.
  explicit StatisticsFollower(const Scalers& scalers);

  /// Whether the batch of this step must be passed to `add`. Measuring a batch takes time, so most
  /// batches of steady data are left out.
  bool wants_batch(std::int64_t step, double loss) const;

  /// Takes in the statistics of a batch for the first fields, and returns a factor for its loss, or
  /// nothing if they are not finite. Throws `StateError` at what can only be a fill value, and if
  /// too many batches in a row have weighed too little to be trained on.
  std::optional<double> add(std::string_view operation, const Scalers& scalers,
                            std::span<const FieldStatistics> batch, std::int64_t step, double loss);

  /// For a model that cannot be adjusted. Throws `StateError` if the data has left its statistics
  /// too far behind for training to go on.
  void require_near(std::string_view operation, const Scalers& scalers) const;

  /// Whether some statistics of `scalers` are due to be replaced.
  bool has_moved(const Scalers& scalers) const;

  /// The largest share of a weight scale that a step at this rate removes: 0 if the step leaves
  /// all scales alone, and 1 if some weights are too large or small to be trained at this rate.
  double largest_decay(double lr) const;

  /// Replaces the statistics that have moved, and decays the scales. Returns the change of the
  /// weights, for each element of the inputs and then of the outputs.
  Rescaling adjust(Scalers& scalers, double lr);

  void save(const Scalers& scalers, NamedTensors& entries) const;

  /// Returns nothing if the saved statistics are fixed.
  static std::optional<StatisticsFollower> load(const Scalers& scalers,
                                                const NamedTensors& entries);

 private:
  struct FieldState {
    std::vector<DriftDetector> detectors;
    /// The model acts as one with weights of ordinary size would on `scale * value + offset`.
    Rescaling weights;
  };

  std::vector<FieldState> fields_;  ///< One for each scaler.
  std::int64_t next_step_ = 0;      ///< The batch of this step is measured whatever its loss.
  double last_loss_ = 0;            ///< The magnitude of the loss of the last measured batch.
  double skipped_blocks_ = 0;       ///< How much data in a row has not been trained on.
};

}  // namespace cohort::detail::surrogate
