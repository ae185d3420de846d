#pragma once

#include <memory>
#include <string_view>

#include "surrogate/config.hpp"
#include "surrogate/scaler.hpp"
#include "surrogate/snapshot.hpp"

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

  surrogate::Description description;
  std::int64_t steps = 0;
};

/// For a dense model: packed weights, and scratch memory for each slot.
std::unique_ptr<PredictionEngine> make_dense_engine(const SurrogateConfig& config,
                                                    const Scalers& scalers,
                                                    const Snapshot& snapshot, std::size_t slots);

/// For any kind, through `Model::forward`.
std::unique_ptr<PredictionEngine> make_model_engine(const SurrogateConfig& config,
                                                    const Scalers& scalers,
                                                    const Snapshot& snapshot);

}  // namespace cohort::detail::surrogate
