#pragma once

#include "surrogate/onnx/reader.hpp"

namespace cohort::detail::surrogate {

/// True only if every node is known to treat the samples of a fixed batch apart and alike, and to
/// keep them on the first axis. It knows the operators of convolutional networks and embeddings.
/// The model must be valid.
bool has_independent_samples(const onnx::ModelProto& model, onnx::ModelFiles& files);

}  // namespace cohort::detail::surrogate
