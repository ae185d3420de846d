#include "surrogate/training/follower.hpp"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <iterator>
#include <string>
#include <utility>

#include "core/error/report.hpp"
#include "surrogate/model/fields.hpp"

namespace cohort::detail::surrogate {
namespace {

/// In steps. A prime, so that the measured batches do not all fall in one phase of a cycle.
constexpr std::int64_t longest_measuring_interval = 29;

/// Weights whose scale is within this factor of 1 are left alone.
constexpr double ordinary_weight_factor = 1.25;

/// For a model that cannot be adjusted, as a ratio of deviations or a gap in deviations.
constexpr double untrainable_mismatch = 32;

/// In deviations, and also in the caller's units, since a flow may well start at 1e-15.
constexpr double fill_value_distance = 1e13;

/// A jump in the data takes 8 blocks to move the statistics, so this allows for several in a row.
constexpr double most_skipped_blocks = 64;

constexpr std::string_view skipped_blocks_key = "drift.skipped_blocks";
constexpr std::string_view next_step_key = "drift.next_step";
constexpr std::string_view last_loss_key = "drift.last_loss";

double factor_from_one(double ratio) { return std::max(ratio, 1 / ratio); }

/// The share of the logarithm of a weight scale that one step removes. It grows with `lr * factor`,
/// as does the change that an optimizer's step on such weights makes to the function.
double decay_of(double scale, double lr) {
  const double factor = factor_from_one(scale);
  return factor > ordinary_weight_factor ? std::min(1.0, 2 * lr * factor) : 0;
}

void require_no_fill_value(std::string_view operation, const Scaler& scaler,
                           const Moments& reference, double distance) {
  const double spread = reference.spread();
  if (reference.is_constant() || distance * std::min(spread, 1.0) <= fill_value_distance) return;
  fail<StateError>(
      "{}: this batch of '{}' lies {:.3g} from the mean, where the deviation has been {:.3g}, so "
      "this step was not taken. Leave out samples that hold a fill value. If the values are real, "
      "start training once the data is typical",
      operation, scaler.field().name, distance * spread, spread);
}

}  // namespace

StatisticsFollower::StatisticsFollower(const Scalers& scalers) : fields_(scalers.size()) {
  for (std::size_t i = 0; i < scalers.size(); ++i) {
    const FieldStatistics& first = scalers[i].statistics();
    for (std::size_t pool = 0; pool < first.pools(); ++pool) {
      fields_[i].detectors.emplace_back(first.of(pool));
    }
    fields_[i].weights = {std::vector(first.pools(), 1.0), std::vector(first.pools(), 0.0)};
  }
}

// A batch that lies far enough out to harm the optimizer also raises the loss.
bool StatisticsFollower::wants_batch(std::int64_t step, double loss) const {
  return step >= next_step_ || std::isnan(loss) || std::abs(loss) > 2 * last_loss_;
}

std::optional<double> StatisticsFollower::add(std::string_view operation, const Scalers& scalers,
                                              std::span<const FieldStatistics> batch,
                                              std::int64_t step, double loss) {
  assert(batch.size() <= fields_.size());
  double weight = 1;
  std::size_t farthest = 0;
  next_step_ = step + std::clamp<std::int64_t>(step / 4, 1, longest_measuring_interval);
  last_loss_ = std::abs(loss);
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (!batch[i].are_finite()) return std::nullopt;
    for (std::size_t pool = 0; pool < batch[i].pools(); ++pool) {
      DriftDetector& detector = fields_[i].detectors[pool];
      const Moments values = batch[i].of(pool);
      require_no_fill_value(operation, scalers[i], detector.reference(), detector.distance(values));
      if (const double own = detector.loss_weight(values); own < weight) {
        weight = own;
        farthest = i;
      }
      if (detector.add(values, step)) next_step_ = step + 1;
      if (!std::isfinite(detector.reference().variance)) return std::nullopt;
    }
  }
  skipped_blocks_ = weight < least_loss_weight
                        ? skipped_blocks_ + DriftDetector::share_of_block(batch[farthest].of(0))
                        : 0;
  if (skipped_blocks_ > most_skipped_blocks) {
    fail<StateError>(
        "{}: training has stalled, so this step was not taken. For {} or more batches in a row, "
        "some element (now one of '{}') has lain too far from its statistics to be trained on, as "
        "when a front crosses a field at rest. Call Trainer::fit_standardization with typical "
        "samples before the first step, or give the field \"standardize\": \"field\"",
        operation, most_skipped_blocks, scalers[farthest].field().name);
  }
  return weight;
}

void StatisticsFollower::require_near(std::string_view operation, const Scalers& scalers) const {
  for (std::size_t i = 0; i < scalers.size(); ++i) {
    const FieldStatistics& statistics = scalers[i].statistics();
    for (std::size_t pool = 0; pool < statistics.pools(); ++pool) {
      const Moments used = statistics.of(pool);
      const Moments& data = fields_[i].detectors[pool].reference();
      const double gap = std::abs(data.mean - used.mean) / used.spread();
      if (std::max(gap, factor_from_one(data.spread() / used.spread())) <= untrainable_mismatch) {
        continue;
      }
      fail<StateError>(
          "{}: the first batch gave '{}' a mean of {:.3g} and a deviation of {:.3g}{}, but the "
          "data "
          "now needs {:.3g} and {:.3g}, so this step was not taken. Only a dense model can be "
          "adjusted to new statistics. Call Trainer::fit_standardization with typical samples "
          "before the first step, or start training once the data is typical",
          operation, scalers[i].field().name, used.mean, std::sqrt(used.variance),
          statistics.pools() > 1 ? fmt::format(" at index {}", pool) : "", data.mean,
          std::sqrt(data.variance));
    }
  }
}

