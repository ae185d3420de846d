#include "autograd/engine.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "autograd/copy_on_write.hpp"
#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "tensor/reduce.hpp"
#include "tensor/shape.hpp"

namespace cohort::detail::autograd {
namespace {

/// Makes a pass the thread's current one, with grad mode off.
class CurrentPassGuard {
 public:
  explicit CurrentPassGuard(Pass& pass)
      : outer_(std::exchange(thread_state(), {.grad_enabled = false, .pass = &pass})) {}
  CurrentPassGuard(const CurrentPassGuard&) = delete;
  CurrentPassGuard& operator=(const CurrentPassGuard&) = delete;
  ~CurrentPassGuard() { thread_state() = outer_; }

 private:
  ThreadState outer_;
};

const Edge& input_of(const Node& node, std::size_t input) {
  if (input >= node.inputs.size()) {
    fail("{}: backward names input {}, but {} were recorded", node.name, input, node.inputs.size());
  }
  return node.inputs[input];
}

void require_saved_values(const Node& node) {
  if (node.backward) return;
  fail<StateError>(
      "backward: an earlier pass through {} has freed its saved values; give that pass "
      "{{.retain_graph = true}}, or detach() what is carried over from it",
      node.name);
}

}  // namespace

std::vector<Tensor> Pass::reachable(const Edge& root) {
  std::vector<Tensor> leaves;
  const auto mark = [&](const Edge& edge) {
    const int uses = edge.target() != nullptr ? ++marks_[edge.target()].uses : 0;
    if (is_distributed_) term_of_edge_.push_back(uses - 1);
    if (uses != 1) return;
    if (edge.node) {
      unexplored_.push_back(edge.node.get());
    } else {
      leaves.push_back(edge.leaf);
    }
  };
  if (is_distributed_) edge_of_root_.push_back(term_of_edge_.size());
  mark(roots_.emplace_back(root));
  while (!unexplored_.empty()) {
    const Node& node = *unexplored_.back();
    unexplored_.pop_back();
    require_saved_values(node);
    if (is_distributed_) {
      marks_.at(&node).first_edge = term_of_edge_.size();
      if (is_ordered(node)) deferred_.emplace(node.sequence, nullptr);
    }
    for (const Edge& input : node.inputs) mark(input);
  }
  return leaves;
}

void Pass::run(const Edge& root, Gradient seed, LeafSink& sink, std::size_t root_index) {
  if (Pass* const outer = thread_state().pass; outer != nullptr && !is_distributed_) {
    enclosing_ = outer->is_distributed_ ? outer : outer->enclosing_;
    is_nested_ = true;
    hook_error_ = outer->nested_hook_error_ ? outer->nested_hook_error_ : outer->hook_error_;
  }
  const CurrentPassGuard running(*this);
  sink_ = &sink;
  check_gradient("backward", seed, root.dtype, root.shape);
  check_device("backward", seed, root.device);
  deliver(root, is_distributed_ ? edge_of_root_.at(root_index) : 0, std::move(seed));
  while (!ready_.empty()) {
    Node& node = *ready_.top();
    ready_.pop();
    run_node(node);
  }
}

void Pass::finish(std::exception_ptr error) {
  const CurrentPassGuard running(*this);
  restore_grads();
  const PassEnd end = error ? PassEnd::failed : PassEnd::completed;
  while (!callbacks_.empty()) {  // A callback may add more.
    for (const auto& callback : std::exchange(callbacks_, {})) {
      try {
        callback(end);
      } catch (...) {
        if (!error) error = std::current_exception();
      }
    }
  }
  if (error) std::rethrow_exception(error);
}

void Pass::run_node(Node& node) {
  require_saved_values(node);  // Another pass may have run since this one marked it.
  const SnapshotReader snapshots;
  Mark& mark = marks_.at(&node);
  first_edge_ = mark.first_edge;
  Backward step(*this, node, std::move(mark.sum).dense_values());
  thread_state().node = &node;
  if (step.gradient().defined()) node.backward(step);
  if (!earlier_grads_.empty()) restore_grads();
  if (!options_.retain_graph) node.backward = nullptr;
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    if (!step.given_[input]) deliver(node.inputs[input], first_edge_ + input, GradientSum());
  }
}

/// Undefined unless the edge's leaf has a hook that offers memory.
Tensor Pass::hooks_destination(const Edge& edge) {
  if (edge.leaf.defined() && marks_.at(edge.target()).uses == 1 && edge.leaf.requires_grad()) {
    const auto hook = hook_of(edge.leaf);
    Tensor offered = hook ? hook->destination(edge.leaf) : Tensor();
    if (offered.defined()) {
      if (offered.dtype() != edge.dtype || offered.shape() != edge.shape ||
          !offered.is_contiguous()) {
        fail("backward: a hook offers {} with strides {} for a gradient that is contiguous {}",
             to_string(offered.layout()), to_string(offered.layout().strides()),
             to_string(Layout(edge.dtype, edge.shape)));
      }
      check_device("backward", {offered}, edge.device);
      return offered;
    }
  }
  return {};
}

Tensor Pass::offered_destination(Backward& step) {
  return step.pass_.hooks_destination(step.node_.inputs.front());
}

void Pass::give_part(Backward& step, GradientSum part) {
  step.given_.front() = true;
  step.pass_.deliver(step.node_.inputs.front(), step.pass_.first_edge_, std::move(part));
}

