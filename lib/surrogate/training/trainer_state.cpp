#include "surrogate/training/trainer_state.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/broadcast.hpp>
#include <cohort/optim/clip.hpp>

#include "core/error/report.hpp"
#include "surrogate/cpu/no_traps.hpp"
#include "surrogate/model/dense_model.hpp"
#include "surrogate/model/fields.hpp"
#include "surrogate/model/model_kinds.hpp"
#include "surrogate/training/collective_section.hpp"
#include "surrogate/training/export.hpp"

namespace cohort::detail::surrogate {
namespace {

const char* role_of(TrainerState::Given kind) {
  return kind == TrainerState::Given::targets ? "target" : "output gradient";
}

Tensor summed_loss(Loss loss, const Tensor& output, const Tensor& target) {
  if (loss == Loss::mse) return mse_loss(output, target, {.reduction = cohort::Reduction::sum});
  const Tensor error = output - target;
  if (loss == Loss::mae) return sum(abs(error));
  const Tensor bounded = clamp(error, -1, 1);
  return sum(bounded * (error - bounded / 2));
}

/// Puts a model's tensors back unless the step that may have changed them is taken.
class StateBackup {
 public:
  void add(const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) saved_.emplace_back(tensor, tensor.detach().clone());
  }

  void restore() const {
    const NoGrad no_grad;
    for (const auto& [tensor, copy] : saved_) tensor.copy_from(copy);
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> saved_;
};

}  // namespace

TrainerState::TrainerState(const Group& group, comm::Name name, SurrogateConfig config,
                           std::string file)
    : group_(group),
      config_(std::move(config)),
      file_(std::move(file)),
      scalers_(config_.description) {
  collective_section(group_, name, "", [&] {
    model_ = make_model(config_, file_);
    std::vector<Tensor> trainable = model_->module().parameters();
    std::erase_if(trainable, [](const Tensor& parameter) { return !parameter.requires_grad(); });
    if (trainable.empty()) fail("{}: the model has no parameters to train", name.text);
    optimizer_ = config_.make_optimizer(trainable);
  });
  // Rank 0 may have no samples, so its buffers will not do: see `share_buffers`.
  replicas_.emplace(group_, model_->module(), DataParallelOptions{.sync_buffers = false});
}

std::string TrainerState::signature() const { return fmt::format("after {} steps", steps_); }

Scalers TrainerState::fitted_to(comm::Name name, const Fields& inputs,
                                const Fields& targets) const {
  Scalers fitted = scalers_;
  std::vector<std::pair<Scaler*, Tensor>> collected;
  collective_section(group_, name, signature(), [&] {
    if (steps_ > 0) {
      fail<StateError>(
          "{}: the model has been trained for {} steps on the present statistics, which are now "
          "fixed{}. Fit them before the first step, and not again after a load",
          name.text, steps_, follower_ ? " unless the data moves away from them" : "");
    }
    ArrayCheck check(name.text);
    const auto collect = [&](std::string_view role, const std::vector<surrogate::Field>& fields,
                             const Fields& arrays, std::vector<Scaler>& scalers) {
      check.add(role, fields, arrays);
      require_finite(name.text, role, fields, arrays);
      for (std::size_t i = 0; i < scalers.size(); ++i) {
        collected.emplace_back(&scalers[i], scalers[i].collect(arrays.all()[i]));
      }
    };
    collect("input", description().inputs, inputs, fitted.inputs);
    if (!targets.all().empty() || std::ranges::any_of(fitted.outputs, &Scaler::scales)) {
      collect("target", description().outputs, targets, fitted.outputs);
    }
  });
  for (const auto& [scaler, values] : collected) scaler->fit(name.text, group_, values);
  return fitted;
}

void TrainerState::fit(const Fields& inputs, const Fields& targets) {
  const NoTraps no_traps;
  scalers_ = fitted_to("Trainer::fit_standardization", inputs, targets);
}

Tensor TrainerState::mean_loss(const Scalers& scalers, const std::vector<Tensor>& outputs,
                               const Fields& targets) const {
  Tensor total;
  std::int64_t elements = 0;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor target = scalers.outputs[i].to_model(targets.all()[i]);
    const Tensor term = summed_loss(config_.loss, outputs[i], target);
    total = total.defined() ? total + term : term;
    elements += target.numel();
  }
  return total / static_cast<double>(elements);
}

