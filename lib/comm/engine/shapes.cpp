#include "comm/engine/shapes.hpp"

#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

/// The extents other than 1, or none if the shape is flat or has no elements.
Shape squeezed(const Shape& shape) {
  Shape extents;
  for (const std::int64_t extent : shape) {
    if (extent == 0) return {};
    if (extent != 1) extents.push_back(extent);
  }
  return extents.size() < 2 ? Shape() : extents;
}

ShapeKey hash_extents(const Shape& extents) {
  if (extents.empty()) return CheckRecord::any_shape;
  Hash hash;
  for (const std::int64_t extent : extents) hash.add(extent);
  return static_cast<ShapeKey>(1 + hash.value() % (CheckRecord::different_shapes - 1));
}

ShapeKey row_key(const Shape& extents) {
  return extents.empty() ? CheckRecord::any_shape : hash_extents(Shape(extents.back()));
}

}  // namespace

bool shapes_match(const Shape& a, const Shape& b) {
  const Shape first = squeezed(a);
  const Shape second = squeezed(b);
  return first.empty() || second.empty() || first == second;
}

ShapeKey shape_key(const Shape& shape) { return hash_extents(squeezed(shape)); }

ShapeKey BlockShapes::block_key(const Shape& block) const {
  return sizes_ == Sizes::counted ? row_key(squeezed(block)) : shape_key(block);
}

ShapeKey BlockShapes::key_within(const Shape& whole) const {
  const Shape extents = squeezed(whole);
  if (sizes_ == Sizes::counted) {
    const bool has_flat_blocks = extents.size() == 2 && extents[0] == ranks_;
    return has_flat_blocks ? CheckRecord::any_shape : row_key(extents);
  }
  // Several leading dimensions may count the ranks, as for a grid of them.
  Shape block = extents;
  std::int64_t parts = ranks_;
  for (std::int64_t& extent : block) {
    const std::int64_t divisor = std::min(parts, extent);
    if (std::max(parts, extent) % divisor != 0) return hash_extents(extents);  // No block has it.
    parts /= divisor;
    extent /= divisor;
  }
  return shape_key(block);
}

void throw_block_shape_error(Name name, const Layout& input, const Layout& output) {
  fail(
      "{}: the input is {} and the output {}, whose blocks differ in shape. Blocks are stacked or "
      "joined along the first dimension; {}",
      name.text, to_string(input), to_string(output), shape_remedy);
}

std::string describe_if_shaped(const char* role, const Layout& array) {
  return squeezed(array.shape()).empty() ? "" : fmt::format(", {} {}", role, to_string(array));
}

}  // namespace cohort::detail::comm
