#include "surrogate/model/graph_model.hpp"

#include <map>
#include <set>

#include <cohort/autograd/function.hpp>
#include <cohort/autograd/ops.hpp>

#include "surrogate/cpu/program.hpp"
#include "surrogate/model/fields.hpp"

namespace cohort::detail::surrogate {
namespace {

std::set<ConstantId> live_constants(const Graph& graph) {
  const std::vector<bool> live = graph.live_nodes();
  std::set<ConstantId> constants;
  for (std::size_t id = 0; id < live.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (live[id] && node.op == Op::constant) constants.insert(node.constant);
    if (live[id] && node.op == Op::linear) constants.insert({node.layer.weight, node.layer.bias});
  }
  constants.erase(no_constant);
  return constants;
}

template <class T>
std::vector<Tensor> evaluate_tensors(const Graph& graph, std::vector<Tensor> inputs) {
  const std::int64_t rows = inputs.front().size(0);
  std::vector<const T*> from;
  for (Tensor& input : inputs) {
    if (!input.is_contiguous()) input = input.clone();
    from.push_back(static_cast<const T*>(input.view().data()));
  }
  std::vector<Tensor> outputs;
  std::vector<T*> to;
  for (const NodeId id : graph.outputs) {
    outputs.push_back(Tensor::empty({rows, graph.width(id)}, dtype_of<T>));
    to.push_back(static_cast<T*>(outputs.back().mutable_view().data()));
  }
  evaluate(graph, rows, from, to);
  return outputs;
}

/// For a node that autograd has no operation for: the CPU engine runs it, and its gradient.
Tensor run_in_engine(Node node, std::vector<Tensor> operands) {
  const Device device = operands.front().device();
  const auto run = operands.front().dtype() == DType::float32 ? evaluate_tensors<float>
                                                              : evaluate_tensors<double>;
  Graph graph;
  std::vector<autograd::Saved> saved;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    operands[i] = operands[i].to(Device::cpu);
    node.operands[i] = graph.input(operands[i].size(1));
    saved.emplace_back(operands[i]);
  }
  graph.outputs = {graph.add(std::move(node))};
  const auto backward = [run, graph, saved](autograd::Backward& pass) {
    std::vector<Tensor> inputs;
    inputs.reserve(saved.size() + 1);
    for (const autograd::Saved& operand : saved) inputs.push_back(operand.get());
    inputs.push_back(pass.gradient());
    const std::vector<Tensor> results = run(with_gradients(graph), inputs);
    for (std::size_t i = 0; i < saved.size(); ++i) pass.give(i, results[i + 1]);
  };
  return autograd::record("surrogate", run(graph, operands).front(), operands, backward).to(device);
}

/// These two return an undefined tensor if autograd lacks the function.
Tensor apply_unary(Unary function, const Tensor& x) {
  switch (function) {
    case Unary::relu: return relu(x);
    case Unary::tanh: return tanh(x);
    case Unary::sigmoid: return sigmoid(x);
    case Unary::gelu: return gelu(x);
    case Unary::silu: return x * sigmoid(x);
    case Unary::exp: return exp(x);
    case Unary::log: return log(x);
    case Unary::sqrt: return sqrt(x);
    case Unary::abs: return abs(x);
    default: return {};
  }
}

Tensor apply_binary(Binary function, const Tensor& a, const Tensor& b) {
  switch (function) {
    case Binary::add: return a + b;
    case Binary::subtract: return a - b;
    case Binary::multiply: return a * b;
    case Binary::divide: return a / b;
    default: return {};
  }
}

class GraphModel final : public surrogate::Model {
 public:
  GraphModel(Graph graph, const surrogate::Description& description,
             const std::function<Tensor(const Constant&)>& initial)
      : graph_(std::move(graph)),
        outputs_(description.outputs),
        live_(graph_.live_nodes()),
        constants_(graph_.constants.size()),
        masks_(graph_.constants.size()),
        last_readers_(graph_.nodes.size()) {
    for (const ConstantId id : live_constants(graph_)) {
      const Constant& constant = graph_.constants[id];
      constants_[id] = constant.parameter.empty()
                           ? tensor_of(constant, description)
                           : add_parameter(constant.parameter, initial(constant));
      if (constant.keeps_zeros && !constant.parameter.empty()) {
        masks_[id] = mask_of(constant, description);
      }
    }
    graph_.constants.clear();
    for (std::size_t id = 0; id < live_.size(); ++id) {
      for (const NodeId operand : graph_.nodes[id].operands) last_readers_[operand] = id;
    }
    for (const NodeId output : graph_.outputs) last_readers_[output] = live_.size();
  }

  const nn::Module& module() const override { return module_; }

