#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include <cohort/surrogate/description.hpp>
#include <cohort/surrogate/samples.hpp>

namespace cohort {
class Group;

namespace detail::surrogate {
class PredictorState;
}  // namespace detail::surrogate
}  // namespace cohort

namespace cohort::surrogate {

class Trainer;

struct PredictorOptions {
  /// How many calls can run at once, each in scratch memory of its own; more wait their turn.
  /// 0 means the host's hardware threads, and at least 16.
  int max_threads = 0;
};

/// What runs a predictor's model.
struct EngineInfo {
  /// "native", "onnxruntime", "torchscript", "aotinductor", or the kind of a model that runs
  /// through its own `forward`.
  std::string name;
  std::string reason;  ///< Why, for people to read.
};

/// Evaluates a trained surrogate or an ONNX model on host arrays, in a solver's hot loop. It needs
/// neither MPI nor a runtime, except to `receive`.
///
/// Any number of threads may call the const functions at once. In the native engine they take no
/// lock, allocate nothing and call no BLAS, and a sample's result does not depend on its batch.
///
/// `load`, `update` and `receive` may run meanwhile: a call uses the old weights or the new ones
/// throughout, and never waits for the change. They return once no call uses the old ones, and if
/// they throw, nothing has changed. New weights must be for the same fields. Moving, assigning or
/// destroying a predictor must wait until no other thread is using it.
class Predictor {
 public:
  /// Without weights: it throws `StateError` until it is given some.
  explicit Predictor(const PredictorOptions& options = {});

  /// With the weights of a save or a model's file, or those that a trainer has now.
  explicit Predictor(const std::filesystem::path& path, const PredictorOptions& options = {});
  explicit Predictor(const Trainer& trainer, const PredictorOptions& options = {});

  Predictor(Predictor&&) noexcept;
  Predictor& operator=(Predictor&&) noexcept;
  ~Predictor();

  /// Writes the outputs for these inputs. They may overwrite the inputs, at the cost of a copy if
  /// they may lie over those of other samples.
  void predict(const Fields& inputs, const MutableFields& outputs) const;

  /// Also takes the gradient of some function by the outputs, and writes its gradient by the
  /// inputs, both in the caller's units. Pass `{}` for `outputs` if they are not wanted.
  void predict_with_gradient(const Fields& inputs, const MutableFields& outputs,
                             const Fields& output_gradients,
                             const MutableFields& input_gradients) const;

  /// Takes the weights that `Trainer::save` wrote to the directory `path`, or a model's file:
  /// ONNX, TorchScript or AOTInductor. docs/model-files.md says which component each needs.
  void load(const std::filesystem::path& path);

  /// Takes the weights that a trainer in this process has now. Not collective, but no other thread
  /// may be using the trainer.
  void update(const Trainer& trainer);

  /// Collective, with `Trainer::publish` on the ranks that train. Takes the root's weights.
  void receive(const Group& group, int root);

  /// A copy of the description that came with the weights. It has the names, shapes and types of
  /// the fields, in the order in which calls take them.
  Description description() const;

  /// Which engine was chosen for the present weights, and why.
  EngineInfo engine() const;

  /// How many steps the weights had been trained for.
  std::int64_t step_count() const;

 private:
  detail::surrogate::PredictorState& state() const;

  std::unique_ptr<detail::surrogate::PredictorState> state_;
};

}  // namespace cohort::surrogate
