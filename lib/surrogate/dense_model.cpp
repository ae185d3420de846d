#include "surrogate/dense_model.hpp"

#include <cmath>
#include <span>

#include <cohort/autograd/ops.hpp>

#include "surrogate/fields.hpp"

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

Tensor activated(Activation activation, const Tensor& x) {
  switch (activation) {
    case Activation::relu: return relu(x);
    case Activation::tanh: return tanh(x);
    case Activation::sigmoid: return sigmoid(x);
    case Activation::gelu: return gelu(x);
    case Activation::silu: break;
  }
  return x * sigmoid(x);
}

class DenseModel final : public surrogate::Model {
 public:
  /// Initialises the weights as `nn::Linear` does, but leaves the process's generator alone.
  explicit DenseModel(const SurrogateConfig& config)
      : outputs_(config.description.outputs), activation_(config.activation) {
    const surrogate::Description& description = config.description;
    const std::vector<std::int64_t> widths = widths_of(config);
    Generator generator(description.seed);
    for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
      const nn::Module layer = module_.register_module(std::to_string(2 * i), nn::Module());
      const double bound = 1 / std::sqrt(static_cast<double>(widths[i]));
      const auto add = [&](std::string_view name, const Shape& shape) {
        return layer.register_parameter(
            name, Tensor::uniform(shape, -bound, bound, description.dtype, description.device,
                                  generator));
      };
      layers_.push_back({add("weight", {widths[i + 1], widths[i]}), add("bias", {widths[i + 1]})});
    }
  }

  const nn::Module& module() const override { return module_; }

  std::vector<Tensor> forward(const std::vector<Tensor>& inputs,
                              const surrogate::ForwardOptions& /*options*/) override {
    const std::int64_t samples = inputs.front().size(0);
    std::vector<Tensor> parts = inputs;
    for (Tensor& part : parts) part = reshape(part, {samples, -1});
    Tensor x = parts.size() == 1 ? parts.front() : concatenate(parts, 1);
    for (const DenseLayer& layer : layers_) {
      x = linear(x, layer.weight, layer.bias);
      if (&layer != &layers_.back()) x = activated(activation_, x);
    }
    parts.clear();
    std::int64_t first = 0;
    for (const Field& field : outputs_) {
      const std::int64_t end = first + element_count(field.shape);
      const Tensor columns = outputs_.size() == 1 ? x : slice(x, 1, first, end);
      parts.push_back(reshape(columns, with_samples(samples, field.shape)));
      first = end;
    }
    return parts;
  }

 private:
  nn::Module module_;
  std::vector<DenseLayer> layers_;
  std::vector<Field> outputs_;
  Activation activation_;
};

}  // namespace

std::unique_ptr<surrogate::Model> make_dense_model(const SurrogateConfig& config) {
  return std::make_unique<DenseModel>(config);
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
