#pragma once

#include <memory>
#include <vector>

#include <cohort/surrogate/model.hpp>

#include "surrogate/graph/graph.hpp"
#include "surrogate/model/config.hpp"
#include "surrogate/model/statistics.hpp"

namespace cohort::detail::surrogate {

/// The fields, flattened and joined, through affine layers with an activation between each two.
/// The parameters are named as in PyTorch's `Sequential`: "0.weight", "0.bias", "2.weight"...
/// They have no values yet.
Graph dense_graph(const SurrogateConfig& config);

/// Initialises the weights as `nn::Linear` does, but leaves the process's generator alone.
std::unique_ptr<surrogate::Model> make_dense_model(const SurrogateConfig& config);

struct DenseLayer {
  Tensor weight;  ///< [outputs, inputs].
  Tensor bias;
};

/// The layers in such a model's state. Throws `ArgumentError` unless they are the configuration's.
std::vector<DenseLayer> dense_layers(const SurrogateConfig& config, const NamedTensors& state);

/// Changes the first and last layers so that they compute the same from and to newly standardised
/// values. `rescaling` covers each element of the inputs, and then of the outputs.
void rescale(const std::vector<DenseLayer>& layers, const Rescaling& rescaling);

}  // namespace cohort::detail::surrogate