void Pass::give_slice(Backward& step, const Slice& slice) {
  if (!step.needs(0)) return;
  if (Tensor whole = offered_destination(step); whole.defined()) {
    whole.fill(0);
    slice.of(whole).copy_from(step.gradient());
    return step.give(0, std::move(whole));
  }
  give_part(step, {slice, step.take_gradient()});
}

void Pass::add_in_fixed_order(const Edge& edge, std::size_t number, Mark& mark,
                              GradientSum gradient) {
  gradient.copy_if_borrowed();
  const auto combine = [&](GradientSum left, GradientSum right) {
    left.add(std::move(right), edge.shape);
    return left;
  };
  std::optional<GradientSum> total =
      sums_[edge.target()].add(term_of_edge_[number], mark.uses, std::move(gradient), combine);
  if (total) mark.sum = std::move(*total);
}

void Pass::deliver(const Edge& edge, std::size_t number, GradientSum gradient) {
  if (edge.target() == nullptr) return;
  Mark& mark = marks_.at(edge.target());
  assert(mark.delivered < mark.uses);
  const bool complete = ++mark.delivered >= mark.uses;
  if (is_distributed_ && mark.uses > 2) {
    add_in_fixed_order(edge, number, mark, std::move(gradient));
  } else {
    // Two terms give one sum in either order, but partial ones may yet be added to a third.
    if (is_distributed_ && term_of_edge_[number] == 0 && !gradient.is_dense() &&
        !mark.sum.is_dense()) {
      std::swap(mark.sum, gradient);
    }
    mark.sum.add(std::move(gradient), edge.shape);
  }
  if (complete && !edge.node) return accept(edge.leaf, std::exchange(mark.sum, {}));
  if (complete && mark.sum.defined() && !mark.sum.is_dense()) {
    mark.sum = Gradient{to_dense(mark.sum.total(edge.shape), edge.shape)};
  }
  mark.sum.copy_if_borrowed();
  if (complete) schedule(*edge.node);
}

void Pass::accept(const Tensor& leaf, GradientSum gradient) {
  if (hook_error_ && hook_of(leaf)) std::rethrow_exception(hook_error_);
  if (enclosing_ != nullptr && gradient.defined() && leaf.requires_grad() && !hook_of(leaf)) {
    NestedGradient nested{leaf, gradient};
    nested.gradient.copy_if_borrowed();
    enclosing_->nested_.emplace(enclosing_->first_edge_, std::move(nested));
    if (!enclosing_->expose_grad(leaf)) return;
  }
  sink_->accept(leaf, std::move(gradient));
}

// A backward function reads the gradients of its own inputs from `grad()`, so they show there until
// it returns. An optimizer's parameter is no such input, and other threads may be using it.
bool Pass::expose_grad(const Tensor& leaf) {
  Leaf& state = *find_leaf(leaf);
  const std::lock_guard lock(state.mutex);
  if (state.optimizer != OptimizerKind::none) return false;
  const auto is_the_leaf = [&](const NestedGradient& earlier) { return earlier.leaf.is(leaf); };
  if (std::ranges::none_of(earlier_grads_, is_the_leaf)) {
    earlier_grads_.push_back({leaf, std::exchange(state.gradient, {})});
  }
  return true;
}

void Pass::restore_grads() {
  for (NestedGradient& earlier : std::exchange(earlier_grads_, {})) {
    Leaf& state = *find_leaf(earlier.leaf);
    const std::lock_guard lock(state.mutex);
    std::swap(state.gradient, earlier.gradient);
  }
}

void Pass::schedule(Node& node) {
  if (!is_ordered(node)) return ready_.push(&node);
  deferred_.at(node.sequence) = &node;
  release_latest_first(deferred_, ready_);
}

}  // namespace cohort::detail::autograd

namespace cohort::autograd {

using namespace detail::autograd;

using detail::fail;

Backward::Backward(Pass& pass, const Node& node, Tensor gradient)
    : pass_(pass), node_(node), gradient_(std::move(gradient)), given_(node.inputs.size()) {}

bool Backward::needs(std::size_t input) const { return input_of(node_, input).target() != nullptr; }

Tensor Backward::destination(std::size_t input) {
  const Edge& edge = input_of(node_, input);
  const Tensor offered = pass_.hooks_destination(edge);
  return offered.defined() ? offered : Tensor::empty(edge.shape, edge.dtype, edge.device);
}

void Backward::give(std::size_t input, Tensor gradient) {
  give(input, Gradient{std::move(gradient)});
}

void Backward::give(std::size_t input, Gradient gradient) {
  if (!needs(input)) return;
  if (given_[input]) fail<StateError>("{}: input {} is given a second gradient", node_.name, input);
  const Edge& edge = node_.inputs[input];
  if (gradient.defined()) {
    check_device(node_.name, gradient, edge.device);
    Tensor& values = gradient.values;
    if (!gradient.is_sparse() && values.shape() != edge.shape &&
        detail::broadcasts_to(edge.shape, values.shape())) {
      values = kernels::sum_to_shape(values, edge.shape);
    }
    if (values.dtype() != edge.dtype) values = kernels::converted(values, edge.dtype);
    check_gradient(node_.name, gradient, edge.dtype, edge.shape);
  }
  given_[input] = true;
  pass_.deliver(edge, pass_.first_edge_ + input, std::move(gradient));
}

void at_end_of_pass(std::function<void(PassEnd)> callback) {
  if (!callback) fail("at_end_of_pass: the callback is empty");
  Pass* pass = thread_state().pass;
  if (pass == nullptr) fail<StateError>("at_end_of_pass: no backward pass runs on this thread");
  pass->at_end(std::move(callback));
}

}  // namespace cohort::autograd
