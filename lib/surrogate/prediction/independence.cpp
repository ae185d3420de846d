#include "surrogate/prediction/independence.hpp"

#include <algorithm>
#include <iterator>

namespace cohort::detail::surrogate {
namespace {

/// `names` has a space on either side of each.
bool is_among(const std::string& name, std::string_view names) {
  return names.find(' ' + name + ' ') != names.npos;
}

/// Their first operand has the samples, and any others are weights.
constexpr std::string_view samplewise_operators =
    " Abs AveragePool BatchNormalization Cast Celu Clip Conv ConvTranspose Cos DepthToSpace Elu Erf"
    " Exp Gelu GlobalAveragePool GlobalMaxPool GroupNormalization HardSigmoid HardSwish Identity"
    " InstanceNormalization LRN LeakyRelu Log LpPool MaxPool Mish Neg Relu Selu Sigmoid Sin "
    "Softplus"
    " Softsign SpaceToDepth Sqrt Tanh ";
constexpr std::string_view broadcasting_operators =
    " Add Div Equal Greater Less Max Min Mul PRelu Pow Sub Sum Where ";

class IndependenceProof {
 public:
  IndependenceProof(const onnx::ModelProto& model, onnx::ModelFiles& files)
      : model_(model), files_(files) {}

  bool holds() {
    const onnx::GraphProto& graph = model_.graph;
    for (const std::string_view bytes : graph.initializers) {
      const onnx::TensorProto tensor = onnx::parse_tensor(bytes);
      constants_[tensor.name] = tensor;
    }
    for (const onnx::ValueInfoProto& input : graph.inputs) {
      if (constants_.contains(input.name)) continue;
      if (!input.dims || input.dims->empty()) return false;
      if (ranks_.empty()) batch_ = input.dims->front();
      if (input.dims->front() != batch_ || batch_ < 1) return false;
      ranks_[input.name] = std::ssize(*input.dims);
    }
    return std::ranges::all_of(graph.nodes, [&](const auto& node) { return follow(node); }) &&
           std::ranges::all_of(graph.outputs, [&](const auto& y) { return rank_of(y.name) > 0; });
  }

 private:
  bool follow(const onnx::NodeProto& node) {
    if (node.outputs.size() != 1) return false;
    if (node.op_type == "Constant") {
      if (node.attributes.size() != 1 || node.attributes[0].name != "value") return false;
      constants_[node.outputs[0]] = onnx::parse_tensor(node.attributes[0].bytes);
      return true;
    }
    if (node.inputs.empty()) return false;
    if (node.op_type == "Identity" && constants_.contains(node.inputs[0])) {
      constants_[node.outputs[0]] = constants_[node.inputs[0]];
      return true;
    }
    return (ranks_[node.outputs[0]] = result_rank(node)) > 0;
  }

