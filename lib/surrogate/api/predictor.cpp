#include <cohort/surrogate/predictor.hpp>

#include <algorithm>
#include <thread>

#include <cohort/surrogate/trainer.hpp>

#include "core/error/report.hpp"
#include "surrogate/model/fields.hpp"
#include "surrogate/prediction/predictor_state.hpp"
#include "surrogate/training/publish.hpp"
#include "surrogate/training/trainer_state.hpp"

namespace cohort::surrogate {
namespace {

using detail::surrogate::ArrayCheck;
using Lease = detail::surrogate::PredictorState::Lease;

std::size_t slots_for(const PredictorOptions& options) {
  constexpr int most = 1 << 16;
  if (options.max_threads < 0 || options.max_threads > most) {
    detail::fail("Predictor: max_threads must be from 0 to {}, not {}", most, options.max_threads);
  }
  if (options.max_threads > 0) return options.max_threads;
  return std::max(std::thread::hardware_concurrency(), 16U);
}

}  // namespace

Predictor::Predictor(const PredictorOptions& options)
    : state_(std::make_unique<detail::surrogate::PredictorState>(slots_for(options))) {}

Predictor::Predictor(const std::filesystem::path& path, const PredictorOptions& options)
    : Predictor(options) {
  load(path);
}

Predictor::Predictor(const Trainer& trainer, const PredictorOptions& options) : Predictor(options) {
  update(trainer);
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

void Predictor::predict(const Fields& inputs, const MutableFields& outputs) const {
  constexpr std::string_view operation = "Predictor::predict";
  const Lease lease(state(), operation);
  const Description& fields = lease.fields(inputs, outputs);
  ArrayCheck check(operation, ArrayCheck::Memory::host);
  check.add("input", fields.inputs, inputs).add("output", fields.outputs, outputs);
  lease.run({operation, check.samples(), inputs, outputs});
}

void Predictor::predict_with_gradient(const Fields& inputs, const MutableFields& outputs,
                                      const Fields& output_gradients,
                                      const MutableFields& input_gradients) const {
  constexpr std::string_view operation = "Predictor::predict_with_gradient";
  const Lease lease(state(), operation);
  const Description& fields = lease.fields(inputs, outputs, &output_gradients);
  ArrayCheck check(operation, ArrayCheck::Memory::host);
  check.add("input", fields.inputs, inputs);
  if (!outputs.all().empty()) check.add("output", fields.outputs, outputs);
  check.add("output gradient", fields.outputs, output_gradients);
  check.add("input gradient", fields.inputs, input_gradients);
  lease.run({operation, check.samples(), inputs, outputs, &output_gradients, &input_gradients});
}

void Predictor::load(const std::filesystem::path& path) {
  state().install(state().prepare("Predictor::load", path));
}

void Predictor::update(const Trainer& trainer) {
  state().install(state().prepare("Predictor::update", trainer.state().snapshot()));
}

void Predictor::receive(const Group& group, int root) {
  std::unique_ptr<detail::surrogate::PredictionEngine> engine;
  detail::surrogate::publish(group, root, nullptr,
                             [&](const detail::surrogate::Snapshot& snapshot) {
                               engine = state().prepare("Predictor::receive", snapshot);
                             });
  state().install(std::move(engine));
}

Description Predictor::description() const {
  return Lease(state(), "Predictor::description").engine().description;
}

EngineInfo Predictor::engine() const { return Lease(state(), "Predictor::engine").engine().info; }

std::int64_t Predictor::step_count() const {
  return Lease(state(), "Predictor::step_count").engine().steps;
}

detail::surrogate::PredictorState& Predictor::state() const {
  if (!state_) detail::fail<StateError>("Predictor: it has been moved from");
  return *state_;
}

}  // namespace cohort::surrogate
