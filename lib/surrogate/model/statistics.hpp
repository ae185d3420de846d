#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <cohort/tensor/tensor.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::surrogate {

/// The count, mean and variance of some values.
struct Moments {
  /// Takes in the values behind `other`.
  void merge(const Moments& other);

  /// Values that vary only by rounding are a constant.
  bool is_constant() const;

  /// The standard deviation, or 1 for a constant, which is shifted but not scaled.
  double spread() const;

  double count = 0;
  double mean = 0;
  double variance = 0;  ///< Of the population.
};

/// The statistics of some values of a field, for each pool of elements that share them.
struct FieldStatistics {
  explicit FieldStatistics(std::size_t pools) : means(pools), variances(pools) {}

  std::size_t pools() const noexcept { return means.size(); }
  Moments of(std::size_t pool) const {
    return {static_cast<double>(count), means[pool], variances[pool]};
  }

  /// Takes in the values behind `other`.
  void merge(const FieldStatistics& other);

  bool are_finite() const;

  /// `key` starts the names of the entries.
  void save(const std::string& key, NamedTensors& entries) const;
  void load(const std::string& key, const NamedTensors& entries);

  /// How many values are behind each mean.
  std::int64_t count = 0;
  std::vector<double> means;
  std::vector<double> variances;  ///< Of the population.
};

/// For each pool or element, the standardised value before a change of statistics, as
/// `scale * after + offset`.
struct Rescaling {
  std::vector<double> scales;
  std::vector<double> offsets;
};

}  // namespace cohort::detail::surrogate
