#pragma once

#include <cstddef>

namespace cohort {

struct CoalesceOptions {
  /// The most bytes of small arrays that travel together. Small buckets overlap packing with
  /// transfer and stay in cache; large ones need fewer messages.
  std::size_t bucket_bytes = std::size_t{256} << 10;
};

}  // namespace cohort
