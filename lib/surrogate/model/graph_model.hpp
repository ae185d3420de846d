#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <cohort/surrogate/model.hpp>

#include "surrogate/graph/graph.hpp"

namespace cohort::detail::surrogate {

/// The named constants that an output depends on.
std::vector<ConstantId> parameters_of(const Graph& graph);

/// Runs a graph in Cohort's autograd, for training. `initial` gives each parameter's first value,
/// in their order. Dots in their names separate modules.
std::unique_ptr<surrogate::Model> make_graph_model(
    Graph graph, const surrogate::Description& description,
    const std::function<Tensor(const Constant&)>& initial);

/// A constant's values, in the description's dtype and on its device.
Tensor tensor_of(const Constant& constant, const surrogate::Description& description);

}  // namespace cohort::detail::surrogate