TrainerState::Pass TrainerState::forward(comm::Name name, const Scalers& scalers,
                                         const Fields& inputs, const Fields& given, Given kind,
                                         bool training) {
  Pass pass;
  std::array<double, 2> totals{};
  collective_section(group_, name, signature(), [&] {
    ArrayCheck check(name.text);
    check.add("input", description().inputs, inputs)
        .add(role_of(kind), description().outputs, given);
    pass.samples = check.samples();
    if (pass.samples == 0) {
      pass.loss = Tensor::zeros({}, description().dtype, description().device);
      return;
    }
    scalers.require_fitted(name.text);
    // Stream 0 gave the first weights.
    Generator seeds(description().seed, static_cast<std::uint64_t>(group_.rank()) + 1);
    seeds.advance(static_cast<std::uint64_t>(steps_));
    const std::vector<Tensor> outputs = run_model(
        name.text, *model_, description(), scalers.model_inputs(inputs), {training, seeds.next()});
    const auto samples = static_cast<double>(pass.samples);
    pass.loss = kind == Given::targets ? mean_loss(scalers, outputs, given)
                                       : scalers.contract(outputs, given) / samples;
    totals = {samples, samples * pass.loss.item()};
  });
  all_reduce(group_, totals);
  pass.all_samples = totals[0];
  pass.mean_loss = totals[0] > 0 ? totals[1] / totals[0] : std::numeric_limits<double>::quiet_NaN();
  return pass;
}

std::vector<FieldStatistics> TrainerState::measure(comm::Name name, const Scalers& scalers,
                                                   const Fields& inputs, const Fields& given,
                                                   Given kind, const Pass& pass) const {
  const std::size_t fields = kind == Given::targets ? scalers.size() : scalers.inputs.size();
  std::size_t size = 0;
  for (std::size_t i = 0; i < fields; ++i) size += 2 * scalers[i].statistics().pools();
  std::vector<double> totals(size);
  collective_section(group_, name, signature(), [&] {
    if (pass.samples == 0 || size == 0) return;
    std::vector<Tensor> sums;
    for (std::size_t i = 0; i < fields; ++i) {
      const std::size_t first_output = scalers.inputs.size();
      const auto& array = i < first_output ? inputs.all()[i] : given.all()[i - first_output];
      if (scalers[i].scales()) sums.push_back(scalers[i].sums(array));
    }
    totals = concatenate(sums, 0).to_vector<double>();
  });
  all_reduce(group_, totals);
  std::vector<FieldStatistics> batch;
  std::span<const double> rest = totals;
  for (std::size_t i = 0; i < fields; ++i) {
    batch.push_back(scalers[i].statistics_of(rest, static_cast<std::int64_t>(pass.all_samples)));
    rest = rest.subspan(2 * batch.back().pools());
  }
  return batch;
}

bool TrainerState::backward(const Pass& pass, double weight) {
  optimizer_->zero_grad();
  replicas_->set_sample_count(pass.samples);
  replicas_->track(weight < 1 ? pass.loss * weight : pass.loss).backward();
  const std::vector<Tensor>& parameters = optimizer_->parameters();
  const double norm = config_.max_grad_norm
                          ? optim::clip_grad_norm(parameters, *config_.max_grad_norm)
                          : optim::grad_norm(parameters);
  if (!std::isfinite(norm)) return false;
  // An optimizer's running squares would stay infinite, and freeze their weights without a word.
  const double clipped = std::min(norm, config_.max_grad_norm.value_or(norm));
  return description().dtype == DType::float64 ||
         clipped < std::sqrt(std::numeric_limits<float>::max());
}

void TrainerState::require_finite_arrays(comm::Name name, const Fields& inputs, const Fields& given,
                                         Given kind) const {
  collective_section(group_, name, signature(), [&] {
    require_finite(name.text, "input", description().inputs, inputs);
    require_finite(name.text, role_of(kind), description().outputs, given);
  });
}

// All ranks have the same loss and gradients, so the data is searched only when it must be.
void TrainerState::refuse_overflow(comm::Name name, const Fields& inputs, const Fields& given,
                                   Given kind) const {
  require_finite_arrays(name, inputs, given, kind);
  fail<StateError>(
      "{}: after {} steps the loss or its gradient overflows, though the arrays are finite, so "
      "this step was not taken. Standardise the fields, lower 'optimizer.lr' or set "
      "'max_grad_norm'",
      name.text, steps_);
}

/// All ranks take the buffers, such as batch-norm statistics, of the first rank with the most
/// samples.
void TrainerState::share_buffers(std::int64_t samples) const {
  const std::vector<Tensor> buffers = model_->module().buffers();
  if (buffers.empty()) return;
  const int last = group_.size() - 1;
  std::int64_t key = samples * group_.size() + (last - group_.rank());
  all_reduce(group_, key, ReduceOp::max);
  broadcast_coalesced(group_, buffers, last - static_cast<int>(key % group_.size()));
}

