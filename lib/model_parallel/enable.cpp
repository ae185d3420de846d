#include <cohort/model_parallel/enable.hpp>

#include "model_parallel/autograd_calls.hpp"

namespace cohort {

void enable_model_parallel(rpc::Agent& agent) {
  if (!detail::enable_autograd(agent)) return;
}

}  // namespace cohort
