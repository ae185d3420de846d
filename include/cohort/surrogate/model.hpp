#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <cohort/nn/module.hpp>
#include <cohort/surrogate/description.hpp>

namespace cohort::surrogate {

struct ForwardOptions {
  /// Whether layers such as dropout and batch norm behave as in training.
  bool training = false;
  /// For any random numbers. It depends only on the description's seed, the step and the rank.
  std::uint64_t seed = 0;
};

/// The network inside a trainer or a predictor, which do the rest: layouts, standardisation,
/// losses, data parallelism, steps, saves and publishing.
class Model {
 public:
  virtual ~Model() = default;

  /// The parameters and buffers, which are all the state that there is. The caller overwrites
  /// them in place, and may freeze them, but never moves or converts them.
  virtual const nn::Module& module() const = 0;

  /// Maps one tensor for each input field to one for each output field, recording in Cohort's
  /// autograd for whichever parameters and inputs require a gradient. A tensor is contiguous, has
  /// the description's dtype and device, and has the field's shape after a first dimension of at
  /// least one sample. A model is used for training by one thread at a time; one that is never
  /// trained may be called by many at once.
  virtual std::vector<Tensor> forward(const std::vector<Tensor>& inputs,
                                      const ForwardOptions& options) = 0;
};

/// What a model is made from. The references last only for the call.
struct ModelSource {
  /// For a predictor, its `device` is always the host.
  const Description& description;
  /// The contents of the file that "model.file" names, if any. Saves and `publish` carry them.
  std::string_view file;
  /// The object "model.options" as JSON text: "{}" if there is none.
  std::string_view options;
};

/// Makes a model on this rank alone, without communicating. It throws if the source is unfit.
using ModelFactory = std::function<std::unique_ptr<Model>(const ModelSource&)>;

/// Lets descriptions ask for `kind`, replacing any earlier factory of that name. "dense" and
/// "onnx" are built in and cannot be replaced; `cohort::libtorch` adds "torchscript". Thread-safe.
void register_model_kind(const std::string& kind, ModelFactory factory);

}  // namespace cohort::surrogate
