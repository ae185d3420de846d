#include <cohort/model_parallel/enable.hpp>

#include "model_parallel/autograd_calls.hpp"
#include "model_parallel/foreign_autograd.hpp"
#include "model_parallel/training_calls.hpp"

namespace cohort {

void enable_model_parallel(rpc::Agent& agent) {
  if (!detail::model_parallel::enable_autograd(agent)) return;
  detail::model_parallel::define_optimizer_calls(agent);
  detail::model_parallel::define_module_calls(agent);
  if (const auto* const foreign = detail::model_parallel::foreign_autograd())
    foreign->enable(agent);
}

}  // namespace cohort
