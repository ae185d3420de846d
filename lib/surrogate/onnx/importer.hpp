#pragma once

#include <string_view>
#include <vector>

#include <cohort/surrogate/description.hpp>

#include "surrogate/graph/graph.hpp"
#include "surrogate/onnx/reader.hpp"

namespace cohort::detail::surrogate::onnx {

/// What bounds the time and memory that a file can ask for. docs/onnx.md states the defaults.
struct Limits {
  std::int64_t nodes = 100'000;     ///< With the bodies of functions.
  std::int64_t operands = 1024;     ///< Of one node.
  std::int64_t nesting = 16;        ///< Of functions and branches.
  std::int64_t elements = 1 << 27;  ///< Of all nodes' results, for one sample.
};

struct ImportedModel {
  Graph graph;
  std::vector<Field> inputs;
  std::vector<Field> outputs;
  DType dtype = DType::float32;  ///< The widest that a sample's values have.
};

/// Throws `IoError` or `Unsupported`, with the cause alone.
ImportedModel import_model(ModelFiles& files, const Limits& limits = {});

/// The operators that it knows, in alphabetical order.
std::vector<std::string_view> operator_names();

}  // namespace cohort::detail::surrogate::onnx
