#include "model_parallel/coordinator.hpp"

#include <algorithm>
#include <set>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "core/trace/history.hpp"
#include "model_parallel/context_state.hpp"
#include "model_parallel/contexts.hpp"
#include "model_parallel/handlers_stream.hpp"
#include "model_parallel/local_pass.hpp"
#include "rpc/engine.hpp"

namespace cohort::detail::model_parallel {
namespace {

template <class T>
struct Pending {
  int rank;
  Future<Report<T>> report;

  bool done() const { return shared_state_of(report).done(); }
};

class Coordinator final : public LocalPass {
 public:
  Coordinator(ContextState& context, const PassId& id, const BackwardOptions& options)
      : LocalPass(context, id, options, ExecutionSite::caller),
        calls_(context.contexts().engine("backward")) {}

  /// Returns the error, once no rank that answers is working on the pass any more.
  std::exception_ptr run(std::vector<Root> roots) {
    std::exception_ptr error;
    try {
      mark_everywhere(std::move(roots));
      run_everywhere();
    } catch (...) {
      error = std::current_exception();
    }
    if (error) abort_everywhere();
    return error;
  }

  using LocalPass::finish;

 private:
  /// Each round asks the senders of the edges that the round before has found. Replies are taken
  /// in a fixed order, since the order of marking is the order in which gradients are summed.
  void mark_everywhere(std::vector<Root> roots) {
    std::vector<CutEdge> found;
    const auto add = [&](std::vector<CutEdge> edges) {
      std::ranges::move(edges, std::back_inserter(found));
    };
    for (Root& root : roots) add(add_root(std::move(root.history), std::move(root.seed)));
    while (!found.empty()) {
      std::map<int, std::vector<CutEdge>> by_sender;
      for (CutEdge& edge : mark(std::exchange(found, {}))) {
        by_sender[edge.sender].push_back(std::move(edge));
      }
      for (auto& [rank, edges] : by_sender) {
        other_ranks_.insert(rank);
        marking_.push_back(call(rank, mark_call, id_, options_, std::move(edges)));
      }
      while (!marking_.empty()) add(collect(marking_, marking_.end() - 1));
    }
  }

  void run_everywhere() {
    while (true) {
      work();
      flush_outgoing();
      if (running_.empty() && is_complete()) return;
      await_progress();
      const auto done = std::ranges::find_if(running_, &Pending<EdgeGradients>::done);
      if (done != running_.end()) receive(collect(running_, done));
    }
  }

  void flush_outgoing() override {
    if (std::exchange(started_, true)) return send_outgoing();
    for (const int rank : other_ranks_) {
      running_.push_back(call(rank, run_call, id_, take_outgoing(rank)));
    }
  }

  // The calls have deadlines of their own. The one here is for gradients that are still on their
  // way when the last reply has come.
  void await_progress() {
    const Clock::time_point start = Clock::now();
    wait_until([&] {
      if (has_work() || std::ranges::any_of(running_, &Pending<EdgeGradients>::done)) return true;
      if (!running_.empty() || Clock::now() - start < calls_->timeout()) return false;
      trace::print_history();
      throw TimeoutError(
          fmt::format("backward: gradients that other ranks have sent did not arrive within {}",
                      comm::in_words(calls_->timeout())),
          std::vector<int>(other_ranks_.begin(), other_ranks_.end()));
    });
  }

  void abort_everywhere() {
    await_all(marking_);  // A mark that came after the abort would start the pass anew.
    for (const int rank : other_ranks_) calls::post(*calls_, rank, abort_notice, id_);
    await_all(running_);
  }

  template <class T, class... Parameters>
  Pending<T> call(int rank, const rpc::Function<Report<T>(Parameters...)>& function,
                  calls::Plain<Parameters>... arguments) {
    const calls::CallSpec spec =
        calls::spec_of(rank, function, {.timeout = calls_->timeout()}, calls::CallClass::system);
    return {rank, calls::call_async<Report<T>>(*calls_, spec, arguments...)};
  }

  /// Takes one reply off a list, and waits for it.
  template <class T>
  T collect(std::vector<Pending<T>>& list, typename std::vector<Pending<T>>::iterator place) {
    const Pending<T> pending = std::move(*place);
    list.erase(place);
    Report<T>& report = pending.report.get();
    if (!report.failure) return std::move(report.value);
    throw RemoteError(fmt::format("backward failed on {}: {}",
                                  calls_->workers().describe(pending.rank), *report.failure),
                      pending.rank);
  }

  template <class T>
  static void await_all(const std::vector<Pending<T>>& list) {
    for (const Pending<T>& pending : list) {
      shared_state_of(pending.report).ignore_error();
      wait_until([&] { return pending.done(); });
    }
  }

  const std::shared_ptr<rpc::Engine> calls_;
  std::set<int> other_ranks_;
  std::vector<Pending<std::vector<CutEdge>>> marking_;
  std::vector<Pending<EdgeGradients>> running_;
  bool started_ = false;
};

}  // namespace

void coordinate_backward(const AutogradContext& in, std::vector<Root> roots,
                         const BackwardOptions& options) {
  const trace::Span span(trace::SpanKind::training, "distributed backward");
  if (roots.empty()) fail("backward: the list of roots is empty");
  const ContextScope scope(context_of(in));
  const OnHandlersStream stream;
  ContextState& context = state_of(in);
  const PassId id{context.id(), context.contexts().new_id(), context.contexts().rank()};
  const auto coordinator = std::make_shared<Coordinator>(context, id, options);
  context.add_pass(id.pass, coordinator);
  std::exception_ptr error = coordinator->run(std::move(roots));
  context.remove_pass(id.pass);
  coordinator->finish(std::move(error));
}

}  // namespace cohort::detail::model_parallel
