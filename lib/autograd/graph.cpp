#include "autograd/graph.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "autograd/copy_on_write.hpp"
#include "autograd/unrecorded_write.hpp"
#include "core/array/dispatch.hpp"
#include "core/async/fiber.hpp"
#include "tensor/access.hpp"

namespace cohort {

using namespace detail::autograd;

bool is_grad_enabled() noexcept { return thread_state().grad_enabled; }

NoGrad::NoGrad() noexcept : was_enabled_(std::exchange(thread_state().grad_enabled, false)) {}

NoGrad::~NoGrad() { thread_state().grad_enabled = was_enabled_; }

namespace detail::autograd {
namespace {

Tensor attach_node(std::string_view name, Tensor result, const std::vector<Tensor>& inputs,
                   std::function<void(Backward&)> backward) {
  static std::atomic<std::uint64_t> sequence = 0;
  auto node = std::make_shared<Node>();
  node->name = name;
  node->sequence = sequence.fetch_add(1, std::memory_order_relaxed);
  node->inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) node->inputs.emplace_back(input, Edge::Use::operand);
  node->backward = std::move(backward);
  // Other handles to the result, which may even be an input, must not gain this history.
  if (!tensor::TensorAccess::is_sole_owner(result)) result = result.detach();
  tensor::TensorAccess::data(result).autograd = std::move(node);
  tensor::mark_current(tensor::TensorAccess::data(result));
  return result;
}

}  // namespace

ThreadState& thread_state() noexcept { return detail::fiber_local<ThreadState>(); }

Edge::Edge(const Tensor& input, Use use) {
  if (!input.defined()) return;
  shape = input.shape();
  dtype = input.dtype();
  device = input.device();
  if (!input.requires_grad()) return;
  if (is_overwritten(input) &&
      !(use == Use::root && tensor::TensorAccess::data(input).autograd &&
        is_reduced_loss(tensor::StorageAccess::unrecorded_writes(*input.storage()).last,
                        input.numel()))) {
    node = refusing_node(input);
  } else if (find_leaf(input) != nullptr) {
    leaf = input;
  } else {
    node = std::static_pointer_cast<Node>(tensor::TensorAccess::data(input).autograd);
  }
}

const Vertex* Edge::target() const {
  if (leaf.defined()) return find_leaf(leaf);
  return node.get();
}

Node::~Node() {
  // A long chain would overflow the stack, so the outermost destructor frees all the others.
  thread_local std::vector<std::shared_ptr<Node>>* orphans = nullptr;
  std::vector<std::shared_ptr<Node>> pending;
  const bool outermost = orphans == nullptr;
  if (outermost) orphans = &pending;
  backward = nullptr;
  for (Edge& input : inputs) {
    if (input.node) orphans->push_back(std::move(input.node));
  }
  while (!pending.empty()) {
    const std::shared_ptr<Node> next = std::move(pending.back());
    pending.pop_back();
  }
  if (outermost) orphans = nullptr;
}

Tensor record_builtin(std::string_view name, Tensor result, const std::vector<Tensor>& inputs,
                      std::function<void(Backward&)> backward) {
  Tensor recorded = record(name, std::move(result), inputs, std::move(backward));
  if (auto* const node = static_cast<Node*>(tensor::TensorAccess::data(recorded).autograd.get()))
    node->is_builtin = true;
  return recorded;
}

}  // namespace detail::autograd

namespace autograd {

Saved::Saved(const Tensor& value) {
  if (!value.defined()) return;
  const bool unguarded = value.storage()->ownership() == Storage::Ownership::borrowed;
  value_ = unguarded ? value.clone() : value.detach();
  version_ = value_.storage()->version();
  if (!unguarded) snapshot_ = CowSnapshot::if_needed(value);
}

const Tensor& Saved::get() const {
  if (const Tensor* preserved = snapshot_ ? snapshot_->read(thread_state().snapshots) : nullptr)
    return *preserved;
  if (value_.defined() && value_.storage()->version() != version_) {
    const Node* node = thread_state().node;
    detail::fail<StateError>(
        "backward: a value that {} saved, {}, has been overwritten (version {}, now {}); run "
        "backward before an optimizer step or any other write, or pass the operation a clone",
        node != nullptr ? node->name : "an operation", to_string(value_.layout()), version_,
        value_.storage()->version());
  }
  return value_;
}

Tensor record(std::string_view name, Tensor result, const std::vector<Tensor>& inputs,
              std::function<void(Backward&)> backward) {
  if (!backward) detail::fail("{}: the backward function is empty", name);
  const bool discrete = is_integer(result.dtype()) || result.dtype() == DType::boolean;
  if (discrete || std::none_of(inputs.begin(), inputs.end(), records<Tensor>)) {
    return detail::tensor::TensorAccess::data(result).autograd ? result.detach()
                                                               : std::move(result);
  }
  if (!detail::is_real(result.dtype())) {
    detail::fail("{}: gradients cannot flow through {}; detach() the input first", name,
                 to_string(result.dtype()));
  }
  return attach_node(name, std::move(result), inputs, std::move(backward));
}

Tensor on_backward(const Tensor& value, std::function<void()> callback) {
  if (!callback) detail::fail("on_backward: the callback is empty");
  if (!is_grad_enabled()) return value;
  return attach_node("on_backward", value, {value},
                     [callback = std::move(callback)](Backward& pass) {
                       callback();
                       pass.give(0, pass.take_gradient());
                     });
}

}  // namespace autograd
}  // namespace cohort
