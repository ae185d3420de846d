#include <cohort/rpc/erasure.hpp>

#include "core/error/report.hpp"
#include "model_parallel/context_state.hpp"
#include "model_parallel/enable.hpp"
#include "model_parallel/local_pass.hpp"

namespace cohort::detail::model_parallel {
namespace {

using Reply = ValueState<Report<EdgeGradients>>;

/// The part of a pass on any rank but the coordinator's. It runs in handlers, one at a time, and no
/// handler stays suspended while it awaits gradients.
class HandlerPass final : public LocalPass {
 public:
  HandlerPass(ContextState& context, const PassId& id, const BackwardOptions& options)
      : LocalPass(context, id, options, ExecutionSite::handlers) {}

  void receive(EdgeGradients gradients) override {
    LocalPass::receive(std::move(gradients));
    advance();
  }

  void run(EdgeGradients gradients, std::shared_ptr<Reply> reply) {
    reply_ = std::move(reply);
    receive(std::move(gradients));
  }

  void abort() {
    aborted_ = true;
    if (!error_) error_ = std::make_exception_ptr(StateError("the pass failed on another rank"));
    advance();
  }

 private:
  void advance() {
    // Another handler is in `work`, suspended in a backward function, and will take the new
    // gradients.
    if (std::exchange(working_, true)) return;
    if (!report_) work_and_report();
    working_ = false;
    if (!report_ || (!reply_ && !aborted_)) return;
    context_.remove_pass(id_.pass);
    if (const auto reply = std::exchange(reply_, nullptr)) {
      reply->value = std::move(*report_);
      reply->finish();
    }
  }

  void work_and_report() {
    EdgeGradients last;
    try {
      while (!error_ && has_work()) {
        work();
        if (is_complete()) last = take_outgoing(id_.coordinator);
        send_outgoing();
      }
    } catch (...) {
      error_ = std::current_exception();
    }
    if (!error_ && !is_complete()) return;
    try {
      finish(error_);
      report_ = {.value = std::move(last)};
    } catch (...) {
      report_ = {.failure = message_of(std::current_exception())};
    }
  }

  bool working_ = false;
  bool aborted_ = false;
  std::exception_ptr error_;
  /// Set once this rank has finished or failed.
  std::optional<Report<EdgeGradients>> report_;
  std::shared_ptr<Reply> reply_;  ///< Gradients may get here before the call does.
};

Report<std::vector<CutEdge>> serve_mark(const PassId& id, const BackwardOptions& options,
                                        std::vector<CutEdge> edges) {
  ContextState& context = *ActiveContext::current("backward").state;
  std::shared_ptr<LocalPass> local_pass = context.find_pass(id.pass);
  if (!local_pass) {
    local_pass = std::make_shared<HandlerPass>(context, id, options);
    context.add_pass(id.pass, local_pass);
  }
  try {
    return {.value = local_pass->mark(std::move(edges))};
  } catch (...) {
    return {.failure = message_of(std::current_exception())};
  }
}

Future<Report<EdgeGradients>> serve_run(const PassId& id, EdgeGradients gradients) {
  const auto reply = std::make_shared<Reply>();
  Future<Report<EdgeGradients>> future(reply);
  if (const auto local_pass = ActiveContext::current("backward").state->find_pass(id.pass)) {
    static_cast<HandlerPass&>(*local_pass).run(std::move(gradients), reply);
  } else {
    reply->value.emplace();  // The abort has overtaken this call.
    reply->finish();
  }
  return future;
}

/// Notices carry no context, and are dropped if their pass has ended.
template <class Action>
void with_local_pass(const Contexts& contexts, const PassId& id, Action action) {
  const std::shared_ptr<ContextState> context = contexts.find(id.context);
  const std::shared_ptr<LocalPass> local_pass = context ? context->find_pass(id.pass) : nullptr;
  if (!local_pass) return;
  const ContextScope scope(std::make_shared<ActiveContext>(context));
  action(*local_pass);
}

}  // namespace

void define_backward_calls(rpc::Engine& engine, const std::shared_ptr<Contexts>& contexts) {
  calls::define(engine, mark_call, serve_mark);
  calls::define(engine, run_call, serve_run);
  calls::define(engine, gradient_notice, [contexts](const PassId& id, EdgeGradients gradients) {
    with_local_pass(*contexts, id,
                    [&](LocalPass& local_pass) { local_pass.receive(std::move(gradients)); });
  });
  calls::define(engine, abort_notice, [contexts](const PassId& id) {
    with_local_pass(*contexts, id,
                    [](LocalPass& local_pass) { static_cast<HandlerPass&>(local_pass).abort(); });
  });
}

}  // namespace cohort::detail::model_parallel
