#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include <cohort/comm/group.hpp>
#include <cohort/surrogate/description.hpp>
#include <cohort/surrogate/samples.hpp>

namespace cohort::detail::surrogate {
class TrainerState;
}  // namespace cohort::detail::surrogate

namespace cohort::surrogate {

/// Trains one surrogate on all ranks' samples, from a solver's own arrays.
///
///     Trainer trainer = Trainer::from_file(world, "surrogate.json");
///     double loss = trainer.train({{t, /*sample_dim=*/0}, {p, 0}}, {heating, 0});
///     trainer.save("heating");
///
/// Arrays may be on the host or the GPU, wherever the model is, and need only last for the call.
/// Ranks may pass different numbers of samples, or none; every sample weighs the same. If a
/// collective call fails on one rank it throws on all, and changes nothing. One thread at a time
/// may use a trainer. Its floating-point traps are held off while the trainer computes.
/// docs/surrogates.md has the details.
class Trainer {
 public:
  /// Collective, with the same description on all ranks, as JSON text or in a file. A relative
  /// "model.file", which only rank 0 reads, starts from the working directory or from that file's.
  static Trainer from_json(const Group& group, std::string_view description);
  static Trainer from_file(const Group& group, const std::filesystem::path& description);

  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  /// Not collective.
  ~Trainer();

  /// Collective, and only before the first step. Adds these samples to the statistics of the
  /// fields that are standardised. `targets` may be `{}` if no output is. They are fixed from the
  /// first step on. Without this call, they follow the samples that the trainer is given.
  void fit_standardization(const Fields& inputs, const Fields& targets = {});

  /// Collective. Takes one step, and returns the mean loss over all ranks' samples from before it.
  /// If no rank has a sample, there is no step and the result is NaN. Throws `StateError` if the
  /// data has moved far from statistics that nobody fitted, and the model is not a dense one.
  double train(const Fields& inputs, const Fields& targets);

  /// Collective. Takes one step on the caller's own loss, the mean over all ranks' samples of a
  /// term for each. `output_gradients` holds each term's gradient by its sample's outputs, as
  /// `predict` gives them, not divided by any count.
  void train_with_gradient(const Fields& inputs, const Fields& output_gradients);

  /// Collective. The mean loss over all ranks' samples, with no step. NaN if there are none.
  double evaluate(const Fields& inputs, const Fields& targets);

  /// Writes the outputs for these inputs. Not collective. For a hot loop, use a `Predictor`.
  void predict(const Fields& inputs, const MutableFields& outputs);

  /// The learning rate of the next step.
  double lr() const;

  /// Collective, with the same value on all ranks. From now on, steps use this rate in place of
  /// the description's rate and schedule. It is saved, and `load` restores it or its absence.
  void set_lr(double lr);

  /// Collective. Writes the description, the weights, the statistics and the optimizer's state as
  /// a checkpoint in the directory `path`. After a crash, that holds the last save or this one.
  void save(const std::filesystem::path& path) const;

  /// Collective. Resumes from a save of the same fields and model, on any number of ranks.
  void load(const std::filesystem::path& path);

  /// Writes a dense or ONNX model as it is now, with its standardisation, as one ONNX file. Not
  /// collective: every rank has the same model, so call it on one.
  void export_onnx(const std::filesystem::path& path) const;

  /// Collective over `group`, in which each rank calls this or `Predictor::receive`. Sends the
  /// description, weights and statistics of `root`, which must be one of those that call this.
  void publish(const Group& group, int root) const;

  const Description& description() const;

  /// The steps taken so far, including those before a `load`.
  std::int64_t step_count() const;

 private:
  friend class Predictor;

  explicit Trainer(std::unique_ptr<detail::surrogate::TrainerState> state) noexcept;
  detail::surrogate::TrainerState& state() const;

  std::unique_ptr<detail::surrogate::TrainerState> state_;
};

}  // namespace cohort::surrogate
