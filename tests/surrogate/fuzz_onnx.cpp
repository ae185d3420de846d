// A libFuzzer target: see scripts/fuzz.sh. Any file must be refused with an IoError or as
// unsupported, or else give a graph that runs, with its gradient, and whose export can be read.

#include <cstdint>
#include <vector>

#include "surrogate/cpu/program.hpp"
#include "surrogate/onnx/importer.hpp"
#include "surrogate/onnx/writer.hpp"

namespace {

using namespace cohort::detail::surrogate;

void run_once(const Graph& graph) {
  constexpr std::int64_t rows = 7;
  std::vector<std::vector<float>> arrays;
  std::vector<const float*> inputs;
  std::vector<float*> outputs;
  const auto add = [&](NodeId id) {
    return arrays.emplace_back(rows * graph.width(id), 0.5F).data();
  };
  inputs.reserve(graph.inputs.size());
  outputs.reserve(graph.outputs.size());
  for (const NodeId id : graph.inputs) inputs.push_back(add(id));
  for (const NodeId id : graph.outputs) outputs.push_back(add(id));
  evaluate(graph, rows, inputs, outputs);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  auto files = onnx::ModelFiles::from_bytes({reinterpret_cast<const char*>(data), size});
  onnx::ImportedModel model;
  try {
    files.with_weights_embedded();
    model = onnx::import_model(files, {.nodes = 500, .elements = 1 << 14});
  } catch (const cohort::IoError&) {
    return 0;
  } catch (const onnx::Unsupported&) {
    return 0;
  }
  run_once(with_gradients(model.graph));
  cohort::surrogate::Description description;
  description.inputs = model.inputs;
  description.outputs = model.outputs;
  onnx::parse_model(onnx::export_model(model.graph, description));
  return 0;
}
