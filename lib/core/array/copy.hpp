#pragma once

#include <cstddef>
#include <cstdint>

#include <cohort/core/view.hpp>

namespace cohort::detail::inline core {

/// Copies `from`, broadcast to `to`'s shape and converted to its dtype. They must not overlap.
/// gpu/copy.hpp has `copy` and `fill`, which take either device.
void copy_on_host(const View& to, const ConstView& from);

/// The same for `count` contiguous elements.
void convert(void* to, DType to_dtype, const void* from, DType from_dtype, std::int64_t count);

void fill_on_host(const View& to, double value);

bool broadcasts_to(const Shape& from, const Shape& to) noexcept;

/// The bytes that a layout spans, counted from its first element. `high` is one past the end.
struct ByteRange {
  std::int64_t low;
  std::int64_t high;
};
ByteRange byte_range(const Layout& layout) noexcept;

/// Whether the address ranges that the two views span intersect.
bool spans_overlap(const ConstView& a, const ConstView& b) noexcept;

/// Whether two indices can name one element, which makes a view unfit for writing. Errs toward
/// true for dimensions that interleave.
bool overlaps_itself(const Layout& layout) noexcept;

}  // namespace cohort::detail::inline core
