#include "surrogate/training/export.hpp"

#include "core/error/report.hpp"
#include "io/file.hpp"
#include "surrogate/model/native_model.hpp"
#include "surrogate/onnx/writer.hpp"

namespace cohort::detail::surrogate {
namespace {

/// A graph that maps the caller's units to the caller's units.
Graph with_standardization(Graph model, const Scalers& scalers) {
  Graph graph;
  graph.constants = std::move(model.constants);
  const auto apply = [&](Binary function, NodeId x, std::vector<double> values) {
    const std::int64_t width = graph.width(x);
    const ConstantId constant = graph.add_constant({Array(std::move(values)), {width}, {}});
    return graph.apply(function, x, graph.repeat(constant, width));
  };
  std::vector<NodeId> moved(model.nodes.size());
  for (std::size_t i = 0; i < model.inputs.size(); ++i) {
    const Scaler& scaler = scalers.inputs[i];
    NodeId& x = moved[model.inputs[i]] = graph.input(model.width(model.inputs[i]));
    if (!scaler.scales()) continue;
    x = apply(Binary::divide, apply(Binary::subtract, x, scaler.shifts()), scaler.spreads());
  }
  for (std::size_t id = 0; id < moved.size(); ++id) {
    Node& node = model.nodes[id];
    for (NodeId& operand : node.operands) operand = moved[operand];
    if (node.op != Op::input) moved[id] = graph.add(std::move(node));
  }
  for (std::size_t i = 0; i < model.outputs.size(); ++i) {
    const Scaler& scaler = scalers.outputs[i];
    NodeId& y = graph.outputs.emplace_back(moved[model.outputs[i]]);
    if (!scaler.scales()) continue;
    y = apply(Binary::add, apply(Binary::multiply, y, scaler.spreads()), scaler.shifts());
  }
  return graph;
}

}  // namespace

void export_onnx(const SurrogateConfig& config, const Scalers& scalers, const Snapshot& snapshot,
                 const std::filesystem::path& path) {
  constexpr std::string_view operation = "Trainer::export_onnx";
  const surrogate::Description& description = config.description;
  if (!is_native_kind(description.kind)) {
    fail("{}: the model's kind is '{}', but only dense and ONNX models can be exported", operation,
         description.kind);
  }
  scalers.require_fitted(operation);
  try {
    const std::string bytes = onnx::export_model(
        with_standardization(trained_graph(config, snapshot), scalers), description);
    io::AtomicFile file(path);
    file.write(bytes.data(), bytes.size());
    file.commit();
  } catch (const ArgumentError& error) {
    fail("{}: {}", operation, error.what());
  } catch (const IoError& error) {
    fail<IoError>("{}: '{}': {}", operation, path.string(), error.what());
  }
}

}  // namespace cohort::detail::surrogate
