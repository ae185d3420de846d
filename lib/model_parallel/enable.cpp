#include <cohort/model_parallel/enable.hpp>

#include "core/error/report.hpp"
#include "model_parallel/enable.hpp"
#include "model_parallel/foreign_autograd.hpp"
#include "model_parallel/tracking.hpp"
#include "rpc/engine.hpp"

namespace cohort {

void enable_model_parallel(rpc::Agent& agent) {
  namespace parts = detail::model_parallel;
  detail::rpc::Engine& engine = *engine_of(agent);
  if (parts::tracked_contexts(engine) != nullptr) return;
  if (engine.has_started()) {
    detail::fail<StateError>(
        "enable_model_parallel: the agent has been started; call this before start");
  }
  const std::shared_ptr<parts::Contexts> contexts = parts::Contexts::open(agent);
  parts::start_tracking(agent, contexts);
  parts::define_backward_calls(engine, contexts);
  parts::define_gradient_call(engine);
  parts::define_optimizer_calls(agent);
  parts::define_module_calls(agent);
  if (const auto* const foreign = parts::foreign_autograd()) foreign->enable(agent);
}

}  // namespace cohort
