#pragma once

#include <memory>
#include <string_view>

#include <cohort/surrogate/predictor.hpp>

#include "surrogate/graph/graph.hpp"
#include "surrogate/model/config.hpp"
#include "surrogate/model/scaler.hpp"
#include "surrogate/model/snapshot.hpp"

namespace cohort::detail::surrogate {

/// A call to a predictor, with arrays that have been checked and hold at least one sample.
struct Query {
  std::string_view operation;
  std::int64_t samples;
  const surrogate::Fields& inputs;
  const surrogate::MutableFields& outputs;  ///< Empty if only gradients are wanted.
  // These two are null unless the call wants gradients.
  const surrogate::Fields* output_gradients = nullptr;
  const surrogate::MutableFields* input_gradients = nullptr;
};

/// One version of a predictor's weights, ready to run. It never changes.
class PredictionEngine {
 public:
  virtual ~PredictionEngine() = default;

  /// Calls that run at the same time have different slots.
  virtual void run(const Query& query, std::size_t slot) const = 0;

  /// The fields for the slot's next `run`, with what the model's file leaves open taken from the
  /// arrays. Only called if `fits_fields`.
  virtual const surrogate::Description& fit_fields(const surrogate::Fields& /*inputs*/,
                                                   const surrogate::MutableFields& /*outputs*/,
                                                   const surrogate::Fields* /*output_gradients*/,
                                                   std::size_t /*slot*/) const {
    return description;
  }

  bool fits_fields = false;
  surrogate::Description description;
  surrogate::EngineInfo info;
  std::int64_t steps = 0;
};

/// The native engine: packed weights, and scratch memory for each slot.
std::unique_ptr<PredictionEngine> make_graph_engine(const Graph& graph,
                                                    const surrogate::Description& description,
                                                    const Scalers& scalers, std::size_t slots);

/// For any kind, through `Model::forward`.
std::unique_ptr<PredictionEngine> make_model_engine(const SurrogateConfig& config,
                                                    const Scalers& scalers,
                                                    const Snapshot& snapshot);

}  // namespace cohort::detail::surrogate
