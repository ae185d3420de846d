#include "model_parallel/local_pass.hpp"

#include <cohort/rpc/erasure.hpp>

#include "core/error/report.hpp"
#include "core/trace/trace.hpp"
#include "model_parallel/context_state.hpp"
#include "model_parallel/contexts.hpp"
#include "model_parallel/native_engine.hpp"
#include "model_parallel/part_gradient.hpp"
#include "rpc/references/references.hpp"
#include "rpc/references/user_reference.hpp"

namespace cohort::detail::model_parallel {
namespace {

/// Once a rank has this many bytes of gradients to send, it sends them before it runs any more. The
/// stages of a pipeline then work on different micro-batches at once.
constexpr std::size_t flush_threshold = 4096;

}  // namespace

LocalPass::LocalPass(ContextState& context, const PassId& id, const BackwardOptions& options,
                     ExecutionSite site)
    : context_(context), id_(id), options_(options), site_(site) {}

std::vector<CutEdge> LocalPass::reachable(std::span<const History> roots) {
  if (roots.empty()) return {};
  if (!engine_) engine_ = roots.front()->new_engine(context_, options_, site_);
  return engine_->reachable(roots);
}

void LocalPass::finish(std::exception_ptr error) {
  if (engine_) return engine_->finish(std::move(error));
  if (error) std::rethrow_exception(error);
}

History LocalPass::find_history(const CutEdge& edge) const {
  if (!edge.source) return context_.sent(edge.id);
  const Tensor& source = *static_cast<const Tensor*>(edge.source->local_object("backward"));
  const rpc::UserReference& user_reference = *edge.source->user_reference("backward");
  user_reference.references()->require_history("backward", user_reference.value());
  return history_of(edge.part ? placeholder_for_part(source, *edge.part) : source);
}

std::vector<CutEdge> LocalPass::mark(std::vector<CutEdge> edges) {
  std::vector<CutEdge> foreign;
  while (!edges.empty()) {
    std::vector<History> roots;
    for (CutEdge& edge : edges) {
      if (edge.sender == context_.contexts().rank()) {
        roots.push_back(find_history(edge));
        await(edge.id);
      } else {
        foreign.push_back(std::move(edge));
      }
    }
    context_.contexts().edges_marked += roots.size();
    edges = reachable(roots);
  }
  return foreign;
}

std::vector<CutEdge> LocalPass::add_root(History root, Gradient seed) {
  const std::uint64_t id = context_.contexts().new_id();
  await(id);
  std::vector<CutEdge> edges = reachable({&root, 1});
  const std::lock_guard lock(mutex_);
  incoming_.push_back({id, std::move(seed)});
  has_work_ = true;
  return edges;
}

void LocalPass::receive(EdgeGradients gradients) {
  if (gradients.empty()) return;
  context_.contexts().edges_crossed += gradients.size();
  const std::lock_guard lock(mutex_);
  for (EdgeGradient& arrived : gradients) incoming_.push_back(std::move(arrived));
  has_work_ = true;
}

std::optional<EdgeGradient> LocalPass::next_incoming() {
  if (!has_work_) return {};
  const std::lock_guard lock(mutex_);
  if (incoming_.empty()) return {};
  EdgeGradient next = std::move(incoming_[next_incoming_++]);
  if (next_incoming_ == incoming_.size()) {
    incoming_.clear();
    next_incoming_ = 0;
  }
  has_work_ = !incoming_.empty();
  return next;
}

void LocalPass::work() {
  const int rank = context_.contexts().rank();
  const LocalEngine::Sink sink = [&](const CutEdge& edge, Gradient gradient) {
    // A custom backward function may reuse wrapped memory as soon as it has given it.
    for (Tensor* part : {&gradient.values, &gradient.rows}) {
      if (part->defined() && part->storage()->is_borrowed()) *part = part->clone();
    }
    if (edge.sender != rank && gradient.defined()) {
      outgoing_bytes_ += gradient.values.layout().nbytes();
    }
    outgoing_[edge.sender].push_back({edge.id, std::move(gradient)});
  };
  while (std::optional<EdgeGradient> next = next_incoming()) {
    if (outgoing_bytes_ >= flush_threshold) flush_outgoing();
    const auto root = awaited_.extract(next->edge);
    if (!root) fail<StateError>("backward: a gradient has come for a tensor that expects none");
    const trace::Span span(trace::SpanKind::training, "backward");
    engine_->run(root.mapped(), std::move(next->gradient), sink);
    LocalPass::receive(take_outgoing(rank));
  }
}

EdgeGradients LocalPass::take_outgoing(int rank) {
  auto entry = outgoing_.extract(rank);
  if (outgoing_.empty()) outgoing_bytes_ = 0;
  return entry ? std::move(entry.mapped()) : EdgeGradients();
}

void LocalPass::send_outgoing() {
  if (outgoing_.empty()) return;
  const auto engine = context_.contexts().engine("backward");
  outgoing_bytes_ = 0;
  for (auto& [rank, gradients] : std::exchange(outgoing_, {})) {
    calls::post(*engine, rank, gradient_notice, id_, std::move(gradients));
  }
}

}  // namespace cohort::detail::model_parallel