  /// 0 if the result is not known to have independent samples on its first axis.
  std::int64_t result_rank(const onnx::NodeProto& node) {
    const std::string& type = node.op_type;
    if (is_among(type, broadcasting_operators)) return broadcast_rank(node.inputs);
    const std::int64_t rank = rank_of(node.inputs[0]);
    const auto is_inner = [&](double axis) { return (axis < 0 ? axis + rank : axis) > 0; };
    if (type == "Concat") {
      const auto has_samples = [&](std::string_view name) { return rank_of(name) > 0; };
      return std::ranges::all_of(node.inputs, has_samples) && is_inner(number(node, "axis", 0))
                 ? rank
                 : 0;
    }
    if (type == "Gather" && constants_.contains(node.inputs[0]) && number(node, "axis", 0) == 0) {
      const std::int64_t indices = rank_of(node.inputs.at(1));
      return indices > 0 ? indices + std::ssize(constants_[node.inputs[0]].dims) - 1 : 0;
    }
    const auto is_weight = [&](std::string_view x) { return x.empty() || constants_.contains(x); };
    if (rank == 0 || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_weight)) return 0;
    if (is_among(type, samplewise_operators))
      return number(node, "training_mode", 0) == 0 ? rank : 0;
    if (is_among(type, " LayerNormalization LogSoftmax Softmax ")) {
      return is_inner(number(node, "axis", -1)) ? rank : 0;
    }
    if (type == "Flatten") return number(node, "axis", 1) == 1 ? 2 : 0;
    if (type == "MatMul")
      return rank > 1 && constants_[node.inputs.at(1)].dims.size() == 2 ? rank : 0;
    if (type == "Gemm") {
      const bool has_plain_bias =
          node.inputs.size() < 3 || constants_[node.inputs[2]].dims.size() < 2;
      return number(node, "transA", 0) == 0 && has_plain_bias ? 2 : 0;
    }
    if (type == "Transpose") return number(node, "perm", 1) == 0 ? rank : 0;
    if (type == "Reshape") {
      const std::vector<double> shape = numbers(node, "shape", 1);
      return !shape.empty() && (shape[0] == 0 || shape[0] == batch_) ? std::ssize(shape) : 0;
    }
    if (type == "Resize" && numbers(node, "axes").empty()) {
      const std::vector<double> roi = numbers(node, {}, node.inputs.size() > 2 ? 1 : SIZE_MAX);
      const std::vector<double> last = numbers(node, {}, node.inputs.size() - 1);
      const double same = node.inputs.size() == 4 ? batch_ : 1;  // A size, or else a scale.
      return roi.empty() && !last.empty() && last[0] == same ? rank : 0;
    }
    if (is_among(type, " ReduceMax ReduceMean ReduceMin ReduceSum ")) {
      const std::vector<double> axes = numbers(node, "axes", 1);
      if (axes.empty() || !std::ranges::all_of(axes, is_inner)) return 0;
      return number(node, "keepdims", 1) != 0 ? rank : rank - std::ssize(axes);
    }
    return 0;
  }

  /// Samples must meet their own, and a constant must be the same for each.
  std::int64_t broadcast_rank(const std::vector<std::string_view>& operands) {
    std::int64_t rank = 0;
    for (const std::string_view name : operands) rank = std::max(rank, rank_of(name));
    for (const std::string_view name : operands) {
      if (rank_of(name) == rank) continue;
      if (!constants_.contains(name)) return 0;
      const std::vector<std::int64_t>& dims = constants_[name].dims;
      if (std::ssize(dims) > rank || (std::ssize(dims) == rank && dims[0] != 1)) return 0;
    }
    return rank;
  }

  std::int64_t rank_of(std::string_view name) const {
    const auto found = ranks_.find(name);
    return found == ranks_.end() ? 0 : found->second;
  }

  /// Those of an attribute, or else of a constant operand.
  std::vector<double> numbers(const onnx::NodeProto& node, std::string_view attribute,
                              std::size_t operand = SIZE_MAX) {
    const auto found = std::ranges::find(node.attributes, attribute, &onnx::AttributeProto::name);
    if (found != node.attributes.end()) return found->numbers;
    if (operand >= node.inputs.size() || node.inputs[operand].empty()) return {};
    return files_.values_of(constants_[node.inputs[operand]]).to_vector();
  }

  double number(const onnx::NodeProto& node, std::string_view attribute, double fallback) {
    const auto found = std::ranges::find(node.attributes, attribute, &onnx::AttributeProto::name);
    if (found == node.attributes.end()) return fallback;
    return found->numbers.empty() ? 0 : found->numbers[0];  // Writers may leave out a zero.
  }

  const onnx::ModelProto& model_;
  onnx::ModelFiles& files_;
  std::int64_t batch_ = 0;
  std::map<std::string_view, onnx::TensorProto> constants_;
  std::map<std::string_view, std::int64_t> ranks_;  ///< Of the values that have the samples.
};

}  // namespace

bool has_independent_samples(const onnx::ModelProto& model, onnx::ModelFiles& files) {
  return IndependenceProof(model, files).holds();
}

}  // namespace cohort::detail::surrogate
