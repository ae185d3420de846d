// LibTorch's own engine needs all of a pass's seeds (the gradients of its roots) at its start. Here
// they come one by one, and some depend on what this rank has sent. So this file counts the
// dependencies itself, and calls the nodes and their hooks as that engine would.

#include "libtorch/engine.hpp"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <limits>
#include <queue>
#include <string_view>
#include <typeinfo>

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <cohort/serial/codec.hpp>

#include "autograd/copy_on_write.hpp"
#include "autograd/deferred_nodes.hpp"
#include "autograd/pairwise_sum.hpp"
#include "core/async/fiber.hpp"
#include "core/error/report.hpp"
#include "libtorch/builtin_engine.hpp"
#include "libtorch/gradients.hpp"
#include "libtorch/storage_adapter.hpp"
#include "libtorch/torch_optim.hpp"
#include "libtorch/versions.hpp"

namespace cohort::detail::libtorch {
namespace {

using model_parallel::ContextState;
using model_parallel::CutEdge;
using model_parallel::ExecutionSite;
using model_parallel::History;
using model_parallel::LocalEngine;
using model_parallel::Origin;
using model_parallel::UntrackedOrigin;
using torch::autograd::AccumulateGrad;
using torch::autograd::Edge;
using torch::autograd::InputMetadata;
using torch::autograd::Node;
using torch::autograd::variable_list;

std::atomic<std::uint64_t> collectives_recorded = 0;

/// Makes `tensor` the only result of a new node.
template <class Kind, class Argument>
void give_history(at::Tensor& tensor, Argument argument) {
  auto node = versions::make_node<decltype(Edge::function), Kind>(std::move(argument));
  const auto result = node->add_input_metadata(tensor);
  torch::autograd::impl::set_gradient_edge(tensor, {std::move(node), result});
}

/// The history of a tensor from another rank.
struct Received final : Node {
  // The highest sequence number, as leaves have, makes the node run as soon as it can.
  explicit Received(model_parallel::Origin from)
      : Node(std::numeric_limits<std::uint64_t>::max()), origin(std::move(from)) {
    ++alive;
  }
  ~Received() override { --alive; }

  std::string name() const override { return "cohort::Received"; }

  variable_list apply(variable_list&& /*gradients*/) override {
    fail<StateError>(
        "backward: LibTorch's own pass has reached a tensor from rank {}; call the "
        "AutogradContext's backward, or detach() that tensor",
        origin.edge.sender);
  }

  static inline std::atomic<std::size_t> alive = 0;

  model_parallel::Origin origin;
};

/// Marks a tensor that has lost its history. A hook that does nothing leaves it an ordinary leaf.
struct UntrackedMark final : torch::autograd::FunctionPreHook {
  explicit UntrackedMark(std::shared_ptr<const model_parallel::UntrackedOrigin> from)
      : origin(std::move(from)) {}

  variable_list operator()(const variable_list& gradients) override { return gradients; }

  std::shared_ptr<const model_parallel::UntrackedOrigin> origin;
};

struct CallbackNode final : Node {
  explicit CallbackNode(const std::function<void()>* work) : body(work) {}

  variable_list apply(variable_list&& /*gradients*/) override {
    (*body)();
    return {};
  }

  const std::function<void()>* body;
};

struct TorchGraphHandle final : model_parallel::GraphHandle {
  TorchGraphHandle(const at::Tensor& tensor, bool root)
      : edge(torch::autograd::impl::gradient_edge(tensor)), is_root(root) {}

  std::unique_ptr<model_parallel::LocalEngine> new_engine(
      model_parallel::ContextState& context, const BackwardOptions& options,
      model_parallel::ExecutionSite site) const override;

