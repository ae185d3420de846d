#include "surrogate/onnx/importer.hpp"

#include <algorithm>
#include <set>

#include "core/error/report.hpp"
#include "surrogate/onnx/operators.hpp"

namespace cohort::detail::surrogate::onnx {
namespace {

/// Earlier opsets broadcast by other rules.
constexpr std::int64_t first_opset = 7;
constexpr std::string_view branch_operator = "If";
constexpr std::string_view map_operator = "SequenceMap";

Operators all_operators() {
  Operators operators = math_operators();
  operators.merge(layer_operators());
  operators.merge(shape_operators());
  return operators;
}

/// Runs `body`, and starts the message of any error with `subject()`.
template <class Subject, class Body>
void blaming(Subject subject, Body body) {
  try {
    body();
  } catch (const MixesSamples& error) {
    fail<MixesSamples>("{}: {}", subject(), error.what());
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}: {}", subject(), error.what());
  } catch (const Error& error) {
    fail<IoError>("{}: {}", subject(), error.what());
  }
}

std::string node_in_words(const NodeProto& node) {
  if (node.name.empty() && !node.outputs.empty()) {
    return fmt::format("the {} node that gives '{}'", node.op_type, node.outputs.front());
  }
  return fmt::format("the {} node '{}'", node.op_type, node.name);
}

/// The names that a graph or a function's body can use.
struct Scope {
  const Value& at(std::string_view name) const {
    if (const auto found = values.find(name); found != values.end()) return found->second;
    if (outer == nullptr) fail<IoError>("'{}' is used before it is defined", name);
    return outer->at(name);
  }

  std::int64_t opset;
  std::int64_t depth = 0;
  const Scope* outer = nullptr;
  std::vector<AttributeProto> attributes{};  ///< Those of the function's caller.
  std::set<std::string_view> omitted{};      ///< The inputs that the caller left out.
  std::map<std::string_view, Value> values{};
};

class Importer {
 public:
  /// `batch_size` is the one that the model fixes, or 0.
  Importer(const ModelProto& model, ModelFiles& files, const Limits& limits,
           std::int64_t batch_size)
      : model_(model), files_(files), limits_(limits), builder_(batch_size, limits) {}

  /// With `is_batched` false, each input as a whole is one sample.
  ImportedModel import(const std::vector<ValueInfoProto>& inputs, bool is_batched) {
    ImportedModel result;
    is_batched_ = is_batched;
    Scope scope{model_.opset};
    for (const ValueInfoProto& info : inputs) {
      blaming([&] { return fmt::format("input '{}'", info.name); },
              [&] {
                result.inputs.push_back(field_of(info.name, scope.values[info.name] = input(info)));
              });
    }
    run_graph(model_.graph, scope);
    for (const ValueInfoProto& info : model_.graph.outputs) {
      blaming([&] { return fmt::format("output '{}'", info.name); },
              [&] { result.outputs.push_back(output(info.name, scope.at(info.name))); });
    }
    result.graph = std::move(builder_.graph());
    result.dtype = builder_.widest_dtype();
    require_few_copies(result.graph);
    std::map<std::string, int> repeats;
    for (Constant& constant : result.graph.constants) {
      std::string& name = constant.parameter;
      while (!name.empty() && repeats[name]++ > 0) name += fmt::format("'{}", repeats[name]);
    }
    return result;
  }

 private:
  /// A file can use the same bytes under many names and shapes, and the engine copies each.
  void require_few_copies(const Graph& graph) const {
    std::int64_t count = 0;
    std::set<std::tuple<ConstantId, std::int64_t, bool>> layouts;
    std::set<ConstantId> packed;
    for (const Constant& constant : graph.constants) count += constant.values.size();
    for (const Node& node : graph.nodes) {
      const Layer& layer = node.layer;
      if (node.op == Op::linear &&
          layouts.emplace(layer.weight, layer.depth, layer.is_depth_first).second &&
          !packed.insert(layer.weight).second) {
        count += layer.depth * layer.width;
      }
    }
    if (count > files_.bytes_read() + limits_.elements) {
      fail<Unsupported>("copies of its weights pass the limit of {} elements", limits_.elements);
    }
  }

