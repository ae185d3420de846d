#include "surrogate/prediction/predictor_state.hpp"

#include <sched.h>

#include <algorithm>
#include <thread>

#include "core/error/report.hpp"
#include "surrogate/model/native_model.hpp"
#include "surrogate/prediction/model_file.hpp"

namespace cohort::detail::surrogate {
namespace {

std::string fields_in_words(const surrogate::Description& description) {
  std::string text;
  for (const auto* fields : {&description.inputs, &description.outputs}) {
    if (!text.empty()) text += " to";
    for (const surrogate::Field& field : *fields) {
      text += fmt::format(" '{}'{}", field.name, to_string(field.shape));
    }
  }
  return text;
}

}  // namespace

PredictorState::Lease::Lease(const PredictorState& state, std::string_view operation)
    : state_(state), engine_(state.current_.load()) {
  if (engine_ == nullptr) {
    fail<StateError>(
        "{}: the predictor has no weights yet; call Predictor::load, Predictor::update or "
        "Predictor::receive first",
        operation);
  }
  std::vector<Slot>& slots = state.slots_;
  const auto take = [&](Slot& slot) {
    const PredictionEngine* vacant = nullptr;
    return slot.engine.load(std::memory_order_relaxed) == nullptr &&
           slot.engine.compare_exchange_strong(vacant, engine_);
  };
  const std::size_t first = static_cast<unsigned>(sched_getcpu()) % slots.size();
  for (slot_ = first; !take(slots[slot_]);) {
    slot_ = (slot_ + 1) % slots.size();
    if (slot_ == first) std::this_thread::yield();
  }
  // The engine may have been freed, unless it is still current now that the slot points to it.
  while (engine_ != state.current_.load()) {
    engine_ = state.current_.load();
    slots[slot_].engine.store(engine_);
  }
}

void PredictorState::require_same_fields(std::string_view operation,
                                         const surrogate::Description& description) {
  const std::lock_guard lock(replacing_);
  if (!owned_) return;
  const std::string ours = fields_in_words(owned_->description);
  if (const std::string theirs = fields_in_words(description); theirs != ours) {
    fail(
        "{}: the new weights map{}, but this predictor maps{}. These shapes have the slowest "
        "dimension first, which is the reverse of Fortran. Make another predictor for the new "
        "weights",
        operation, theirs, ours);
  }
}

std::unique_ptr<PredictionEngine> PredictorState::prepare(std::string_view operation,
                                                          const std::filesystem::path& path) {
  if (!is_model_file(path)) return prepare(operation, read_snapshot(operation, path));
  std::unique_ptr<PredictionEngine> engine = open_model_file(operation, path, slots_.size());
  require_same_fields(operation, engine->description);
  return engine;
}

std::unique_ptr<PredictionEngine> PredictorState::prepare(std::string_view operation,
                                                          const Snapshot& snapshot) {
  SurrogateConfig config =
      parse_config(fmt::format("{}: the description", operation), snapshot.description);
  config.description.device = Device::cpu;
  require_same_fields(operation, config.description);
  Scalers scalers(config.description);
  scalers.load(snapshot.statistics);
  scalers.require_fitted(operation);
  auto engine = is_native_kind(config.description.kind)
                    ? make_graph_engine(trained_graph(config, snapshot), config.description,
                                        scalers, slots_.size())
                    : make_model_engine(config, scalers, snapshot);
  engine->steps = snapshot.steps;
  return engine;
}

void PredictorState::install(std::unique_ptr<PredictionEngine> engine) {
  const std::lock_guard lock(replacing_);
  current_.store(engine.get());
  const std::unique_ptr<PredictionEngine> old = std::exchange(owned_, std::move(engine));
  for (const Slot& slot : slots_) {
    while (old && slot.engine.load() == old.get()) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
}

}  // namespace cohort::detail::surrogate