  Edge edge;
  bool is_root;
};

const Edge& edge_of(const model_parallel::History& history) {
  return static_cast<const TorchGraphHandle&>(*history).edge;
}

bool has_hooks(Node& accumulator) {
  return !accumulator.pre_hooks().empty() || !accumulator.post_hooks().empty() ||
         accumulator.tensor_post_acc_grad_hooks() != nullptr;
}

/// Whether the node runs any code but LibTorch's. False for leaves, which have no place in the
/// forward pass's order.
bool may_start_collective(Node& node) {
  if (node.sequence_nr() == std::numeric_limits<std::uint64_t>::max()) return false;
  return has_hooks(node) || !node.tensor_pre_hooks().empty() || is_custom_function(node) ||
         !std::string_view(typeid(node).name()).starts_with("N5torch8autograd");
}

std::string described(c10::ScalarType type, c10::IntArrayRef shape) {
  return c10::str(type, shape);
}

c10::IntArrayRef shape_of(const InputMetadata& input) {
  return C10_AS_INTARRAYREF_SLOW(input.shape_as_dim_vector());
}

/// The gradient in host memory and with flat values, since the receiver knows the shape and the
/// device. For a sparse one, `rows` holds LibTorch's indices, with a row for each sparse dimension.
Gradient for_sending(at::Tensor gradient) {
  if (!gradient.defined()) return {};
  const auto on_host = [](const at::Tensor& part) {
    const Tensor borrowed = to_cohort(part.contiguous().cpu());
    return Tensor(std::make_shared<Storage>(borrowed.storage()->block()), borrowed.layout());
  };
  gradient = owned_gradient(std::move(gradient));
  if (!gradient.is_sparse()) return {on_host(gradient.reshape({-1}))};
  return {on_host(gradient._values().reshape({-1})), on_host(gradient._indices())};
}

at::Tensor as_received(const Gradient& gradient, const InputMetadata& input) {
  if (!gradient.defined()) return {};
  const at::Tensor values =
      to_torch(gradient.values).to(input.device(), input.dtype().toScalarType());
  if (!gradient.is_sparse()) return values.view(shape_of(input));
  std::vector<std::int64_t> shape = shape_of(input).slice(gradient.rows.size(0)).vec();
  shape.insert(shape.begin(), gradient.rows.size(1));
  return at::_sparse_coo_tensor_unsafe(to_torch(gradient.rows).to(input.device()),
                                       values.view(shape), shape_of(input),
                                       values.options().layout(c10::kSparse));
}

/// After any wait, a handler may find itself on a thread that is inside `torch::autograd::grad`.
/// The node would then skip every gradient that that pass does not want.
variable_list apply_fully(Node& node, variable_list gradients) {
  const auto* const wanted = torch::autograd::get_current_graph_task_exec_info();
  if (wanted == nullptr || wanted->empty()) return node(std::move(gradients));
  variable_list results;
  within_torch_pass([&] { results = node(std::move(gradients)); });
  return results;
}

/// LibTorch does not tell which tensors its optimizers have. But an optimizer holds a handle, and
/// so does the model, so only a leaf with a single handle is known to be in none.
bool may_have_torch_optimizer(const AccumulateGrad& accumulator) {
  const at::Tensor& leaf = accumulator.variable;
  const std::shared_ptr<StorageAdapter> adapter = StorageAdapter::find(leaf);
  if (adapter && adapter->has_optimizer()) return false;
  const std::size_t internal = adapter ? 2 : 1;  // The accumulator has one too.
  return Gradients::handles_outside_contexts(leaf) > internal + 1;
}

/// Has a node run on the stream of its forward pass, in order with this thread's.
class NodeStreamGuard {
 public:
  explicit NodeStreamGuard(const Node& node) {
    for (std::uint32_t input = 0; input < node.num_inputs(); ++input) {
      if (!node.input_metadata(input).device().is_cuda()) continue;
      const c10::Stream own = node.input_metadata(input).stream();
      outer_ = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(own.device());
      guard_.reset_stream(own);
      order(*outer_, own);
      return;
    }
  }

  void join() const {
    if (outer_) order(*guard_.current_stream(), *outer_);
  }

 private:
  static void order(c10::Stream first, c10::Stream then) {
    if (first == then) return;
    c10::Event event(c10::kCUDA);
    event.record(first);
    event.block(then);
  }

  std::optional<c10::Stream> outer_;
  c10::OptionalStreamGuard guard_;
};

class TorchEngine final : public model_parallel::LocalEngine {
 public:
  TorchEngine(model_parallel::ContextState& context, const BackwardOptions& options,
              model_parallel::ExecutionSite site)
      : context_(context),
        options_(options),
        site_(site),
        in_handlers_(site == model_parallel::ExecutionSite::handlers ||
                     detail::current_fiber() != nullptr) {}