  Value input(const ValueInfoProto& info) {
    Shape shape = *info.dims;
    int batch_axis = no_axis;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 0) fail<Unsupported>("it has no elements");
      if (shape[axis] > 0) continue;
      if (batch_axis != no_axis) {
        fail<Unsupported>(
            "more than one of its extents is not fixed. Export the model with only "
            "the batch dynamic");
      }
      batch_axis = axis;
    }
    if (is_batched_ && !shape.empty() && shape[0] == builder_.batch_size()) batch_axis = 0;
    if (batch_axis != no_axis) shape[batch_axis] = 1;
    return builder_.input(dtype_from(info.type), shape, batch_axis);
  }

  Field output(std::string_view name, Value y) {
    if (y.items || is_integer(y.dtype)) {
      fail<Unsupported>("it is {}", y.items ? "a sequence" : to_string(y.dtype));
    }
    const std::int64_t samples = builder_.batch_size();
    if (is_batched_ && y.batch_axis == no_axis && y.rank() > 0 && y.shape[0] == samples) {
      y = builder_.batched(y, 0, 1);
    }
    builder_.reserve(y.shape);
    builder_.graph().outputs.push_back(builder_.node_of(y));
    return field_of(name, y);
  }

  static Field field_of(std::string_view name, const Value& x) {
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axis != x.batch_axis || x.shape[axis] != 1) shape.push_back(x.shape[axis]);
    }
    if (shape.size() == Dims::capacity) fail<Unsupported>("it has too many dimensions");
    return {std::string(name), shape, Standardize::none, x.dtype};
  }

  void run_graph(const GraphProto& graph, Scope& scope) {
    if (graph.has_sparse_initializers) fail<Unsupported>("it has sparse weights");
    for (const std::string_view bytes : graph.initializers) {
      const TensorProto tensor = parse_tensor(bytes);
      if (tensor.dims.size() > Dims::capacity) {
        fail<Unsupported>("tensor '{}' has over {} dimensions", tensor.name, Dims::capacity);
      }
      scope.values[tensor.name] = value_of(tensor, files_);
    }
    run_nodes(graph.nodes, scope);
  }

  void run_nodes(const std::vector<NodeProto>& nodes, Scope& scope) {
    if (scope.depth > limits_.nesting) {
      fail<IoError>("functions and branches nest deeper than the limit of {}", limits_.nesting);
    }
    for (const NodeProto& node : nodes) {
      blaming([&] { return node_in_words(node); }, [&] { run_node(node, scope); });
    }
  }

  void run_node(const NodeProto& node, Scope& scope) {
    if (++node_count_ > limits_.nodes) {
      fail<Unsupported>("the model has more nodes than the limit of {}", limits_.nodes);
    }
    if (std::ssize(node.inputs) > limits_.operands) {
      fail<Unsupported>("it has more inputs than the limit of {}", limits_.operands);
    }
    Call call{builder_, files_, scope.opset, node.outputs.size()};
    for (const std::string_view name : node.inputs) {
      call.inputs.emplace_back();
      if (!name.empty() && !scope.omitted.contains(name)) call.inputs.back() = scope.at(name);
    }
    for (const AttributeProto& attribute : node.attributes) {
      const auto given =
          std::ranges::find(scope.attributes, attribute.reference, &AttributeProto::name);
      if (attribute.reference.empty()) {
        call.attributes.push_back(attribute);
      } else if (given != scope.attributes.end()) {
        call.attributes.push_back({attribute.name, {}, given->numbers, given->bytes});
      }
    }
    // A function's attributes are parsed again for each call, so the file's size is no bound.
    for (const AttributeProto& attribute : call.attributes) {
      if (scope.depth > 0) builder_.reserve({attribute.bytes.size() + attribute.numbers.size()});
    }
    std::vector<Value> results = results_of(node, call, scope);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size()) fail<Unsupported>("the native engine lacks its output {}", i);
      if (results[i].name.empty()) results[i].name = node.outputs[i];
      // Unlike its numbers, these are copied with a value.
      builder_.reserve({(results[i].name.size() + results[i].symbols.size()) / sizeof(double)});
      scope.values[node.outputs[i]] = std::move(results[i]);
    }
  }

  std::vector<Value> results_of(const NodeProto& node, Call& call, const Scope& scope) {
    if (const auto found = model_.functions.find(node.op_type); found != model_.functions.end()) {
      return run_function(found->second, call, scope);
    }
    if (node.op_type == branch_operator) return run_branch(call, scope);
    if (node.op_type == map_operator) return run_on_each(call, scope);
    const auto found = operators_.find(node.op_type);
    if (found == operators_.end()) fail<Unsupported>("the native engine lacks this operator");
    if (scope.opset < first_opset && !node.op_type.starts_with("ai.onnx.ml.")) {
      fail<Unsupported>("its opset, {}, is too old", scope.opset);
    }
    std::vector<Value> results{found->second(call)};
    for (const AttributeProto& attribute : call.attributes) {
      if (std::ranges::count(call.asked, attribute.name) == 0) {
        fail<Unsupported>("the native engine lacks its attribute '{}'", attribute.name);
      }
    }
    results.insert(results.end(), call.further_outputs.begin(), call.further_outputs.end());
    return results;
  }

  std::vector<Value> run_function(const FunctionProto& function, const Call& call,
                                  const Scope& caller) {
    const NodeProto& signature = function.signature;
    Scope scope{function.opset > 0 ? function.opset : caller.opset, caller.depth + 1, nullptr,
                call.attributes};
    for (const AttributeProto& fallback : signature.attributes)
      scope.attributes.push_back(fallback);
    for (std::size_t i = 0; i < signature.inputs.size(); ++i) {
      if (call.has(i)) {
        scope.values[signature.inputs[i]] = *call.inputs[i];
      } else {
        scope.omitted.insert(signature.inputs[i]);
      }
    }
    run_nodes(function.nodes, scope);
    std::vector<Value> results;
    results.reserve(signature.outputs.size());
    for (const std::string_view name : signature.outputs) results.push_back(scope.at(name));
    return results;
  }

  /// Exporters branch on shapes, which are known at load.
  std::vector<Value> run_branch(Call& call, const Scope& outer) {
    return run_subgraph(call.text(call.scalar(0) != 0 ? "then_branch" : "else_branch", {}), {},
                        outer);
  }

  /// PyTorch's `hstack` and its like map over their operands.
  std::vector<Value> run_on_each(Call& call, const Scope& outer) {
    if (call.inputs.size() != 1 || call.output_count != 1) {
      fail<Unsupported>("it has more than one input or output");
    }
    const std::string_view body = call.text("body", {});
    std::vector<Value> results;
    for (const Value& item : call.sequence(0)) {
      const std::vector<Value> outputs = run_subgraph(body, {item}, outer);
      if (outputs.size() != 1) fail<IoError>("its body must have one output");
      results.push_back(outputs.front());
    }
    return {sequence_of(builder_, std::move(results))};
  }

  std::vector<Value> run_subgraph(std::string_view bytes, const std::vector<Value>& inputs,
                                  const Scope& outer) {
    builder_.reserve({bytes.size()});
    const GraphProto graph = parse_graph(bytes);
    if (graph.inputs.size() < inputs.size()) fail<IoError>("its body lacks an input");
    Scope scope{outer.opset, outer.depth + 1, &outer, outer.attributes, outer.omitted};
    for (std::size_t i = 0; i < inputs.size(); ++i) scope.values[graph.inputs[i].name] = inputs[i];
    run_graph(graph, scope);
    std::vector<Value> results;
    results.reserve(graph.outputs.size());
    for (const ValueInfoProto& info : graph.outputs) results.push_back(scope.at(info.name));
    return results;
  }

  const Operators operators_ = all_operators();
  const ModelProto& model_;
  ModelFiles& files_;
  Limits limits_;
  Builder builder_;
  bool is_batched_ = true;
  std::int64_t node_count_ = 0;
};