double TrainerState::train(comm::Name name, const Fields& inputs, const Fields& given, Given kind) {
  const NoTraps no_traps;
  const WithGrad with_grad;
  // These replace the trainer's own once the step has been taken.
  std::optional<Scalers> changed;
  std::optional<StatisticsFollower> follower;
  if (kind == Given::targets && !scalers_.are_fitted()) {
    changed = fitted_to(name, inputs, given);
    follower.emplace(*changed);
  }

  StateBackup backup;
  backup.add(model_->module().buffers());
  Pass pass;
  try {
    const Scalers& scalers = changed ? *changed : scalers_;
    pass = forward(name, scalers, inputs, given, kind, /*training=*/true);
    if (pass.all_samples == 0) return pass.mean_loss;
    const bool is_dense = description().kind == dense_kind;
    const double decay = follower_ ? follower_->largest_decay(lr()) : 0;
    const bool measures = follower_ && follower_->wants_batch(steps_, pass.mean_loss);
    if (measures || decay > 0) follower = follower_;
    std::optional<double> weight = 1;
    if (measures) {
      const std::vector<FieldStatistics> batch = measure(name, scalers, inputs, given, kind, pass);
      weight = follower->add(name.text, scalers, batch, steps_, pass.mean_loss);
      if (!weight) refuse_overflow(name, inputs, given, kind);
      if (!is_dense) follower->require_near(name.text, scalers);
    }

    const bool updates = *weight >= least_loss_weight && decay < 1;
    if (updates) {
      if (!std::isfinite(pass.mean_loss) || !backward(pass, *weight)) {
        refuse_overflow(name, inputs, given, kind);
      }
      share_buffers(pass.samples);
    } else {
      require_finite_arrays(name, inputs, given, kind);
      backup.restore();
    }
    if (decay > 0 || (measures && is_dense && follower->has_moved(scalers))) {
      collective_section(group_, name, signature(), [&] {
        const NoGrad no_grad;
        changed = scalers_;
        backup.add(model_->module().parameters());
        rescale(dense_layers(config_, model_->module().state_dict()),
                follower->adjust(*changed, lr()));
      });
    }
    // A load restores the optimizer's saved rates too, but the trainer's own rate applies.
    optimizer_->set_lr(lr());
    optimizer_->set_lr_factor(1);
    if (updates) optimizer_->step();
  } catch (...) {
    backup.restore();
    throw;
  }
  if (changed) scalers_ = std::move(*changed);
  if (follower) follower_ = std::move(follower);
  ++steps_;
  return pass.mean_loss;
}

double TrainerState::evaluate(const Fields& inputs, const Fields& targets) {
  const comm::Name name = "Trainer::evaluate";
  const NoTraps no_traps;
  const NoGrad no_grad;
  const Pass pass = forward(name, scalers_, inputs, targets, Given::targets, /*training=*/false);
  if (!std::isfinite(pass.mean_loss)) require_finite_arrays(name, inputs, targets, Given::targets);
  return pass.mean_loss;
}

void TrainerState::set_lr(double lr) {
  const comm::Name name = "Trainer::set_lr";
  collective_section(group_, name, signature(), [&] {
    if (!std::isfinite(lr) || lr < 0) {
      fail("{}: the rate must be finite and at least 0, not {}", name.text, lr);
    }
  });
  comm::check_together(channel_of(group_), name, fmt::format("lr {}", lr));
  lr_ = lr;
}

void TrainerState::predict(const Fields& inputs, const surrogate::MutableFields& outputs) {
  constexpr std::string_view operation = "Trainer::predict";
  ArrayCheck check(operation);
  check.add("input", description().inputs, inputs).add("output", description().outputs, outputs);
  scalers_.require_fitted(operation);
  if (check.samples() == 0) return;
  const NoTraps no_traps;
  const NoGrad no_grad;
  scalers_.write_outputs(
      run_model(operation, *model_, description(), scalers_.model_inputs(inputs)), outputs);
}

void TrainerState::export_onnx(const std::filesystem::path& path) const {
  const NoTraps no_traps;
  surrogate::export_onnx(config_, scalers_, snapshot(), path);
}

Snapshot TrainerState::snapshot() const {
  NamedTensors weights = model_->module().state_dict();
  for (NamedTensor& weight : weights) weight.tensor = weight.tensor.to(Device::cpu);
  return {description().json, file_, std::move(weights), scalers_.statistics(), steps_};
}

}  // namespace cohort::detail::surrogate