  std::vector<model_parallel::CutEdge> reachable(
      std::span<const model_parallel::History> roots) override {
    std::vector<Node*> unexplored;
    const auto mark = [&](const Edge& edge, bool is_operand) {
      std::size_t& term = term_of_edge_.emplace_back();
      if (!edge.is_valid()) return;
      const std::size_t number = marks_.size();
      Mark& target = marks_[edge.function.get()];
      if (target.awaited++ == 0) {
        target.number = number;
        target.inputs.resize(edge.function->num_inputs());
        unexplored.push_back(edge.function.get());
      }
      target.is_operand |= is_operand;
      term = target.inputs[edge.input_nr].terms++;
    };
    for (const model_parallel::History& root : roots) {
      roots_.push_back({root, term_of_edge_.size()});
      mark(edge_of(root), !static_cast<const TorchGraphHandle&>(*root).is_root);
    }
    std::vector<model_parallel::CutEdge> edges;
    while (!unexplored.empty()) {
      Node& node = *unexplored.back();
      unexplored.pop_back();
      check(node);
      if (const model_parallel::Origin* const origin = origin_of(node))
        edges.push_back(origin->edge);
      Mark& own = marks_.at(&node);
      own.first_edge = term_of_edge_.size();
      if (site_ == model_parallel::ExecutionSite::caller && may_start_collective(node))
        unordered_.push_back(&node);
      for (const Edge& next : node.next_edges()) mark(next, /*is_operand=*/true);
    }
    has_cut_edges_ |= !edges.empty();
    return edges;
  }

  void run(std::size_t root_index, Gradient seed, const Sink& sink) override {
    const at::NoGradGuard no_grad;
    if (!unordered_.empty()) order_collectives(std::exchange(unordered_, {}));
    const Root& root = roots_.at(root_index);
    const Edge& edge = edge_of(root.history);
    deliver(edge, root.edge,
            as_received(std::exchange(seed, {}), edge.function->input_metadata(edge.input_nr)));
    while (!ready_.empty()) {
      Node& node = *ready_.top();
      ready_.pop();
      try {
        NestedPasses nested;
        run_node(node, sink);
        add_nested(node, nested.take());
      } catch (const c10::Error& error) {
        fail<Error>("backward: {} failed: {}", node.name(), error.what_without_backtrace());
      }
    }
  }

  void finish(std::exception_ptr error) override {
    if (!error) return;
    Gradients::of(context_).discount_unread();
    std::rethrow_exception(error);
  }

 private:
  // Nodes and edges are numbered as they are marked, and sums follow those numbers, which unlike
  // the order of the seeds are the same in every run.

  struct Root {
    model_parallel::History history;
    std::size_t edge;
  };

  struct Input {
    std::size_t terms = 0;
    autograd::PairwiseSum<at::Tensor> sum;
  };

  struct Mark {
    int awaited = 0;
    bool is_operand = false;
    bool is_unordered = false;
    std::optional<std::uint64_t> order;  ///< Its key in `deferred_`.
    std::size_t number = 0;
    std::size_t first_edge = 0;
    std::vector<Input> inputs;
    variable_list sums;
  };

  struct Earlier {
    bool operator()(const Node* a, const Node* b) const {
      return a->sequence_nr() < b->sequence_nr();
    }
  };

  void check(Node& node) const {
    if (const auto* const cut = dynamic_cast<Received*>(&node)) {
      if (cut->origin.is_in(context_)) return;
      const InputMetadata& input = node.input_metadata(0);
      cut->origin.refuse(described(input.dtype().toScalarType(), shape_of(input)));
    }
    const auto* const leaf = dynamic_cast<AccumulateGrad*>(&node);
    if (leaf == nullptr) return;
    if (in_handlers_ && has_hooks(node)) {
      model_parallel::refuse_replica_in_handlers(describe(leaf->variable));
    }
    for (const auto& hook : node.tensor_pre_hooks()) {
      const auto* const mark = dynamic_cast<const UntrackedMark*>(hook.get());
      if (mark != nullptr && mark->origin->concerns(context_)) {
        model_parallel::UntrackedOrigin::refuse(describe(leaf->variable));
      }
    }
  }