/// A missing operator is the plainest reason to give, so it is looked for first.
void require_operators(const ModelProto& model) {
  const std::vector<std::string_view> names = operator_names();
  for (const NodeProto& node : model.graph.nodes) {
    if (!std::ranges::binary_search(names, std::string_view(node.op_type)) &&
        !model.functions.contains(node.op_type)) {
      fail<Unsupported>("{}: the native engine lacks this operator", node_in_words(node));
    }
  }
}

/// Older files list their weights among the inputs.
std::vector<ValueInfoProto> inputs_of(const GraphProto& graph) {
  std::set<std::string_view> weights;
  for (const std::string_view bytes : graph.initializers) weights.insert(parse_tensor(bytes).name);
  std::vector<ValueInfoProto> inputs;
  for (const ValueInfoProto& info : graph.inputs) {
    if (weights.contains(info.name)) continue;
    if (!info.dims) fail<Unsupported>("input '{}' is not a tensor with a shape", info.name);
    inputs.push_back(info);
  }
  return inputs;
}

}  // namespace

ImportedModel import_model(ModelFiles& files, const Limits& limits) {
  const ModelProto model = parse_model(files.bytes());
  require_operators(model);
  const std::vector<ValueInfoProto> inputs = inputs_of(model.graph);
  if (inputs.empty() || model.graph.outputs.empty())
    fail<IoError>("it has no inputs or no outputs");

  const auto is_dynamic = [](const ValueInfoProto& info) {
    return std::ranges::count(*info.dims, -1) > 0;
  };
  if (std::ranges::any_of(inputs, is_dynamic))
    return Importer(model, files, limits, 0).import(inputs, true);
  // A fixed batch is the first extent of the first matrix.
  const auto rank_up_to_two = [](const ValueInfoProto& info) {
    return std::min<std::size_t>(info.dims->size(), 2);
  };
  const std::vector<std::int64_t>& dims =
      *std::ranges::max_element(inputs, {}, rank_up_to_two)->dims;
  if (!dims.empty()) {
    try {
      return Importer(model, files, limits, std::max<std::int64_t>(dims[0], 1))
          .import(inputs, true);
    } catch (const MixesSamples&) {
      // A vector whose elements meet is one sample's, as when JAX's caller maps over the batch.
      if (dims.size() > 1) throw;
    }
  }
  return Importer(model, files, limits, 1).import(inputs, false);
}

std::vector<std::string_view> operator_names() {
  std::vector<std::string_view> names{branch_operator, map_operator};
  for (const auto& entry : all_operators()) names.push_back(entry.first);
  std::ranges::sort(names);
  return names;
}

}  // namespace cohort::detail::surrogate::onnx
