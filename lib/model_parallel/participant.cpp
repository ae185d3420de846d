#include "model_parallel/participant.hpp"

#include <cohort/rpc/erasure.hpp>

#include "core/error/report.hpp"
#include "model_parallel/context_state.hpp"
#include "model_parallel/contexts.hpp"
#include "model_parallel/pass_share.hpp"

namespace cohort::detail {
namespace {

using Reply = ValueState<Report<Crossings>>;

/// The share of a rank other than the coordinator's. It runs in handlers, which take turns, and
/// occupies none while it awaits gradients.
class Participant final : public PassShare {
 public:
  Participant(ContextState& context, const PassId& id, const BackwardOptions& options)
      : PassShare(context, id, options, Site::handlers) {}

  void receive(Crossings crossings) override {
    PassShare::receive(std::move(crossings));
    advance();
  }

  void run(Crossings crossings, std::shared_ptr<Reply> reply) {
    reply_ = std::move(reply);
    receive(std::move(crossings));
  }

  void abort() {
    aborted_ = true;
    if (!error_) error_ = std::make_exception_ptr(StateError("the pass failed on another rank"));
    advance();
  }

 private:
  void advance() {
    if (std::exchange(working_, true)) return;  // A backward function waits, in another handler.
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
    Crossings last;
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
  std::optional<Report<Crossings>> report_;  ///< Set once this rank has finished, well or badly.
  std::shared_ptr<Reply> reply_;             ///< Gradients may get here before the call does.
};

Report<std::vector<CutEdge>> serve_mark(const PassId& id, const BackwardOptions& options,
                                        std::vector<CutEdge> edges) {
  ContextState& context = *Visit::current("backward").state;
  std::shared_ptr<PassShare> share = context.find_pass(id.pass);
  if (!share) {
    share = std::make_shared<Participant>(context, id, options);
    context.add_pass(id.pass, share);
  }
  try {
    return {.value = share->mark(std::move(edges))};
  } catch (...) {
    return {.failure = message_of(std::current_exception())};
  }
}

Future<Report<Crossings>> serve_run(const PassId& id, Crossings crossings) {
  const auto reply = std::make_shared<Reply>();
  Future<Report<Crossings>> future(reply);
  if (const auto share = Visit::current("backward").state->find_pass(id.pass)) {
    static_cast<Participant&>(*share).run(std::move(crossings), reply);
  } else {
    reply->value.emplace();  // The abort has overtaken this call.
    reply->finish();
  }
  return future;
}

/// Notices carry no context, and are dropped if their pass has ended.
template <class Action>
void with_share(const Contexts& contexts, const PassId& id, Action action) {
  const std::shared_ptr<ContextState> context = contexts.find(id.context);
  const std::shared_ptr<PassShare> share = context ? context->find_pass(id.pass) : nullptr;
  if (!share) return;
  const ContextScope scope(std::make_shared<Visit>(context));
  action(*share);
}

}  // namespace

void define_backward_calls(calls::Engine& engine, const std::shared_ptr<Contexts>& contexts) {
  calls::define(engine, mark_call, serve_mark);
  calls::define(engine, run_call, serve_run);
  calls::define(engine, gradient_notice, [contexts](const PassId& id, Crossings crossings) {
    with_share(*contexts, id, [&](PassShare& share) { share.receive(std::move(crossings)); });
  });
  calls::define(engine, abort_notice, [contexts](const PassId& id) {
    with_share(*contexts, id, [](PassShare& share) { static_cast<Participant&>(share).abort(); });
  });
}

}  // namespace cohort::detail
