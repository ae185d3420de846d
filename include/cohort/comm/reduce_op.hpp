#pragma once

#include <cstdint>
#include <string>

namespace cohort {

/// How a reduction combines the ranks' elements. docs/collectives.md lists the dtypes of each.
enum class ReduceOp : std::uint8_t {
  sum,
  product,
  min,
  max,
  average,
  bit_and,
  bit_or,
  bit_xor,
  logical_and,
  logical_or,
  logical_xor,
};

std::string to_string(ReduceOp op);

}  // namespace cohort
