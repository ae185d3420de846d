#pragma once

#include <vector>

#include "surrogate/graph/graph.hpp"

namespace cohort::detail::surrogate {

/// Whether the kernel takes a constant operand as it is. The others need it copied into a tile.
inline bool reads_constants(Op op) {
  return op == Op::binary || op == Op::select || op == Op::gather;
}

/// Which nodes of a graph run, and which buffer each writes. A buffer is used again once nothing
/// will read its value, and element-wise nodes work in place.
struct Schedule {
  struct Step {
    NodeId node;
    bool rectifies;  ///< A product that also does the ReLU after it.
  };

  explicit Schedule(const Graph& graph);

  /// The numbers in one row of all buffers.
  std::int64_t row_size() const;

  std::vector<Step> steps;
  std::vector<std::int32_t> buffers;  ///< For each node, or -1.
  std::vector<std::int64_t> buffer_widths;
  std::int64_t weight_count = 0;
};

}  // namespace cohort::detail::surrogate
