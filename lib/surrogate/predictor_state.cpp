#include "surrogate/predictor_state.hpp"

#include <sched.h>

#include <algorithm>
#include <thread>

#include "core/error/report.hpp"

namespace cohort::detail {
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
  std::vector<Seat>& seats = state.seats_;
  const auto take = [&](Seat& seat) {
    const PredictionEngine* vacant = nullptr;
    return seat.engine.load(std::memory_order_relaxed) == nullptr &&
           seat.engine.compare_exchange_strong(vacant, engine_);
  };
  const std::size_t first = static_cast<unsigned>(sched_getcpu()) % seats.size();
  for (seat_ = first; !take(seats[seat_]);) {
    seat_ = (seat_ + 1) % seats.size();
    if (seat_ == first) std::this_thread::yield();
  }
  // Only an engine that is still current after the seat has named it is safe from being freed.
  while (engine_ != state.current_.load()) {
    engine_ = state.current_.load();
    seats[seat_].engine.store(engine_);
  }
}

std::unique_ptr<PredictionEngine> PredictorState::prepare(std::string_view operation,
                                                          const Snapshot& snapshot) {
  Recipe recipe = parse_recipe(fmt::format("{}: the description", operation), snapshot.description);
  recipe.description.device = Device::cpu;
  if (const std::lock_guard lock(replacing_); owned_) {
    const std::string ours = fields_in_words(owned_->description);
    if (const std::string theirs = fields_in_words(recipe.description); theirs != ours) {
      fail("{}: the new weights map{}, but this predictor maps{}. Make another predictor for them",
           operation, theirs, ours);
    }
  }
  Scalers scalers(recipe.description);
  scalers.load(snapshot.statistics);
  scalers.require_fitted(operation);
  auto engine = recipe.description.kind == dense_kind
                    ? make_dense_engine(recipe, scalers, snapshot, seats_.size())
                    : make_model_engine(recipe, scalers, snapshot);
  engine->description = std::move(recipe.description);
  engine->steps = snapshot.steps;
  return engine;
}

void PredictorState::install(std::unique_ptr<PredictionEngine> engine) {
  const std::lock_guard lock(replacing_);
  current_.store(engine.get());
  const std::unique_ptr<PredictionEngine> old = std::exchange(owned_, std::move(engine));
  for (const Seat& seat : seats_) {
    while (old && seat.engine.load() == old.get()) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
}

}  // namespace cohort::detail
