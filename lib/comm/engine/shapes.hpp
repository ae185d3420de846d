#pragma once

#include <cohort/core/view.hpp>

#include "comm/engine/collective_check.hpp"

// Corresponding arrays of an operation must have one shape, not counting extents of 1. An array
// with at most one other extent is flat, and matches any shape.

namespace cohort::detail::comm {

inline constexpr const char* shape_remedy =
    "give the arrays matching shapes, or pass a flat one to match elements in row-major order";

bool shapes_match(const Shape& a, const Shape& b);

ShapeKey shape_key(const Shape& shape);

inline ShapeKey shape_key(const Layout& array) {
  return array.ndim() < 2 ? CheckRecord::any_shape : shape_key(array.shape());
}

/// Compares the blocks of a collective with the array that holds one for each rank, stacked or
/// joined along its first dimension. Where counts give the blocks' sizes, only the lengths of their
/// rows can be compared.
class BlockShapes {
 public:
  enum class Sizes : std::uint8_t { equal, counted };

  BlockShapes(int ranks, Sizes sizes) noexcept : ranks_(ranks), sizes_(sizes) {}

  /// The key of one block, and that of each block within `whole`.
  ShapeKey of_block(const Layout& block) const {
    return block.ndim() < 2 ? CheckRecord::any_shape : block_key(block.shape());
  }
  ShapeKey within(const Layout& whole) const {
    return whole.ndim() < 2 ? CheckRecord::any_shape : key_within(whole.shape());
  }

  /// The key for the check record of a rank that has both a block and the whole. With counts, a
  /// flat `whole` takes blocks of any shapes, such as the ranks' parts of a grid, so it waives the
  /// comparison.
  ShapeKey of_both(const Layout& block, const Layout& whole) const {
    const bool counted = sizes_ == Sizes::counted;
    const ShapeKey key = counted ? within(whole) : of_block(block);
    if (key != CheckRecord::any_shape) return key;
    return counted ? CheckRecord::shapes_waived : within(whole);
  }

 private:
  ShapeKey block_key(const Shape& block) const;
  ShapeKey key_within(const Shape& whole) const;

  int ranks_;
  Sizes sizes_;
};

[[noreturn]] void throw_block_shape_error(Name name, const Layout& input, const Layout& output);

/// Throws `ArgumentError` unless the keys of a rank's input and output, in either order, match.
inline void check_block_shapes(Name name, const Layout& input, const Layout& output, ShapeKey a,
                               ShapeKey b) {
  if (a != b && a != CheckRecord::any_shape && b != CheckRecord::any_shape) {
    throw_block_shape_error(name, input, output);
  }
}

/// As in ", output float32[4, 3]", for a description. A flat array gives nothing.
std::string describe_if_shaped(const char* role, const Layout& array);

}  // namespace cohort::detail::comm