  std::vector<Tensor> forward(const std::vector<Tensor>& inputs,
                              const surrogate::ForwardOptions& /*options*/) override {
    Values values{graph_, inputs.front().size(0), std::vector<Tensor>(live_.size())};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      values.tensors[graph_.inputs[i]] = reshape(inputs[i], {values.samples, -1});
    }
    for (std::size_t id = 0; id < live_.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (!live_[id] || node.op == Op::input) continue;
      Tensor& result = values.tensors[id] = run_in_autograd(node, values);
      if (!result.defined()) result = run_in_engine(node, values.full(node.operands));
      for (const NodeId operand : node.operands) {
        if (last_readers_[operand] == id) values.tensors[operand] = {};
      }
    }
    std::vector<Tensor> results = values.full(graph_.outputs);
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = reshape(results[i], with_samples(values.samples, outputs_[i].shape));
    }
    return results;
  }

 private:
  /// A matrix for each node, which broadcasts to a row for each sample.
  struct Values {
    std::vector<Tensor> full(const std::vector<NodeId>& nodes) const {
      std::vector<Tensor> all;
      all.reserve(nodes.size());
      for (const NodeId id : nodes)
        all.push_back(expanded(tensors[id], {samples, graph.width(id)}));
      return all;
    }

    const Graph& graph;
    std::int64_t samples;
    std::vector<Tensor> tensors;
  };

  static Tensor expanded(const Tensor& x, const Shape& shape) {
    return x.shape() == shape ? x : x + Tensor::zeros(shape, x.dtype(), x.device());
  }

  static Tensor shaped(const Tensor& x, const Shape& shape) {
    return x.shape() == shape ? x : reshape(x, shape);
  }

  static Tensor mask_of(const Constant& constant, const surrogate::Description& description) {
    std::vector<double> flags = constant.values.to_vector();
    for (double& flag : flags) flag = flag != 0 ? 1 : 0;
    return tensor_of({Array(std::move(flags)), constant.shape, {}}, description);
  }

  /// What a mask hides gets no gradient, and so stays zero.
  Tensor masked(ConstantId id) const {
    return masks_[id].defined() ? constants_[id] * masks_[id] : constants_[id];
  }

  Tensor add_parameter(const std::string& name, const Tensor& value) {
    const std::size_t dot = name.find('.');
    if (dot == std::string::npos) return module_.register_parameter(name, value);
    const auto [child, is_new] = children_.try_emplace(name.substr(0, dot));
    if (is_new) module_.register_module(child->first, child->second);
    return child->second.register_parameter(name.substr(dot + 1), value);
  }

  Tensor run_linear(const Node& node, const Tensor& x) const {
    const Layer& layer = node.layer;
    const Tensor stored = masked(layer.weight);
    const Tensor weight = layer.is_depth_first
                              ? transpose(shaped(stored, {layer.depth, layer.width}))
                              : shaped(stored, {layer.width, layer.depth});
    const Tensor bias =
        layer.bias == no_constant ? Tensor() : shaped(masked(layer.bias), {layer.width});
    const Tensor runs = shaped(x, {x.numel() / layer.depth, layer.depth});
    return shaped(linear(runs, weight, bias), {x.size(0), node.width});
  }

  /// Undefined if autograd has no operation for the node.
  Tensor run_in_autograd(const Node& node, const Values& values) const {
    const auto operand = [&](std::size_t i) { return values.tensors[node.operands[i]]; };
    switch (node.op) {
      case Op::constant: {
        Tensor row = reshape(masked(node.constant), {1, -1});
        if (row.numel() == 1) return row;
        return reshape(expanded(row, {node.width / row.numel(), row.numel()}), {1, -1});
      }
      case Op::linear: return run_linear(node, values.full(node.operands).front());
      case Op::unary: return apply_unary(node.unary, operand(0));
      case Op::binary: return apply_binary(node.binary, operand(0), operand(1));
      case Op::gather: {
        if (!are_consecutive(node.indices)) return {};
        const std::vector<Tensor> parts = values.full(node.operands);
        Tensor x = parts.size() == 1 ? parts.front() : concatenate(parts, 1);
        const std::int64_t first = node.indices.front();
        return x.size(1) == node.width ? x : slice(x, 1, first, first + node.width);
      }
      case Op::reduce:
        if (node.binary != Binary::add) return {};
        return sum(reshape(values.full(node.operands).front(), {values.samples, node.width, -1}),
                   {2});
      default: return {};
    }
  }

  Graph graph_;
  std::vector<surrogate::Field> outputs_;
  std::vector<bool> live_;
  nn::Module module_;
  std::map<std::string, nn::Module> children_;
  std::vector<Tensor> constants_;
  std::vector<Tensor> masks_;  ///< Undefined for most constants.
  std::vector<std::size_t> last_readers_;
};

}  // namespace

std::vector<ConstantId> parameters_of(const Graph& graph) {
  std::vector<ConstantId> parameters;
  for (const ConstantId id : live_constants(graph)) {
    if (!graph.constants[id].parameter.empty()) parameters.push_back(id);
  }
  return parameters;
}

std::unique_ptr<surrogate::Model> make_graph_model(
    Graph graph, const surrogate::Description& description,
    const std::function<Tensor(const Constant&)>& initial) {
  return std::make_unique<GraphModel>(std::move(graph), description, initial);
}

Tensor tensor_of(const Constant& constant, const surrogate::Description& description) {
  const Tensor values = Tensor::from(constant.values.to_vector(), constant.shape);
  return cast(values, description.dtype).to(description.device);
}

}  // namespace cohort::detail::surrogate
