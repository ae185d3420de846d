#include <cohort/libtorch/collectives.hpp>

#include <ATen/TensorOperators.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

#include "core/error/report.hpp"
#include "differentiable/linear_collective.hpp"
#include "libtorch/data_parallel/backward.hpp"
#include "libtorch/engine.hpp"
#include "libtorch/versions.hpp"

namespace cohort::autograd {
namespace {

using namespace detail::differentiable;
using namespace detail::libtorch;

struct TorchTensors {
  static at::Tensor empty(const at::Tensor& like, const Shape& shape) {
    return like.new_empty(c10::IntArrayRef(shape.begin(), shape.end()));
  }

  static at::Tensor record(const LinearCollective& adjoint, at::Tensor result,
                           const at::Tensor& input);
};

/// For the collectives that backward itself applies, which are part of no recomputation.
struct TorchGradients : TorchTensors {
  static at::Tensor record(const LinearCollective& adjoint, at::Tensor result,
                           const at::Tensor& input);
};

/// Looks for a data-parallel model that the gradients of `start` will reach. No model reduces the
/// results of `torch::autograd::grad`, unless that call is nested in another pass and hands its
/// results to that pass.
ModelSearch search_below(torch::autograd::Node& start, bool is_nested) {
  const auto* const plan = torch::autograd::get_current_graph_task_exec_info();
  const bool runs_all = plan == nullptr || plan->empty();
  const auto gets_gradient = [&](torch::autograd::Node& accumulator) {
    if (runs_all) return true;
    const auto step = plan->find(&accumulator);
    return step != plan->end() &&
           (is_nested ? step->second.should_execute() : step->second.needed_);
  };
  ModelSearch found{nullptr, is_nested};
  found.model = find_model_below(&start, [&](torch::autograd::Node& node, const auto& follow) {
    for (const torch::autograd::Edge& next : node.next_edges()) follow(next.function.get());
    found.has_gaps |= runs_all && (origin_of(node) != nullptr || is_custom_function(node));
    const auto* const leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(&node);
    return leaf != nullptr && gets_gradient(node) ? BackwardHooks::replica_of(leaf->variable)
                                                  : nullptr;
  });
  return found;
}

class CollectiveBackward final : public CollectiveNode {
 public:
  CollectiveBackward(LinearCollective adjoint, const at::Tensor& input, bool is_recomputed)
      : CollectiveNode(torch::autograd::collect_next_edges(input)),
        adjoint_(std::move(adjoint)),
        is_recomputed_(is_recomputed) {}

  std::string name() const override { return adjoint_.name(); }

  static at::Tensor put_on(at::Tensor result, const LinearCollective& adjoint,
                           const at::Tensor& input, bool is_recomputed) {
    using Pointer = decltype(torch::autograd::Edge::function);
    if (c10::GradMode::is_enabled()) {
      torch::autograd::create_gradient_edge(
          result, versions::make_node<Pointer, CollectiveBackward>(adjoint, input, is_recomputed));
    }
    return result;
  }

 private:
  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    if (running_node().is_unordered) {
      detail::fail<StateError>(
          "backward: {} runs within a custom function, whose place in the order of collectives is "
          "unknown, because several threads have recorded this rank's graph. Apply custom "
          "functions and collectives on the thread that calls backward",
          name());
    }
    const at::Tensor& given = gradients.front();
    const at::Tensor gradient = given.defined() && !given._is_zerotensor()
                                    ? given.to_dense().resolve_conj().resolve_neg()
                                    : input_metadata(0).zeros_like();
    const LossWeight weight = loss_weight([&] {
      const torch::autograd::Node* const outer = running_node().node;
      return search_below(*this, is_recomputed_ || (outer != nullptr && outer != this));
    });
    return {apply_collective<TorchGradients>(adjoint_, gradient, weight)};
  }

  LinearCollective adjoint_;
  bool is_recomputed_;  ///< Whether a backward function has recorded it.
};

at::Tensor TorchTensors::record(const LinearCollective& adjoint, at::Tensor result,
                                const at::Tensor& input) {
  const bool in_backward = torch::autograd::get_current_graph_task_id() != -1;
  return CollectiveBackward::put_on(std::move(result), adjoint, input, in_backward);
}

at::Tensor TorchGradients::record(const LinearCollective& adjoint, at::Tensor result,
                                  const at::Tensor& input) {
  return CollectiveBackward::put_on(std::move(result), adjoint, input, /*is_recomputed=*/false);
}

}  // namespace

at::Tensor all_reduce(const Group& group, const at::Tensor& x, ReduceOp op) {
  return apply_collective<TorchTensors>({group, LinearCollective::Kind::all_reduce, {.op = op}}, x);
}

at::Tensor all_gather(const Group& group, const at::Tensor& x) {
  return apply_collective<TorchTensors>({group, LinearCollective::Kind::all_gather, {}}, x);
}

at::Tensor reduce_scatter(const Group& group, const at::Tensor& x, ReduceOp op) {
  return apply_collective<TorchTensors>({group, LinearCollective::Kind::reduce_scatter, {.op = op}},
                                        x);
}

at::Tensor all_to_all(const Group& group, const at::Tensor& x) {
  return apply_collective<TorchTensors>({group, LinearCollective::Kind::all_to_all, {}}, x);
}

at::Tensor all_to_all(const Group& group, const at::Tensor& x, const Counts& rows) {
  return apply_collective<TorchTensors>({group, LinearCollective::Kind::all_to_all, {.rows = rows}},
                                        x);
}

at::Tensor broadcast(const Group& group, const at::Tensor& x, int root) {
  return apply_collective<TorchTensors>({group, LinearCollective::Kind::broadcast, {.root = root}},
                                        x);
}

}  // namespace cohort::autograd
