#pragma once

#include <string>

#include <cohort/surrogate/description.hpp>

#include "surrogate/graph/graph.hpp"

namespace cohort::detail::surrogate::onnx {

/// The bytes of an ONNX model that takes any number of samples, with the description's fields and
/// dtype. The graph has no gradient nodes. Throws `ArgumentError` if it is too large for one file.
std::string export_model(const Graph& graph, const surrogate::Description& description);

}  // namespace cohort::detail::surrogate::onnx
