#include <cohort/differentiable/collectives.hpp>

#include <cohort/autograd/ops.hpp>

#include "autograd/engine.hpp"
#include "data_parallel/ddp/module_adapter.hpp"
#include "differentiable/linear_collective.hpp"

namespace cohort::autograd {
namespace {

using namespace detail::autograd;
using namespace detail::differentiable;
using detail::data_parallel::Replica;

ModelSearch search_below_running_node() {
  // The leaves of a nested pass may stand for tensors of the outer one.
  ModelSearch found{nullptr, thread_state().pass->is_nested()};
  found.model = find_model_below(thread_state().node, [&](const Node& node, const auto& follow) {
    std::shared_ptr<Replica> model;
    for (const Edge& input : node.inputs) {
      follow(input.node.get());
      if (model || !input.leaf.defined()) continue;
      model = detail::data_parallel::ModuleAdapter::replica_of(input.leaf);
      found.has_gaps |= find_leaf(input.leaf)->origin != nullptr;
    }
    return model;
  });
  return found;
}

/// A backward function may yet reach the model, with a pass of its own.
void forbid_hidden_models() { thread_state().pass->forbid_nested_hooks(unknown_weights_error()); }

struct NativeTensors {
  static Tensor empty(const Tensor& like, const Shape& shape) {
    return Tensor::empty(shape, like.dtype(), like.device());
  }

  static Tensor record(const LinearCollective& adjoint, Tensor result, const Tensor& input) {
    // Other ranks need this one in the backward pass, even if its own input needs no gradient.
    const Tensor operand = input.requires_grad() ? input : on_backward(input, [] {});
    return autograd::record(
        adjoint.name(), std::move(result), {operand}, [adjoint](Backward& pass) {
          LossWeight weight = loss_weight(search_below_running_node);
          weight.if_unweighted = forbid_hidden_models;
          pass.give(0, apply_collective<NativeTensors>(adjoint, pass.gradient(), weight));
        });
  }
};

}  // namespace

Tensor all_reduce(const Group& group, const Tensor& x, ReduceOp op) {
  return apply_collective<NativeTensors>({group, LinearCollective::Kind::all_reduce, {.op = op}},
                                         x);
}

Tensor all_gather(const Group& group, const Tensor& x) {
  return apply_collective<NativeTensors>({group, LinearCollective::Kind::all_gather, {}}, x);
}

Tensor reduce_scatter(const Group& group, const Tensor& x, ReduceOp op) {
  return apply_collective<NativeTensors>(
      {group, LinearCollective::Kind::reduce_scatter, {.op = op}}, x);
}

Tensor all_to_all(const Group& group, const Tensor& x) {
  return apply_collective<NativeTensors>({group, LinearCollective::Kind::all_to_all, {}}, x);
}

Tensor all_to_all(const Group& group, const Tensor& x, const Counts& rows) {
  return apply_collective<NativeTensors>(
      {group, LinearCollective::Kind::all_to_all, {.rows = rows}}, x);
}

Tensor broadcast(const Group& group, const Tensor& x, int root) {
  return apply_collective<NativeTensors>({group, LinearCollective::Kind::broadcast, {.root = root}},
                                         x);
}

}  // namespace cohort::autograd
