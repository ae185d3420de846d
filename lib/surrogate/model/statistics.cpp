#include "surrogate/model/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "surrogate/model/fields.hpp"

namespace cohort::detail::surrogate {

void Moments::merge(const Moments& other) {
  if (other.count == 0) return;
  count += other.count;
  const double share = other.count / count;
  const double gap = other.mean - mean;
  mean += share * gap;
  variance = (1 - share) * variance + share * other.variance + share * (1 - share) * gap * gap;
}

bool Moments::is_constant() const {
  return std::sqrt(variance) <= 16 * std::numeric_limits<double>::epsilon() * std::abs(mean);
}

double Moments::spread() const { return is_constant() ? 1 : std::sqrt(variance); }

void FieldStatistics::merge(const FieldStatistics& other) {
  for (std::size_t pool = 0; pool < pools(); ++pool) {
    Moments both = of(pool);
    both.merge(other.of(pool));
    means[pool] = both.mean;
    variances[pool] = both.variance;
  }
  count += other.count;
}

bool FieldStatistics::are_finite() const {
  return std::ranges::all_of(variances, [](double variance) { return std::isfinite(variance); });
}

void FieldStatistics::save(const std::string& key, NamedTensors& entries) const {
  entries.push_back({key + ".count", Tensor::from(count)});
  entries.push_back({key + ".mean", Tensor::from(means)});
  entries.push_back({key + ".variance", Tensor::from(variances)});
}

void FieldStatistics::load(const std::string& key, const NamedTensors& entries) {
  const Shape shape{pools()};
  count = find_tensor(entries, key + ".count", {}).item<std::int64_t>();
  means = find_tensor(entries, key + ".mean", shape).to_vector<double>();
  variances = find_tensor(entries, key + ".variance", shape).to_vector<double>();
}

}  // namespace cohort::detail::surrogate
