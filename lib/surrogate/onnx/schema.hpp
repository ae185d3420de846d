#pragma once

// The numbers that onnx.proto gives to the fields and types that Cohort uses.

#include <array>
#include <cstdint>
#include <utility>

#include <cohort/core/dtype.hpp>

namespace cohort::detail::surrogate::onnx {

enum class ModelField : std::uint32_t {
  ir_version = 1,
  producer_name = 2,
  graph = 7,
  opset_import = 8,
  functions = 25
};
enum class OpsetField : std::uint32_t { domain = 1, version = 2 };
enum class GraphField : std::uint32_t {
  node = 1,
  name = 2,
  initializer = 5,
  input = 11,
  output = 12,
  sparse_initializer = 15
};
enum class FunctionField : std::uint32_t {
  name = 1,
  input = 4,
  output = 5,
  node = 7,
  opset_import = 9,
  domain = 10,
  attribute_proto = 11,
  overload = 13
};
enum class NodeField : std::uint32_t {
  input = 1,
  output = 2,
  name = 3,
  op_type = 4,
  attribute = 5,
  domain = 7,
  overload = 8
};
enum class AttributeField : std::uint32_t {
  name = 1,
  f = 2,
  i = 3,
  s = 4,
  t = 5,
  g = 6,
  floats = 7,
  ints = 8,
  type = 20,
  ref_attr_name = 21
};
enum class TensorField : std::uint32_t {
  dims = 1,
  data_type = 2,
  float_data = 4,
  int32_data = 5,
  int64_data = 7,
  name = 8,
  raw_data = 9,
  double_data = 10,
  uint64_data = 11,
  external_data = 13,
  data_location = 14
};
enum class EntryField : std::uint32_t { key = 1, value = 2 };
enum class ValueInfoField : std::uint32_t { name = 1, type = 2 };
enum class TypeField : std::uint32_t { tensor_type = 1 };
enum class TensorTypeField : std::uint32_t { elem_type = 1, shape = 2 };
enum class ShapeField : std::uint32_t { dim = 1 };
enum class DimensionField : std::uint32_t { dim_value = 1, dim_param = 2 };

inline constexpr int float_attribute = 1;
inline constexpr int int_attribute = 2;

inline constexpr std::array<std::pair<std::int64_t, DType>, 13> element_types{{
    {1, DType::float32},
    {2, DType::uint8},
    {3, DType::int8},
    {4, DType::uint16},
    {5, DType::int16},
    {6, DType::int32},
    {7, DType::int64},
    {9, DType::boolean},
    {10, DType::float16},
    {11, DType::float64},
    {12, DType::uint32},
    {13, DType::uint64},
    {16, DType::bfloat16},
}};

}  // namespace cohort::detail::surrogate::onnx
