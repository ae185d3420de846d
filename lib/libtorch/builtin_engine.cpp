#include "libtorch/builtin_engine.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include "core/async/fiber.hpp"
#include "core/error/report.hpp"
#include "libtorch/engine.hpp"
#include "libtorch/gradients.hpp"
#include "libtorch/storage_adapter.hpp"
#include "libtorch/torch_optim.hpp"

namespace cohort::detail::libtorch {
namespace {

using model_parallel::ContextState;
using model_parallel::Origin;
using torch::autograd::AccumulateGrad;
using torch::autograd::Edge;
using torch::autograd::edge_list;
using torch::autograd::Node;

/// One edge to each node that the roots lead to on this rank.
std::vector<const Edge*> graph_of(const edge_list& roots) {
  std::vector<const Edge*> found;
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const edge_list& edges) {
    for (const Edge& edge : edges) {
      if (edge.is_valid() && seen.insert(edge.function.get()).second) found.push_back(&edge);
    }
  };
  visit(roots);
  for (std::size_t next = 0; next < found.size();) visit(found[next++]->function->next_edges());
  return found;
}

/// Whether this rank had sent anything that depends on one of `wanted` when the tensor arrived.
bool may_depend_on(const model_parallel::ContextState& context,
                   const model_parallel::Origin& arrived, const edge_list& wanted) {
  edge_list sent;
  for (const model_parallel::History& history : context.sent_before(arrived)) {
    if (const Edge* const edge = find_edge(history)) sent.push_back(*edge);
  }
  std::unordered_set<const Node*> ends;
  for (const Edge& edge : wanted) ends.insert(edge.function.get());
  return std::ranges::any_of(graph_of(sent),
                             [&](const Edge* edge) { return ends.contains(edge->function.get()); });
}

[[noreturn]] void refuse_remote_path(const model_parallel::Origin& origin) {
  fail<StateError>(
      "grad: the derivative may lead through a tensor from rank {}, where LibTorch's own pass "
      "cannot follow. Call the AutogradContext's backward, take the derivative on one rank, or "
      "detach() that tensor",
      origin.edge.sender);
}

/// Null unless the edge leads to an accumulator.
at::Tensor* leaf_at(const Edge& edge) {
  auto* const accumulator = dynamic_cast<AccumulateGrad*>(edge.function.get());
  return accumulator != nullptr ? &accumulator->variable : nullptr;
}

LeafTerms::Term& term_for(std::vector<LeafTerms::Term>& terms, const Edge& accumulator,
                          const at::Tensor& if_new) {
  const auto found = std::ranges::find_if(
      terms, [&](const LeafTerms::Term& term) { return term.accumulator == accumulator; });
  return found != terms.end() ? *found : terms.emplace_back(LeafTerms::Term{accumulator, if_new});
}

NestedPasses*& innermost_nested() { return detail::fiber_local<NestedPasses*>(); }

}  // namespace

void require_local_paths(const edge_list& roots, const edge_list& wanted) {
  if (!has_received_tensors()) return;
  std::map<std::shared_ptr<model_parallel::ContextState>, const model_parallel::Origin*> latest;
  for (const Edge* const edge : graph_of(roots)) {
    const model_parallel::Origin* const origin = origin_of(*edge->function);
    if (origin == nullptr) continue;
    if (std::shared_ptr<model_parallel::ContextState> context = origin->context.lock()) {
      const model_parallel::Origin*& known = latest[std::move(context)];
      if (known == nullptr || known->arrival < origin->arrival) known = origin;
    } else if (wanted != edge_list{*edge}) {
      refuse_remote_path(*origin);  // The record of what was sent has gone with the context.
    }
  }
  for (const auto& [context, origin] : latest) {
    if (may_depend_on(*context, *origin, wanted)) refuse_remote_path(*origin);
  }
}

void withdraw_shared_gradients(const edge_list& roots, const edge_list& wanted) {
  if (!has_shared_gradients()) return;
  for (const Edge* const edge : graph_of(roots)) {
    const at::Tensor* const leaf = leaf_at(*edge);
    if (leaf != nullptr && (wanted.empty() || std::ranges::count(wanted, *edge) > 0)) {
      withdraw_shared_gradient(*leaf);
    }
  }
}

const at::Tensor& LeafTerms::add(Term term) {
  at::Tensor& sum = term_for(terms, term.accumulator, {}).gradient;
  sum = sum_of_gradients(std::move(sum), std::move(term.gradient));
  return sum;
}

NestedPasses::NestedPasses() noexcept : outer_(std::exchange(innermost_nested(), this)) {}

NestedPasses::~NestedPasses() {
  restore_grads();
  innermost_nested() = outer_;
}

NestedPasses* NestedPasses::current() noexcept { return innermost_nested(); }

edge_list NestedPasses::ends_of(const edge_list& roots, const edge_list& wanted) {
  if (!wanted.empty()) return wanted;
  edge_list ends;
  for (const Edge* const edge : graph_of(roots)) {
    if (const model_parallel::Origin* const origin = origin_of(*edge->function)) {
      fail<StateError>(
          "backward: a pass that a backward function has started, as for recomputation, reaches a "
          "tensor from rank {}. Fetch that tensor beforehand, and make it an input of the function",
          origin->edge.sender);
    }
    if (leaf_at(*edge) != nullptr) ends.push_back(*edge);
  }
  return ends;
}

void NestedPasses::add(const edge_list& ends, torch::autograd::variable_list gradients) {
  for (std::size_t i = 0; i < ends.size(); ++i) {
    at::Tensor* const leaf = leaf_at(ends[i]);
    if (leaf == nullptr || !gradients[i].defined()) continue;
    const at::Tensor& sum = sums_.add({ends[i], std::move(gradients[i])});
    // Leave `grad()` of a `DistributedOptimizer`'s parameter alone: other trainers' passes may be
    // using it on other threads.
    if (const auto adapter = StorageAdapter::find(*leaf); adapter && adapter->has_optimizer())
      continue;
    leaf->mutable_grad() =
        sum_of_gradients(term_for(earlier_grads_, ends[i], leaf->grad()).gradient, sum);
  }
}

LeafTerms NestedPasses::take() {
  restore_grads();
  std::erase_if(sums_.terms, [](const LeafTerms::Term& term) {
    return leaf_at(term.accumulator)->use_count() == 1;
  });
  return std::exchange(sums_, {});
}

void NestedPasses::restore_grads() noexcept {
  for (LeafTerms::Term& earlier : std::exchange(earlier_grads_, {})) {
    leaf_at(earlier.accumulator)->mutable_grad() = std::move(earlier.gradient);
  }
}

}  // namespace cohort::detail::libtorch
