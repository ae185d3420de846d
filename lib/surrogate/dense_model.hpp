#pragma once

#include <memory>
#include <vector>

#include <cohort/surrogate/model.hpp>

#include "surrogate/recipe.hpp"

namespace cohort::detail {

/// The fields, flattened and joined, through affine layers with an activation between each two.
/// The parameters are named as in PyTorch's `Sequential`: "0.weight", "0.bias", "2.weight"...
std::unique_ptr<surrogate::Model> make_dense_model(const Recipe& recipe);

struct DenseLayer {
  Tensor weight;  ///< [outputs, inputs].
  Tensor bias;
};

/// The layers in such a model's state. Throws `ArgumentError` unless they are the recipe's.
std::vector<DenseLayer> dense_layers(const Recipe& recipe, const NamedTensors& state);

}  // namespace cohort::detail
