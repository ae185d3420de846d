#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <cohort/data_parallel/distributed_data_parallel.hpp>
#include <cohort/surrogate/model.hpp>

#include "comm/internal.hpp"
#include "surrogate/model/config.hpp"
#include "surrogate/model/scaler.hpp"
#include "surrogate/model/snapshot.hpp"
#include "surrogate/training/follower.hpp"

namespace cohort {
class Checkpointer;
}

namespace cohort::detail::surrogate {

/// The implementation of `Trainer`, whose documentation covers these functions too.
class TrainerState {
 public:
  using Fields = surrogate::Fields;

  /// What the arrays beside the inputs are.
  enum class Given : std::uint8_t { targets, gradients };

  /// Collective. `file` is the contents of "model.file".
  TrainerState(const Group& group, comm::Name name, SurrogateConfig config, std::string file);

  void fit(const Fields& inputs, const Fields& targets);
  double train(comm::Name name, const Fields& inputs, const Fields& given, Given kind);
  double evaluate(const Fields& inputs, const Fields& targets);
  void predict(const Fields& inputs, const surrogate::MutableFields& outputs);
  double lr() const { return lr_ ? *lr_ : config_.lr * config_.schedule(steps_); }
  void set_lr(double lr);

  // These two are in saves.cpp.
  void save(const std::filesystem::path& path);
  void load(const std::filesystem::path& path);

  void export_onnx(const std::filesystem::path& path) const;

  /// It may share the weights' memory, so use it before the next step.
  Snapshot snapshot() const;

  const surrogate::Description& description() const noexcept { return config_.description; }
  std::int64_t steps() const noexcept { return steps_; }

 private:
  class SavedEntry;

  /// A forward pass on all ranks.
  struct Pass {
    Tensor loss;  ///< The mean over this rank's samples.
    std::int64_t samples = 0;
    double all_samples = 0;
    double mean_loss = 0;
  };

  std::string signature() const;
  Scalers fitted_to(comm::Name name, const Fields& inputs, const Fields& targets) const;
  Pass forward(comm::Name name, const Scalers& scalers, const Fields& inputs, const Fields& given,
               Given kind, bool training);
  Tensor mean_loss(const Scalers& scalers, const std::vector<Tensor>& outputs,
                   const Fields& targets) const;
  /// Collective. The statistics of all ranks' samples for each input, and for each target if any.
  std::vector<FieldStatistics> measure(comm::Name name, const Scalers& scalers,
                                       const Fields& inputs, const Fields& given, Given kind,
                                       const Pass& pass) const;
  /// Computes the gradients of `weight` times the loss. Returns whether an optimizer can use them.
  bool backward(const Pass& pass, double weight);
  /// Collective. Throws if some rank's arrays hold NaN or infinity.
  void require_finite_arrays(comm::Name name, const Fields& inputs, const Fields& given,
                             Given kind) const;
  [[noreturn]] void refuse_overflow(comm::Name name, const Fields& inputs, const Fields& given,
                                    Given kind) const;
  void share_buffers(std::int64_t samples) const;
  Checkpointer checkpointer(comm::Name name, const std::filesystem::path& path);

  Group group_;
  SurrogateConfig config_;
  std::string file_;
  Scalers scalers_;
  std::optional<StatisticsFollower> follower_;  ///< If a step fitted them, and not the caller.
  std::unique_ptr<surrogate::Model> model_;
  std::unique_ptr<optim::Optimizer> optimizer_;
  std::optional<DistributedDataParallel> replicas_;
  std::int64_t steps_ = 0;
  std::optional<double> lr_;  ///< Once the caller has set one.
};

}  // namespace cohort::detail::surrogate
