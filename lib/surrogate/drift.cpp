#include "surrogate/drift.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error/report.hpp"
#include "surrogate/fields.hpp"

namespace cohort::detail {
namespace {

/// A run of batches is complete at this many times the values of the run before. So the statistics
/// always cover the last three quarters of the data, if not more.
constexpr std::int64_t run_growth = 4;

/// Fewer values than this can lie close together by chance.
constexpr std::int64_t shortest_run = 64;

/// This many outlying batches in a row show that the data has moved.
constexpr std::int64_t outlying_for_trend = 3;

// As results of `mismatch`.
constexpr double tolerated_mismatch = 2;
constexpr double tolerated_while_settling = 1.25;
constexpr double largest_weight_factor = 8;
constexpr double untrainable_mismatch = 32;
constexpr double implausible_mismatch = 1e13;

/// Until then there is no function worth keeping.
constexpr std::int64_t batches_to_learn = 10;

/// After a restart the data is known to change fast, and weights that were scaled with it would
/// soon have to be restarted again.
constexpr std::int64_t batches_to_settle = 300;

double spread_mismatch(const FieldStatistics& a, const FieldStatistics& b, std::size_t pool) {
  const double ratio = a.spread(pool) / b.spread(pool);
  return std::max(ratio, 1 / ratio);
}

/// 1 if they are equal, and 2 for twice or half the spread, or for a mean that is a spread away.
double mismatch(const FieldStatistics& used, const FieldStatistics& data, std::size_t pool) {
  const double shift = std::abs(data.means[pool] - used.means[pool]) / used.spread(pool);
  return std::max(spread_mismatch(used, data, pool), 1 + shift);
}

}  // namespace

DataDrift::DataDrift(const FieldStatistics& first)
    : older_(first.pools()),
      newer_(first.pools()),
      origin_(first),
      settling_(first.pools()),
      outlying_(first.pools()) {}

void DataDrift::require_plausible(std::string_view operation, std::string_view field,
                                  const FieldStatistics& used, const FieldStatistics& batch) const {
  for (std::size_t pool = 0; batches_ > batches_to_learn && pool < used.pools(); ++pool) {
    const double reach =
        std::abs(batch.means[pool] - used.means[pool]) + std::sqrt(batch.variances[pool]);
    if (reach <= implausible_mismatch * used.spread(pool) || settling_[pool] > 0) continue;
    fail<StateError>(
        "{}: this batch of '{}' lies {:.3g} from the mean, where the deviation has been {:.3g}, so "
        "this step was not taken. Leave out samples that hold a fill value. If the values are "
        "real, "
        "start training once the data is typical",
        operation, field, reach, used.spread(pool));
  }
}

void DataDrift::add(const FieldStatistics& batch) {
  const FieldStatistics before = both_runs();
  newer_.merge(batch);
  ++batches_;
  const auto count = static_cast<double>(batch.count);
  const double share = count / (static_cast<double>(before.count) + count);
  const double chance = 4 / std::sqrt(count);
  for (std::size_t pool = 0; before.count > 0 && pool < batch.pools(); ++pool) {
    settling_[pool] = std::max<std::int64_t>(settling_[pool] - 1, 0);
    const double gap = batch.means[pool] - before.means[pool];
    const double square = batch.variances[pool] + gap * gap;
    const auto exceeds = [&](double factor, double weight = 1) {
      return weight * square > factor * factor * before.variances[pool];
    };
    outlying_[pool] = exceeds(tolerance(pool) + chance) ? outlying_[pool] + 1 : 0;
    // A long history would hold the spread far below that of growing data, whose gradients would
    // then be huge. A single batch gets this weight only if it would force a restart anyway.
    const std::int64_t for_trend = settling_[pool] > 0 ? 1 : outlying_for_trend;
    if (outlying_[pool] >= for_trend || exceeds(largest_weight_factor, share)) {
      older_.variances[pool] = newer_.variances[pool] = square;
    }
  }
  if (newer_.count < std::max(run_growth * older_.count, shortest_run)) return;
  older_ = std::exchange(newer_, FieldStatistics(batch.pools()));
}

double DataDrift::tolerance(std::size_t pool) const {
  return settling_[pool] > 0 ? tolerated_while_settling : tolerated_mismatch;
}

FieldStatistics DataDrift::both_runs() const {
  FieldStatistics data = older_;
  data.merge(newer_);
  return data;
}

FieldStatistics DataDrift::recent(const FieldStatistics& used) const {
  FieldStatistics data = both_runs();
  if (data.count == 0) return used;
  for (std::size_t pool = 0; pool < data.pools(); ++pool) {
    // Batches are summed about the mean in use, so rounding grows with the distance from it.
    const double deviation = std::sqrt(data.variances[pool]);
    const bool is_noise =
        data.is_constant(pool) || deviation <= 1e-9 * std::abs(data.means[pool] - used.means[pool]);
    if (is_noise || (older_.count == 0 && deviation < used.spread(pool))) {
      data.variances[pool] = used.variances[pool];
    }
  }
  return data;
}

bool DataDrift::is_due(const FieldStatistics& used, bool can_relearn) const {
  const FieldStatistics data = recent(used);
  for (std::size_t pool = 0; pool < used.pools(); ++pool) {
    if (mismatch(used, data, pool) > tolerance(pool)) return true;
    if (can_relearn && spread_mismatch(origin_, used, pool) > largest_weight_factor) return true;
  }
  return false;
}

void DataDrift::require_near(std::string_view operation, std::string_view field,
                             const FieldStatistics& used) const {
  const FieldStatistics data = recent(used);
  for (std::size_t pool = 0; pool < used.pools(); ++pool) {
    if (mismatch(used, data, pool) <= untrainable_mismatch) continue;
    fail<StateError>(
        "{}: the first batch gave '{}' a mean of {:.3g} and a deviation of {:.3g}{}, but the data "
        "now has {:.3g} and {:.3g}, so this step was not taken. Only a dense model can be adjusted "
        "to new statistics. Call fit_standardization with typical samples before the first step, "
        "or start training once the data is typical",
        operation, field, used.means[pool], std::sqrt(used.variances[pool]),
        used.pools() > 1 ? fmt::format(" at index {}", pool) : "", data.means[pool],
        std::sqrt(data.variances[pool]));
  }
}

Rescaling DataDrift::follow(FieldStatistics& used, bool can_relearn) {
  FieldStatistics data = recent(used);
  Rescaling rescaling;
  for (std::size_t pool = 0; pool < used.pools(); ++pool) {
    // The range of values, in the caller's units, that the model is to take for the new one.
    double centre = data.means[pool];
    double width = data.spread(pool);
    const double change = spread_mismatch(origin_, data, pool);
    const bool is_new = settling_[pool] > 0 || batches_ <= batches_to_learn;
    const bool is_too_large = change > (is_new ? tolerated_while_settling : largest_weight_factor);
    if (can_relearn && (is_new || is_too_large)) {
      if (is_too_large) settling_[pool] = batches_to_settle;
      centre = origin_.means[pool];
      width = origin_.spread(pool);
      origin_.means[pool] = data.means[pool];
      origin_.variances[pool] = data.variances[pool];
    }
    rescaling.scales.push_back(width / used.spread(pool));
    rescaling.offsets.push_back((centre - used.means[pool]) / used.spread(pool));
  }
  used = std::move(data);
  return rescaling;
}

void DataDrift::save(const std::string& key, NamedTensors& entries) const {
  older_.save(key + ".older", entries);
  newer_.save(key + ".newer", entries);
  origin_.save(key + ".origin", entries);
  entries.push_back({key + ".batches", Tensor::from(batches_)});
  entries.push_back({key + ".settling", Tensor::from(settling_)});
  entries.push_back({key + ".outlying", Tensor::from(outlying_)});
}

bool DataDrift::is_saved(const std::string& key, const NamedTensors& entries) {
  return std::ranges::count(entries, key + ".origin.count", &NamedTensor::name) > 0;
}

void DataDrift::load(const std::string& key, const NamedTensors& entries) {
  older_.load(key + ".older", entries);
  newer_.load(key + ".newer", entries);
  origin_.load(key + ".origin", entries);
  batches_ = find_tensor(entries, key + ".batches", {}).item<std::int64_t>();
  const Shape pools{origin_.pools()};
  settling_ = find_tensor(entries, key + ".settling", pools).to_vector<std::int64_t>();
  outlying_ = find_tensor(entries, key + ".outlying", pools).to_vector<std::int64_t>();
}

}  // namespace cohort::detail
