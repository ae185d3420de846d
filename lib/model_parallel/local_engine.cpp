#include "model_parallel/local_engine.hpp"

#include "core/error/report.hpp"

namespace cohort::detail::model_parallel {

void Origin::refuse(const std::string& tensor) const {
  fail<StateError>(
      "backward: {} came from rank {} in another AutogradContext; fetch or compute it anew in this "
      "one, or detach() it. That must be through this context's agent and, on another thread, in a "
      "function from bind_context",
      tensor, edge.sender);
}

void refuse_replica_in_handlers(const std::string& parameter) {
  fail<StateError>(
      "backward: the pass reaches {}, a parameter of a DistributedDataParallel, from another rank. "
      "Its reduction is a collective, which a handler may not start; call backward on the ranks "
      "that hold the replicas",
      parameter);
}

}  // namespace cohort::detail::model_parallel
