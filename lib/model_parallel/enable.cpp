#include <cohort/model_parallel/enable.hpp>

#include "model_parallel/autograd_calls.hpp"
#include "model_parallel/foreign_autograd.hpp"
#include "model_parallel/training_calls.hpp"

namespace cohort {

void enable_model_parallel(rpc::Agent& agent) {
  if (!detail::enable_autograd(agent)) return;
  detail::define_optimizer_calls(agent);
  detail::define_module_calls(agent);
  if (const auto* const foreign = detail::foreign_autograd()) foreign->enable(agent);
}

}  // namespace cohort
