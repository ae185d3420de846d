#include "differentiable/loss_weight.hpp"

#include <cohort/core/error.hpp>

#include "data_parallel/replica/replica.hpp"

namespace cohort::detail::differentiable {

LossWeight loss_weight(const std::function<ModelSearch()>& search) {
  // A rank whose own input comes from no model, as in a broadcast, still has a loss to weigh.
  LossWeight weight;
  for (const std::shared_ptr<data_parallel::Replica>& replica : data_parallel::Replica::all()) {
    if (replica->sample_count()) weight.sample_count = replica->sample_count();
  }
  if (!weight.sample_count) return weight;
  const ModelSearch found = search();
  if (found.model) return {found.model->sample_count(), Reach::model};
  return {weight.sample_count, found.has_gaps ? Reach::unknown : Reach::no_model};
}

std::exception_ptr unknown_weights_error() {
  return std::make_exception_ptr(StateError(
      "backward: the ranks' sample counts differ, and a differentiable collective cannot tell "
      "whether its gradient needs their weights, since a call, a custom function or a nested pass "
      "hides the way to the model. Give the ranks equal counts, or else set no count, use "
      "equal_rank_weights, and multiply each rank's loss by its count over the mean count"));
}

}  // namespace cohort::detail::differentiable
