#include <cohort/rpc/agent.hpp>

#include "core/error/report.hpp"
#include "core/trace/history.hpp"
#include "rpc/engine.hpp"
#include "rpc/references/references.hpp"

namespace cohort::rpc {

Agent::Agent(const Group& group, const AgentOptions& options)
    : group_(group), engine_(detail::rpc::Engine::open(group, options)) {
  try {
    references_ = detail::rpc::References::open(group, engine_, options);
  } catch (...) {
    engine_->abort();
    throw;
  }
}

Agent::~Agent() {
  if (!engine_->abort()) return;
  if (std::uncaught_exceptions() == 0) {
    detail::warn(fmt::format(
        "rank {} destroyed an RPC agent without calling shutdown, so calls may be lost", rank()));
  } else if (engine_->has_timed_out_calls()) {
    detail::trace::print_history();  // Only now is it likely that nobody handles the timeout.
  }
}

void Agent::start() { engine_->start(); }

void Agent::shutdown(const ShutdownOptions& options) { engine_->shutdown(options); }

const std::string& Agent::name_of(int rank) const { return engine_->workers().name_of(rank); }

int Agent::rank_of(std::string_view name) const {
  return engine_->workers().rank_of("rank_of", name);
}

int Agent::caller() const {  // NOLINT(readability-convert-member-functions-to-static)
  const detail::Fiber* const fiber = detail::current_fiber();
  if (fiber == nullptr || fiber->caller < 0) {
    detail::fail<StateError>("caller: only a handler has one");
  }
  return fiber->caller;
}

Mode Agent::mode() const noexcept { return engine_->mode(); }

AgentStatistics Agent::statistics() const { return engine_->statistics(); }

}  // namespace cohort::rpc