bool StatisticsFollower::has_moved(const Scalers& scalers) const {
  for (std::size_t i = 0; i < scalers.size(); ++i) {
    const FieldStatistics& used = scalers[i].statistics();
    for (std::size_t pool = 0; pool < used.pools(); ++pool) {
      const Moments& data = fields_[i].detectors[pool].reference();
      if (data.mean != used.means[pool] || data.variance != used.variances[pool]) return true;
    }
  }
  return false;
}

double StatisticsFollower::largest_decay(double lr) const {
  double largest = 0;
  for (const FieldState& field : fields_) {
    for (const double scale : field.weights.scales)
      largest = std::max(largest, decay_of(scale, lr));
  }
  return largest;
}

// The move and the decay make one change, since weights rounded to float32 between them would lose
// their biases.
Rescaling StatisticsFollower::adjust(Scalers& scalers, double lr) {
  const bool moves = has_moved(scalers);
  Rescaling all;
  for (std::size_t i = 0; i < scalers.size(); ++i) {
    Scaler& scaler = scalers[i];
    FieldStatistics statistics = scaler.statistics();
    Rescaling change;
    for (std::size_t pool = 0; pool < statistics.pools(); ++pool) {
      const Moments from = statistics.of(pool);
      const Moments& to = fields_[i].detectors[pool].reference();
      statistics.means[pool] = to.mean;
      statistics.variances[pool] = to.variance;

      double& scale = fields_[i].weights.scales[pool];
      double& offset = fields_[i].weights.offsets[pool];
      const double kept_scale = scale * (to.spread() / from.spread());
      const double kept_offset = offset + scale * (to.mean - from.mean) / from.spread();
      const double decay = decay_of(kept_scale, lr);
      const double correction = std::pow(kept_scale, -decay);
      const double new_scale = kept_scale * correction;
      const double new_offset = kept_offset * (1 - decay) * std::min(correction, 1.0);
      change.scales.push_back(new_scale / scale);
      change.offsets.push_back((new_offset - offset) / scale);
      scale = new_scale;
      offset = new_offset;
    }
    if (!scaler.scales()) {
      change = {{1}, {0}};
    } else if (moves) {
      scaler.set_statistics(std::move(statistics));
    }
    std::ranges::copy(scaler.for_each_element(change.scales), std::back_inserter(all.scales));
    std::ranges::copy(scaler.for_each_element(change.offsets), std::back_inserter(all.offsets));
  }
  return all;
}

void StatisticsFollower::save(const Scalers& scalers, NamedTensors& entries) const {
  entries.push_back({std::string(next_step_key), Tensor::from(next_step_)});
  entries.push_back({std::string(last_loss_key), Tensor::from(last_loss_)});
  entries.push_back({std::string(skipped_blocks_key), Tensor::from(skipped_blocks_)});
  for (std::size_t i = 0; i < scalers.size(); ++i) {
    if (!scalers[i].scales()) continue;
    FieldState field = fields_[i];
    std::vector<double> state;
    for (DriftDetector& detector : field.detectors) {
      for (const double* value : detector.state()) state.push_back(*value);
    }
    const std::string& key = scalers[i].key();
    entries.push_back({key + ".drift", Tensor::from(state)});
    entries.push_back({key + ".weight_scale", Tensor::from(field.weights.scales)});
    entries.push_back({key + ".weight_offset", Tensor::from(field.weights.offsets)});
  }
}

std::optional<StatisticsFollower> StatisticsFollower::load(const Scalers& scalers,
                                                           const NamedTensors& entries) {
  if (std::ranges::count(entries, next_step_key, &NamedTensor::name) == 0) return std::nullopt;
  StatisticsFollower follower(scalers);
  follower.next_step_ = find_tensor(entries, next_step_key, {}).item<std::int64_t>();
  follower.last_loss_ = find_tensor(entries, last_loss_key, {}).item<double>();
  follower.skipped_blocks_ = find_tensor(entries, skipped_blocks_key, {}).item<double>();
  for (std::size_t i = 0; i < scalers.size(); ++i) {
    if (!scalers[i].scales()) continue;
    FieldState& field = follower.fields_[i];
    const auto read = [&](const char* name, std::size_t per_pool) {
      const Shape shape{field.detectors.size() * per_pool};
      return find_tensor(entries, scalers[i].key() + name, shape).to_vector<double>();
    };
    field.weights = {read(".weight_scale", 1), read(".weight_offset", 1)};
    const std::vector<double> state = read(".drift", DriftDetector::state_size);
    auto next = state.begin();
    for (DriftDetector& detector : field.detectors) {
      for (double* value : detector.state()) *value = *next++;
    }
  }
  return follower;
}

}  // namespace cohort::detail::surrogate
