#include "surrogate/onnx/writer.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include <protozero/pbf_builder.hpp>

#include "core/error/report.hpp"
#include "surrogate/onnx/schema.hpp"

namespace cohort::detail::surrogate::onnx {
namespace {

/// The first opset with Gelu, and its version of the format.
constexpr int written_opset = 20;
constexpr int written_ir_version = 9;

using Names = std::vector<std::string>;
using IntAttributes = std::vector<std::pair<const char*, std::int64_t>>;

std::int64_t type_number(DType dtype) {
  return std::ranges::find(element_types, dtype, &std::pair<std::int64_t, DType>::second)->first;
}

template <class T>
std::string raw_bytes(const std::vector<double>& values) {
  const std::vector<T> converted(values.begin(), values.end());
  return {reinterpret_cast<const char*>(converted.data()), converted.size() * sizeof(T)};
}

/// Writes each node's values as a matrix with a row for each sample.
class Exporter {
 public:
  Exporter(const Graph& graph, const surrogate::Description& description)
      : graph_(graph), description_(description), names_(graph.nodes.size()) {}

  std::string graph_bytes() {
    writer_.add_string(GraphField::name, "surrogate");
    Names outputs;
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      const Field& field = description_.inputs[i];
      const std::string name = declare(GraphField::input, field);
      const NodeId id = graph_.inputs[i];
      names_[id] = field.shape.size() == 1 ? name : reshape(name, {-1, graph_.width(id)});
    }
    for (const Field& field : description_.outputs)
      outputs.push_back(declare(GraphField::output, field));
    const std::vector<bool> live = graph_.live_nodes();
    for (std::size_t id = 0; id < live.size(); ++id) {
      if (live[id] && graph_.nodes[id].op != Op::input && graph_.nodes[id].op != Op::constant) {
        names_[id] = write(graph_.nodes[id]);
      }
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      std::vector<std::int64_t> shape{-1};
      for (const std::int64_t extent : description_.outputs[i].shape) shape.push_back(extent);
      const std::string rows = full(graph_.outputs[i]);
      add_node("Identity", {shape.size() == 2 ? rows : reshape(rows, shape)}, {}, outputs[i]);
    }
    return std::move(bytes_);
  }

 private:
  std::string unique(std::string name) {
    while (!used_.insert(name).second) name += "_out";
    return name;
  }

  std::string declare(GraphField role, const Field& field) {
    std::string name = unique(field.name);
    protozero::pbf_builder<ValueInfoField> info(writer_, role);
    info.add_string(ValueInfoField::name, name);
    protozero::pbf_builder<TypeField> type(info, ValueInfoField::type);
    protozero::pbf_builder<TensorTypeField> tensor(type, TypeField::tensor_type);
    tensor.add_int64(TensorTypeField::elem_type, type_number(description_.dtype));
    protozero::pbf_builder<ShapeField> shape(tensor, TensorTypeField::shape);
    protozero::pbf_builder<DimensionField>(shape, ShapeField::dim)
        .add_string(DimensionField::dim_param, "samples");
    for (const std::int64_t extent : field.shape) {
      protozero::pbf_builder<DimensionField>(shape, ShapeField::dim)
          .add_int64(DimensionField::dim_value, extent);
    }
    return name;
  }

  std::string tensor(const std::string& wanted, DType dtype, const Shape& shape,
                     const std::vector<double>& values) {
    if (bytes_.size() + values.size() * size_of(dtype) > (std::size_t{2047} << 20)) {
      fail("the model has over 2 GiB, which one ONNX file cannot hold");
    }
    std::string name = unique(wanted.empty() ? fmt::format("constant_{}", used_.size()) : wanted);
    protozero::pbf_builder<TensorField> message(writer_, GraphField::initializer);
    for (const std::int64_t extent : shape) message.add_int64(TensorField::dims, extent);
    message.add_int64(TensorField::data_type, type_number(dtype));
    message.add_string(TensorField::name, name);
    message.add_bytes(TensorField::raw_data, dtype == DType::int64 ? raw_bytes<std::int64_t>(values)
                                             : dtype == DType::float32 ? raw_bytes<float>(values)
                                                                       : raw_bytes<double>(values));
    return name;
  }