  /// LibTorch's sequence numbers order the nodes of one thread only. If collectives were recorded
  /// on another thread too, only they can be ordered, by their own numbers.
  void order_collectives(const std::vector<Node*>& nodes) {
    std::uint64_t thread = at::RecordFunction::currentThreadId();
    const auto is_of_thread = [&](const Node* node) { return node->thread_id() == thread; };
    if (std::ranges::none_of(nodes, is_of_thread)) thread = nodes.front()->thread_id();
    const bool by_sequence = std::ranges::all_of(nodes, [&](const Node* node) {
      return is_of_thread(node) || dynamic_cast<const CollectiveNode*>(node) == nullptr;
    });
    for (const Node* const node : nodes) {
      Mark& mark = marks_.at(node);
      if (by_sequence) {
        if (is_of_thread(node)) mark.order = node->sequence_nr();
      } else if (const auto* const collective = dynamic_cast<const CollectiveNode*>(node)) {
        mark.order = collective->order;
      }
      if (mark.order) deferred_.emplace(*mark.order, nullptr);
      mark.is_unordered = !mark.order && has_cut_edges_;
    }
  }

  void deliver(const Edge& edge, std::size_t number, at::Tensor gradient) {
    if (!edge.is_valid()) return;
    Mark& mark = marks_.at(edge.function.get());
    assert(mark.awaited > 0);
    mark.sums.resize(edge.function->num_inputs());
    Input& input = mark.inputs[edge.input_nr];
    std::optional<at::Tensor> total =
        input.sum.add(term_of_edge_[number], input.terms, std::move(gradient), sum_of_gradients);
    if (total) mark.sums[edge.input_nr] = std::move(*total);
    if (--mark.awaited == 0) schedule(*edge.function, mark);
  }

  void schedule(Node& node, const Mark& mark) {
    if (!mark.order) return ready_.push(&node);
    deferred_.at(*mark.order) = &node;
    autograd::release_latest_first(deferred_, ready_);
  }

  void run_node(Node& node, const Sink& sink) {
    Mark& mark = marks_.at(&node);
    const detail::ScopedValue<RunningNode> running(detail::fiber_local<RunningNode>(),
                                                   {&node, mark.is_operand, mark.is_unordered});
    variable_list gradients = std::move(mark.sums);
    for (const auto& hook : node.tensor_pre_hooks()) gradients = (*hook)(gradients);
    for (const auto& [result, hook] : node.retains_grad_hooks()) gradients = (*hook)(gradients);
    if (const auto* const cut = dynamic_cast<Received*>(&node)) {
      return sink(cut->origin.edge, for_sending(std::move(gradients[0])));
    }
    if (auto* const leaf = dynamic_cast<AccumulateGrad*>(&node)) {
      return store(*leaf, std::move(gradients));
    }
    variable_list results = call(node, std::move(gradients));
    for (std::size_t i = 0; i < results.size(); ++i) {
      deliver(node.next_edge(i), mark.first_edge + i, std::move(results[i]));
    }
  }

  void store(AccumulateGrad& leaf, variable_list gradients) {
    if (has_hooks(leaf)) {
      call(leaf, std::move(gradients));
      return;
    }
    // A parameter may have been frozen since the forward pass.
    if (!gradients[0].defined() || !leaf.variable.requires_grad()) return;
    Gradients& totals = Gradients::of(context_);
    if (may_have_torch_optimizer(leaf)) {
      require_no_unread_gradient(leaf.variable);
      // Another rank's pass could come at any point of this rank's own steps.
      const bool is_in_grad =
          share_with_torch_optim(leaf.variable, gradients[0],
                                 /*may_store=*/site_ == model_parallel::ExecutionSite::caller);
      totals.expect_read(leaf.variable, is_in_grad);
    }
    totals.add(leaf.variable, std::move(gradients[0]));
  }

  /// Sums the leaves' gradients from nested passes, in a fixed order. Each node adds one term,
  /// mostly empty, so the sum is complete when the last node has run.
  void add_nested(const Node& node, LeafTerms found) {
    const auto combine = [](LeafTerms left, LeafTerms right) {
      for (LeafTerms::Term& term : right.terms) left.add(std::move(term));
      return left;
    };
    std::optional<LeafTerms> all =
        nested_.add(marks_.at(&node).number, marks_.size(), std::move(found), combine);
    if (!all) return;
    for (LeafTerms::Term& term : all->terms) {
      auto& leaf = static_cast<AccumulateGrad&>(*term.accumulator.function);
      check(leaf);
      store(leaf, {std::move(term.gradient)});
    }
  }

