#include "surrogate/model/native_model.hpp"

#include <algorithm>

#include "core/error/report.hpp"
#include "surrogate/model/dense_model.hpp"
#include "surrogate/model/fields.hpp"
#include "surrogate/model/file_format.hpp"
#include "surrogate/model/graph_model.hpp"
#include "surrogate/onnx/importer.hpp"
#include "tensor/value_checks.hpp"

namespace cohort::detail::surrogate {
namespace {

/// The graph's nodes in the order of the description's fields: by name if both have the same
/// names, and otherwise by position.
std::vector<NodeId> match_fields(std::string_view role, const std::vector<Field>& described,
                                 const std::vector<Field>& found,
                                 const std::vector<NodeId>& nodes) {
  if (described.size() != found.size()) {
    fail("the model has {} {}s, but the description has {}", found.size(), role, described.size());
  }
  const auto named = [&](const Field& field) {
    return std::ranges::find(found, field.name, &Field::name);
  };
  const bool by_name = std::ranges::all_of(
      described, [&](const Field& field) { return named(field) != found.end(); });
  const auto extents = [](const Field& field) {
    std::vector<std::int64_t> all(field.shape.begin(), field.shape.end());
    std::erase(all, 1);
    return all;
  };
  std::vector<NodeId> ordered;
  for (const Field& field : described) {
    const std::size_t index = by_name ? named(field) - found.begin() : ordered.size();
    if (extents(field) != extents(found[index])) {
      fail("the model's {} '{}' has the shape {}, but the description's '{}' has {}", role,
           found[index].name, to_string(found[index].shape), field.name, to_string(field.shape));
    }
    ordered.push_back(nodes[index]);
  }
  return ordered;
}

Graph imported_graph(const surrogate::Description& description, std::string_view file) {
  try {
    onnx::ModelFiles files = onnx::ModelFiles::from_bytes(std::string(file));
    auto [graph, inputs, outputs, dtype] = onnx::import_model(files);
    graph.inputs = match_fields("input", description.inputs, inputs, graph.inputs);
    graph.outputs = match_fields("output", description.outputs, outputs, graph.outputs);
    return std::move(graph);
  } catch (const onnx::Unsupported& error) {
    fail("Trainer: 'model.file': {}. Only ONNX models that the native engine runs can be trained",
         error.what());
  } catch (const ArgumentError& error) {
    fail("Trainer: 'model.file': {}", error.what());
  } catch (const IoError& error) {
    fail<IoError>("Trainer: 'model.file': {}", error.what());
  }
}

}  // namespace

bool is_native_kind(std::string_view kind) { return kind == dense_kind || kind == onnx_kind; }

std::string read_onnx_file(const std::filesystem::path& path) {
  if (const FileFormat format = format_of_file(path); format != FileFormat::onnx) {
    fail<IoError>("it is {}, and not an ONNX model", format_in_words(format));
  }
  onnx::ModelFiles files(path);
  onnx::parse_model(files.bytes());
  return files.with_weights_embedded();
}

std::unique_ptr<surrogate::Model> make_native_model(const SurrogateConfig& config,
                                                    std::string_view file) {
  const surrogate::Description& description = config.description;
  if (description.kind == dense_kind) return make_dense_model(config);
  return make_graph_model(
      imported_graph(description, file), description,
      [&](const Constant& constant) { return tensor_of(constant, description); });
}

Graph trained_graph(const SurrogateConfig& config, const Snapshot& snapshot) {
  const surrogate::Description& description = config.description;
  Graph graph = description.kind == dense_kind ? dense_graph(config)
                                               : imported_graph(description, snapshot.file);
  for (const ConstantId id : parameters_of(graph)) {
    Constant& constant = graph.constants[id];
    const Tensor found = find_tensor(snapshot.weights, constant.parameter, constant.shape);
    if (const auto overflow = tensor::describe_overflow(found, description.dtype)) {
      fail("Predictor: a layer's parameter {}", *overflow);
    }
    const auto owner = std::make_shared<Tensor>(found.is_contiguous() ? found : found.clone());
    constant.values = {std::shared_ptr<const void>(owner, owner->view().data()), found.dtype(),
                       found.numel()};
  }
  return graph;
}

}  // namespace cohort::detail::surrogate