  std::string integers(const std::vector<std::int64_t>& values) {
    return tensor("", DType::int64, {values.size()},
                  std::vector<double>(values.begin(), values.end()));
  }

  std::string scalar(double value) { return tensor("", description_.dtype, {}, {value}); }

  std::string constant_name(ConstantId id, const Shape& shape) {
    std::string& name = constant_names_[{id, shape.size(), shape[0]}];
    if (name.empty()) {
      const Constant& constant = graph_.constants[id];
      std::vector<double> values(static_cast<std::size_t>(element_count(shape)));
      for (std::int64_t i = 0; i < std::ssize(values); ++i)
        values[i] = constant.values[i % constant.values.size()];
      name = tensor(constant.parameter, description_.dtype, shape, values);
    }
    return name;
  }

  std::string add_node(const char* op_type, const Names& inputs,
                       const IntAttributes& attributes = {}, std::string output = {}) {
    if (output.empty()) output = unique(fmt::format("{}_{}", op_type, used_.size()));
    protozero::pbf_builder<NodeField> node(writer_, GraphField::node);
    for (const std::string& input : inputs) node.add_string(NodeField::input, input);
    node.add_string(NodeField::output, output);
    node.add_string(NodeField::op_type, op_type);
    for (const auto& [name, value] : attributes) {
      protozero::pbf_builder<AttributeField> attribute(node, NodeField::attribute);
      attribute.add_string(AttributeField::name, name);
      attribute.add_int64(AttributeField::i, value);
      attribute.add_int64(AttributeField::type, int_attribute);
    }
    return output;
  }

  std::string reshape(const std::string& x, const std::vector<std::int64_t>& shape) {
    return add_node("Reshape", {x, integers(shape)});
  }

  std::string cast(const std::string& x, DType dtype) {
    return add_node("Cast", {x}, {{"to", type_number(dtype)}});
  }

  /// An operand of a node that broadcasts.
  std::string operand(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.op != Op::constant) return names_[id];
    const bool is_scalar = graph_.constants[node.constant].values.size() == 1;
    return constant_name(node.constant, {is_scalar ? 1 : node.width});
  }

  /// With a row for each sample, even if it is a constant.
  std::string full(NodeId id) {
    if (names_[id].empty()) {
      const std::string samples = add_node("Shape", {names_[graph_.inputs[0]]}, {{"end", 1}});
      const std::string shape =
          add_node("Concat", {samples, integers({graph_.width(id)})}, {{"axis", 0}});
      return add_node("Expand", {operand(id), shape});
    }
    return names_[id];
  }

  std::string write_linear(const Node& node) {
    const Layer& layer = node.layer;
    const bool has_runs = node.width != layer.width;
    const std::string x = full(node.operands[0]);
    Names inputs{
        has_runs ? reshape(x, {-1, layer.depth}) : x,
        constant_name(layer.weight, layer.is_depth_first ? Shape{layer.depth, layer.width}
                                                         : Shape{layer.width, layer.depth})};
    if (layer.bias != no_constant) inputs.push_back(constant_name(layer.bias, {layer.width}));
    const std::string y = add_node("Gemm", inputs, {{"transB", layer.is_depth_first ? 0 : 1}});
    return has_runs ? reshape(y, {-1, node.width}) : y;
  }

  std::string write_unary(Unary function, const std::string& x) {
    if (function == Unary::silu) return add_node("Mul", {x, add_node("Sigmoid", {x})});
    if (function == Unary::to_float32) return cast(cast(x, DType::float32), description_.dtype);
    // In the order of `Unary`.
    constexpr std::array names{"Relu",  "Tanh", "Sigmoid", "Gelu",  "",     "Softplus", "Exp",
                               "Log",   "Sqrt", "Erf",     "Abs",   "Sign", "Floor",    "Ceil",
                               "Round", "Sin",  "Cos",     "Tan",   "Asin", "Acos",     "Atan",
                               "Sinh",  "Cosh", "Asinh",   "Acosh", "Atanh"};
    static_assert(names.size() == static_cast<std::size_t>(Unary::to_float32));
    return add_node(names.at(static_cast<std::size_t>(function)), {x});
  }

