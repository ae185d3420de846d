#include "surrogate/model/dense_model.hpp"

#include <cmath>
#include <span>

#include "surrogate/model/fields.hpp"
#include "surrogate/model/graph_model.hpp"

namespace cohort::detail::surrogate {
namespace {

using surrogate::Field;

/// The widths of the joined inputs, the hidden layers and the joined outputs.
std::vector<std::int64_t> widths_of(const SurrogateConfig& config) {
  std::vector<std::int64_t> widths{total_size(config.description.inputs)};
  for (const std::int64_t width : config.hidden) widths.push_back(width);
  widths.push_back(total_size(config.description.outputs));
  return widths;
}

}  // namespace

Graph dense_graph(const SurrogateConfig& config) {
  Graph graph;
  for (const Field& field : config.description.inputs) graph.input(element_count(field.shape));
  NodeId x = graph.join(graph.inputs);
  const std::vector<std::int64_t> widths = widths_of(config);
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    const std::string name = std::to_string(2 * i);
    const ConstantId weight =
        graph.add_constant({{}, {widths[i + 1], widths[i]}, name + ".weight"});
    const ConstantId bias = graph.add_constant({{}, {widths[i + 1]}, name + ".bias"});
    if (i > 0) x = graph.apply(config.activation, x);
    x = graph.linear(x, {weight, bias, widths[i], widths[i + 1]});
  }
  std::int64_t first = 0;
  for (const Field& field : config.description.outputs) {
    graph.outputs.push_back(graph.slice(x, first, element_count(field.shape)));
    first += element_count(field.shape);
  }
  return graph;
}

std::unique_ptr<surrogate::Model> make_dense_model(const SurrogateConfig& config) {
  const surrogate::Description& description = config.description;
  Generator generator(description.seed);
  double bound = 0;  // A bias has that of the weight before it.
  return make_graph_model(dense_graph(config), description, [&](const Constant& constant) {
    if (constant.shape.size() == 2) bound = 1 / std::sqrt(static_cast<double>(constant.shape[1]));
    return Tensor::uniform(constant.shape, -bound, bound, description.dtype, description.device,
                           generator);
  });
}

std::vector<DenseLayer> dense_layers(const SurrogateConfig& config, const NamedTensors& state) {
  const std::vector<std::int64_t> widths = widths_of(config);
  std::vector<DenseLayer> layers;
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    const std::string name = std::to_string(2 * i);
    layers.push_back({find_tensor(state, name + ".weight", {widths[i + 1], widths[i]}),
                      find_tensor(state, name + ".bias", {widths[i + 1]})});
  }
  return layers;
}

// In float64 on the host, and in one order, so that all ranks and devices get the same bits.
void rescale(const std::vector<DenseLayer>& layers, const Rescaling& rescaling) {
  const auto first_output = static_cast<std::size_t>(layers.front().weight.size(1));
  const auto& [scales, offsets] = rescaling;
  for (const DenseLayer& layer : layers) {
    const bool is_first = &layer == &layers.front();
    const bool is_last = &layer == &layers.back();
    if (!is_first && !is_last) continue;
    std::vector<double> weights = layer.weight.to_vector<double>();
    std::vector<double> biases = layer.bias.to_vector<double>();
    const std::size_t width = weights.size() / biases.size();
    for (std::size_t unit = 0; unit < biases.size(); ++unit) {
      const std::span row(&weights[unit * width], width);
      for (std::size_t i = 0; is_first && i < width; ++i) {
        biases[unit] += row[i] * offsets[i];
        row[i] *= scales[i];
      }
      if (!is_last) continue;
      const std::size_t output = first_output + unit;
      biases[unit] = (biases[unit] - offsets[output]) / scales[output];
      for (double& weight : row) weight /= scales[output];
    }
    layer.weight.copy_from(Tensor::from(weights, layer.weight.shape()));
    layer.bias.copy_from(Tensor::from(biases));
  }
}

}  // namespace cohort::detail::surrogate