  variable_list call(Node& node, variable_list gradients) const {
    const autograd::SnapshotReader snapshots;
    const NodeStreamGuard stream(node);
    for (const auto& hook : node.pre_hooks()) gradients = (*hook)(gradients);
    if (!options_.retain_graph) node.will_release_variables();
    const variable_list for_hooks = node.post_hooks().empty() ? variable_list() : gradients;
    variable_list results = apply_fully(node, std::move(gradients));
    // This also converts, and sums over the dimensions along which an input was broadcast.
    torch::autograd::validate_outputs(node.next_edges(), results,
                                      [](const std::string& complaint) { return complaint; });
    for (const auto& hook : node.post_hooks()) results = (*hook)(results, for_hooks);
    stream.join();
    if (!options_.retain_graph) node.release_variables();
    return results;
  }

  model_parallel::ContextState& context_;
  const BackwardOptions options_;
  const model_parallel::ExecutionSite site_;
  const bool in_handlers_;
  bool has_cut_edges_ = false;
  std::vector<Root> roots_;                ///< Keeps the graph alive.
  std::vector<std::size_t> term_of_edge_;  ///< Which term of its target's input each edge brings.
  autograd::PairwiseSum<LeafTerms> nested_;
  std::unordered_map<const Node*, Mark> marks_;
  std::priority_queue<Node*, std::vector<Node*>, Earlier> ready_;
  std::vector<Node*> unordered_;  ///< Those that may start a collective, until marking has ended.
  autograd::DeferredNodes<Node> deferred_;
};

std::unique_ptr<model_parallel::LocalEngine> TorchGraphHandle::new_engine(
    model_parallel::ContextState& context, const BackwardOptions& options,
    model_parallel::ExecutionSite site) const {
  return std::make_unique<TorchEngine>(context, options, site);
}

}  // namespace

model_parallel::History history_of(const at::Tensor& tensor) {
  return std::make_shared<TorchGraphHandle>(tensor, /*root=*/false);
}

model_parallel::History root_history_of(const at::Tensor& tensor) {
  return std::make_shared<TorchGraphHandle>(tensor, /*root=*/true);
}

CollectiveNode::CollectiveNode(torch::autograd::edge_list edges)
    : Node(std::move(edges)), order(++collectives_recorded) {}

RunningNode running_node() { return detail::fiber_local<RunningNode>(); }

void cut_at(at::Tensor& arrived, model_parallel::Origin origin) {
  give_history<Received>(arrived, std::move(origin));
}

void mark_untracked(at::Tensor& arrived,
                    std::shared_ptr<const model_parallel::UntrackedOrigin> origin) {
  arrived.set_requires_grad(true);
  torch::autograd::impl::add_hook(arrived, std::make_unique<UntrackedMark>(std::move(origin)));
}

bool is_custom_function(const Node& node) {
  return std::string_view(typeid(node).name()).find("CppNode") != std::string_view::npos;
}

const Edge* find_edge(const model_parallel::History& history) {
  const auto* const handle = dynamic_cast<const TorchGraphHandle*>(history.get());
  return handle != nullptr ? &handle->edge : nullptr;
}

const model_parallel::Origin* origin_of(const Node& node) {
  const auto* const cut = dynamic_cast<const Received*>(&node);
  return cut != nullptr ? &cut->origin : nullptr;
}

bool has_received_tensors() noexcept { return Received::alive > 0; }

bool has_accumulation_hooks(const at::Tensor& leaf) {
  // One kind of hook belongs to the tensor, and so outlives any accumulator.
  const auto accumulator = leaf.requires_grad()
                               ? torch::autograd::impl::grad_accumulator(leaf)
                               : torch::autograd::impl::try_get_grad_accumulator(leaf);
  return accumulator && has_hooks(*accumulator);
}

void within_torch_pass(const std::function<void()>& body) {
  const c10::InferenceMode ordinary_tensors(false);
  at::Tensor start = at::zeros({});
  give_history<CallbackNode>(start, &body);
  torch::autograd::Engine::get_default_engine().execute(
      {torch::autograd::impl::gradient_edge(start)}, {start.detach()}, /*keep_graph=*/true,
      /*create_graph=*/false, /*accumulate_grad=*/true);
}

std::string describe(const at::Tensor& tensor) {
  return described(tensor.scalar_type(), tensor.sizes());
}

}  // namespace cohort::detail::libtorch