  std::string write_binary(Binary function, const std::string& a, const std::string& b) {
    const auto comparison = [&](const char* name) {
      return cast(add_node(name, {a, b}), description_.dtype);
    };
    const auto where_negative = [&](const std::string& x) {
      const std::string scaled = add_node("Mul", {x, b});
      return add_node("Where", {add_node("Less", {a, scalar(0)}), scaled, a});
    };
    switch (function) {
      case Binary::add: return add_node("Add", {a, b});
      case Binary::subtract: return add_node("Sub", {a, b});
      case Binary::multiply: return add_node("Mul", {a, b});
      case Binary::divide: return add_node("Div", {a, b});
      case Binary::pow: return add_node("Pow", {a, b});
      case Binary::fmod: return add_node("Mod", {a, b}, {{"fmod", 1}});
      case Binary::min: return add_node("Min", {a, b});
      case Binary::max: return add_node("Max", {a, b});
      case Binary::less: return comparison("Less");
      case Binary::less_equal: return comparison("LessOrEqual");
      case Binary::equal: return comparison("Equal");
      case Binary::prelu: return where_negative(a);
      case Binary::elu: break;
    }
    return where_negative(add_node("Elu", {a}));
  }

  std::string write_gather(const Node& node) {
    Names parts;
    std::int64_t width = 0;
    for (const NodeId id : node.operands) {
      parts.push_back(full(id));
      width += graph_.width(id);
    }
    std::string x = parts.size() == 1 ? parts[0] : add_node("Concat", parts, {{"axis", 1}});
    if (!are_consecutive(node.indices)) {
      return add_node("Gather", {x, integers({node.indices.begin(), node.indices.end()})},
                      {{"axis", 1}});
    }
    if (node.width == width) return x;
    const std::int64_t first = node.indices[0];
    return add_node("Slice", {x, integers({first}), integers({first + node.width}), integers({1})});
  }

  std::string write(const Node& node) {
    const std::vector<NodeId>& in = node.operands;
    switch (node.op) {
      case Op::linear: return write_linear(node);
      case Op::unary: return write_unary(node.unary, full(in[0]));
      case Op::binary: {
        const std::string a = names_[in[1]].empty() ? full(in[0]) : operand(in[0]);
        return write_binary(node.binary, a, operand(in[1]));
      }
      case Op::select:
        return add_node("Where",
                        {cast(full(in[0]), DType::boolean), operand(in[1]), operand(in[2])});
      case Op::gather: return write_gather(node);
      case Op::reduce: {
        const std::string runs =
            reshape(full(in[0]), {-1, node.width, graph_.width(in[0]) / node.width});
        const char* const name = node.binary == Binary::add   ? "ReduceSum"
                                 : node.binary == Binary::min ? "ReduceMin"
                                                              : "ReduceMax";
        return add_node(name, {runs, integers({2})}, {{"keepdims", 0}});
      }
      default: fail("a gradient cannot be exported");
    }
  }

  const Graph& graph_;
  const surrogate::Description& description_;
  std::string bytes_;
  protozero::pbf_builder<GraphField> writer_{bytes_};
  Names names_;  ///< Of each node's matrix. Empty for a constant.
  std::set<std::string> used_;
  std::map<std::tuple<ConstantId, int, std::int64_t>, std::string> constant_names_;
};

}  // namespace

std::string export_model(const Graph& graph, const surrogate::Description& description) {
  std::string bytes;
  protozero::pbf_builder<ModelField> model(bytes);
  model.add_int64(ModelField::ir_version, written_ir_version);
  model.add_string(ModelField::producer_name, "cohort");
  model.add_message(ModelField::graph, Exporter(graph, description).graph_bytes());
  protozero::pbf_builder<OpsetField>(model, ModelField::opset_import)
      .add_int64(OpsetField::version, written_opset);
  return bytes;
}

}  // namespace cohort::detail::surrogate::onnx
