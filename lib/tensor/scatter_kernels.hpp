#pragma once

#include <cstdint>
#include <limits>

#include "gpu/fault.hpp"

/// Scatter on a GPU. Atomic additions would come in another order on each run, so the entries are
/// sorted by target, and one thread applies all that share an element.
namespace cohort::kernels {

/// Ends a list of rows on a GPU whose length only the GPU knows.
inline constexpr std::int64_t no_row = -1;

struct Replace {
  template <class T>
  COHORT_HOST_DEVICE T operator()(const T& /*old*/, T value) const {
    return value;
  }
};

/// One thread for each element of each entry. Rows that do not exist are left out.
template <class T, class Combine>
struct ScatterElement {
  Combine combine;
  T* out;
  const T* in;
  const std::int64_t* to;       ///< Equal rows are adjacent. Null for 0, 1, 2, ...
  const std::int64_t* entries;  ///< The entry at each place in `to`. Null likewise.
  const std::int64_t* from;     ///< By entry. Null likewise.
  std::int64_t count;
  std::int64_t width;
  std::int64_t out_rows;
  std::int64_t in_rows;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const {
    std::int64_t place = index / width;
    const std::int64_t column = index - place * width;
    const std::int64_t row = at(to, place);
    if (row < 0 || row >= out_rows || (place > 0 && at(to, place - 1) == row)) return;
    T value = out[row * width + column];
    for (; place < count && at(to, place) == row; ++place) {
      const std::int64_t source = at(from, at(entries, place));
      if (source >= 0 && source < in_rows) value = combine(value, in[source * width + column]);
    }
    out[row * width + column] = value;
  }

  COHORT_HOST_DEVICE static std::int64_t at(const std::int64_t* numbers, std::int64_t place) {
    return numbers != nullptr ? numbers[place] : place;
  }
};

/// Row numbers, and the entry that each came from. Being unsigned, `no_row` sorts last.
struct Keyed {
  std::uint64_t* keys;
  std::int64_t* entries;
};

/// The first step of a stable merge sort: each key counts those before it in its short run.
struct SortRuns {
  static constexpr std::int64_t length = 64;
  const std::uint64_t* keys;
  Keyed out;
  std::int64_t count;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const {
    const std::int64_t begin = index / length * length;
    const std::uint64_t key = keys[index];
    std::int64_t place = begin;
    for (std::int64_t other = begin; other < begin + length && other < count; ++other) {
      place += keys[other] < key || (keys[other] == key && other < index) ? 1 : 0;
    }
    out.keys[place] = key;
    out.entries[place] = index;
  }
};

/// The first place from `low` up to `high` whose value is not `before`.
template <class T, class Before>
COHORT_HOST_DEVICE std::int64_t partition_point(const T* values, std::int64_t low,
                                                std::int64_t high, const Before& before) {
  while (low < high) {
    const std::int64_t middle = low + (high - low) / 2;
    if (before(values[middle])) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// Merges neighbouring runs of `length`: each key finds its rank in the other run.
struct MergeRuns {
  Keyed in;
  Keyed out;
  std::int64_t count;
  std::int64_t length;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const {
    const std::int64_t begin = index / (2 * length) * (2 * length);
    const std::int64_t middle = count - begin < length ? count : begin + length;
    const std::int64_t end = count - middle < length ? count : middle + length;
    const std::uint64_t key = in.keys[index];
    const bool left = index < middle;
    const std::int64_t found =
        partition_point(in.keys, left ? middle : begin, left ? end : middle,
                        [=](std::uint64_t other) { return left ? other < key : other <= key; });
    out.keys[index + found - middle] = key;
    out.entries[index + found - middle] = in.entries[index];
  }
};

/// One step of counting the distinct sorted keys up to each place. It sums `radix` counts of the
/// step before, each over `reach` places.
struct CountDistinct {
  static constexpr std::int64_t radix = 16;
  const std::int64_t* in;  ///< The keys themselves in the first step, where `reach` is 1.
  std::int64_t* out;
  std::int64_t reach;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const {
    std::int64_t total = 0;
    for (std::int64_t place = index; place >= 0 && index - place < radix * reach; place -= reach) {
      total += reach > 1 ? in[place] : place == 0 || in[place] != in[place - 1] ? 1 : 0;
    }
    out[index] = total;
  }
};

/// Lists the distinct keys, and tells each entry where its key is listed.
struct ListDistinct {
  Keyed sorted;
  const std::int64_t* counts;
  std::int64_t* rows;
  std::int64_t* slots;
  std::int64_t capacity;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const {
    const auto row = static_cast<std::int64_t>(sorted.keys[index]);
    const std::int64_t slot = row < 0 || counts[index] > capacity ? no_row : counts[index] - 1;
    slots[sorted.entries[index]] = slot;
    if (slot != no_row && (index == 0 || counts[index - 1] == slot)) rows[slot] = row;
  }
};

/// What a list of numbers must be, beside each being at least 0 and below a bound.
enum class IndexRule : std::uint8_t {
  any,
  offsets,      ///< From 0, and never decreasing.
  sparse_rows,  ///< Ascending and distinct, perhaps followed by `no_row`s.
};

/// A reducer that reports the first number to break a rule.
struct FirstInvalidIndex {
  static constexpr std::int64_t none = std::numeric_limits<std::int64_t>::max();
  const std::int64_t* values;
  std::int64_t bound;
  IndexRule rule;
  detail::gpu::FaultReporter report;

  COHORT_HOST_DEVICE static std::int64_t start() { return none; }
  COHORT_HOST_DEVICE std::int64_t load(std::int64_t value, std::int64_t position) const {
    return obeys(value, position) ? start() : position;
  }
  COHORT_HOST_DEVICE static std::int64_t merge(std::int64_t a, std::int64_t b) {
    return a < b ? a : b;
  }
  COHORT_HOST_DEVICE std::int64_t finish(std::int64_t position) const {
    if (position != none) report(values[position], position, bound);
    return position;
  }

  COHORT_HOST_DEVICE bool obeys(std::int64_t value, std::int64_t position) const {
    if (rule == IndexRule::sparse_rows && value == no_row) return true;
    if (value < 0 || value >= bound) return false;
    if (rule == IndexRule::any) return true;
    if (position == 0) return rule != IndexRule::offsets || value == 0;
    const std::int64_t previous = values[position - 1];
    return rule == IndexRule::offsets ? previous <= value : previous != no_row && previous < value;
  }
};

/// Replaces an index that is out of range, and has been reported, by one that does no harm.
struct ZeroIfOutOfRange {
  std::int64_t bound;

  COHORT_HOST_DEVICE void operator()(std::int64_t& index) const {
    if (index < 0 || index >= bound) index = 0;
  }
};

struct Enumerate {
  std::int64_t* out;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const { out[index] = index; }
};

}  // namespace cohort::kernels
