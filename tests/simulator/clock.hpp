#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace cohort::simulator {

/// A vector clock: how many of each stream's operations are known to come before some point.
class Clock {
 public:
  std::size_t size() const { return counts_.size(); }

  std::int64_t operator[](std::size_t stream) const {
    return stream < size() ? counts_[stream] : 0;
  }

  void raise(std::size_t stream, std::int64_t count) {
    if (stream >= size()) counts_.resize(stream + 1);
    counts_[stream] = std::max(counts_[stream], count);
  }

  void merge(const Clock& other) {
    for (std::size_t stream = other.size(); stream-- > 0;) raise(stream, other[stream]);
  }

  /// Whether all that comes before `other` comes before this.
  bool covers(const Clock& other) const {
    for (std::size_t stream = 0; stream < other.size(); ++stream) {
      if ((*this)[stream] < other[stream]) return false;
    }
    return true;
  }

 private:
  std::vector<std::int64_t> counts_;
};

}  // namespace cohort::simulator
