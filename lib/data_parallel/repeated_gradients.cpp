#include "data_parallel/repeated_gradients.hpp"

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/all_reduce.hpp>

namespace cohort::detail {

void RepeatedGradients::add(std::size_t index, const Tensor& gradient, const SampleWindow& window) {
  if (window.empty_pass()) return;
  const Tensor term = gradient.detach() * window.added();
  Tensor& sum = sums_[index];
  sum = sum.defined() ? sum + term : term;
}

void RepeatedGradients::reduce(const Group& group, const ReducerState& reducer, double weight) {
  std::vector<std::uint8_t> repeated(reducer.infos().size());
  for (const auto& [index, sum] : sums_) repeated[index] = 1;
  all_reduce(group, repeated, ReduceOp::max);
  for (std::size_t index = 0; index < repeated.size(); ++index) {
    if (repeated[index] == 0) continue;
    const GradientInfo& info = reducer.infos()[index];
    Tensor& sum = sums_[index];
    sum = sum.defined() ? sum * weight : Tensor::zeros(info.shape, info.dtype, reducer.device());
    all_reduce(group, sum);
  }
}

// This also holds for a reduction that is still to come, since the ranks' weights sum to one.
void RepeatedGradients::move_into(const ReducerState& reducer) {
  for (const auto& [index, sum] : std::exchange(sums_, {})) {
    const Tensor& values = reducer.slot_at(index, "backward").values;
    values.copy_from(values + sum);
  }
}

}  // namespace cohort::detail
