#include "surrogate/predictor_state.hpp"

#include <sched.h>

#include <algorithm>
#include <thread>

#include "core/error/report.hpp"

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
    fail<StateError>("{}: the predictor has no weights yet; call load, update or receive first",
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

std::unique_ptr<PredictionEngine> PredictorState::prepare(std::string_view operation,
                                                          const Snapshot& snapshot) {
  SurrogateConfig config =
      parse_config(fmt::format("{}: the description", operation), snapshot.description);
  config.description.device = Device::cpu;
  if (const std::lock_guard lock(replacing_); owned_) {
    const std::string ours = fields_in_words(owned_->description);
    if (const std::string theirs = fields_in_words(config.description); theirs != ours) {
      fail("{}: the new weights map{}, but this predictor maps{}. Make another predictor for them",
           operation, theirs, ours);
    }
  }
  Scalers scalers(config.description);
  scalers.load(snapshot.statistics);
  scalers.require_fitted(operation);
  auto engine = config.description.kind == dense_kind
                    ? make_dense_engine(config, scalers, snapshot, slots_.size())
                    : make_model_engine(config, scalers, snapshot);
  engine->description = std::move(config.description);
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
