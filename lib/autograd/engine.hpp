#pragma once

#include <exception>
#include <functional>
#include <map>
#include <queue>
#include <unordered_map>
#include <utility>
#include <vector>

#include "autograd/deferred_nodes.hpp"
#include "autograd/graph.hpp"
#include "autograd/pairwise_sum.hpp"
#include "core/memory/arena.hpp"

namespace cohort::detail::autograd {

/// Where a pass sends the gradients of leaves: by default to each leaf's hook, or into the leaf.
class LeafSink {
 public:
  virtual ~LeafSink() = default;

  /// Called once for each leaf that the pass reaches, even if its gradient turns out absent.
  virtual void accept(const Tensor& leaf, GradientSum gradient);

 private:
  /// Takes the gradient of a leaf that has no hook.
  virtual void store(const Tensor& leaf, GradientSum gradient);
};

/// Throws unless `root` has a history or asks for a gradient.
void require_history(const Tensor& root);

/// A distributed pass gets its seeds in an order that differs from run to run, so it sums the
/// gradients of a value in the order of marking. On the rank that calls `backward`, it also runs
/// the operations that may start a collective strictly latest first. Handlers can start none.
enum class PassScope : std::uint8_t { local, caller, handlers };

/// A leaf's gradient from a pass that a backward function has started, as for recomputation.
struct NestedGradient {
  Tensor leaf;
  GradientSum gradient;
};

/// One backward pass, for one thread at a time. Its marks and partial sums are kept here, so passes
/// can share leaves, and nodes too if they retain the graph.
///
/// `reachable` and `run` can be repeated, as a graph that spans ranks needs: first mark from every
/// root, then seed each root once, in any order. Last comes `finish`.
class Pass {
 public:
  explicit Pass(const BackwardOptions& options, PassScope scope = PassScope::local)
      : options_(options), scope_(scope), is_distributed_(scope != PassScope::local) {}

  /// Marks what `root` depends on, and returns the leaves that were not marked before.
  std::vector<Tensor> reachable(const Edge& root);

  /// Runs every operation whose gradient is complete with this seed, latest first. The seed may be
  /// absent. A distributed pass must be told which root this is, counted from 0.
  void run(const Edge& root, Gradient seed, LeafSink& sink, std::size_t root_index = 0);

  /// What the passes within a distributed one have given to leaves, in an order that is fixed.
  std::multimap<std::size_t, NestedGradient> take_nested_gradients() {
    return std::exchange(nested_, {});
  }

  /// Whether a backward function has started this pass.
  bool is_nested() const noexcept { return is_nested_; }

  /// From now on, a pass within this one throws `error` if it reaches a leaf with a hook.
  void forbid_nested_hooks(std::exception_ptr error) { nested_hook_error_ = std::move(error); }

  /// Runs the callbacks, then throws `error` or, without one, the first callback's.
  void finish(std::exception_ptr error);

  void at_end(std::function<void(PassEnd)> callback) { callbacks_.push_back(std::move(callback)); }

  // These are for a node with one input, which needs a gradient that is mostly zeros.

  /// The memory that the input's hook offers, if any. The gradient must then be written there.
  static Tensor offered_destination(Backward& step);
  static void give_part(Backward& step, GradientSum part);
  static void give_slice(Backward& step, const Slice& slice);

 private:
  friend class cohort::autograd::Backward;

  struct Mark {
    int uses = 0;
    int delivered = 0;
    std::size_t first_edge = 0;  ///< Of a node: the number of the edge to its first input.
    GradientSum sum;
  };

  struct Earlier {
    bool operator()(const Node* a, const Node* b) const { return a->sequence < b->sequence; }
  };

  void run_node(Node& node);
  Tensor hooks_destination(const Edge& edge);
  void deliver(const Edge& edge, std::size_t number, GradientSum gradient);
  void add_in_fixed_order(const Edge& edge, std::size_t number, Mark& mark, GradientSum gradient);
  void accept(const Tensor& leaf, GradientSum gradient);
  bool expose_grad(const Tensor& leaf);
  void restore_grads();
  void schedule(Node& node);
  bool is_ordered(const Node& node) const {
    return scope_ == PassScope::caller && !node.is_builtin;
  }

  BackwardOptions options_;
  PassScope scope_;
  bool is_distributed_;
  detail::Arena<2048> arena_;
  std::pmr::vector<Edge> roots_{arena_.get()};  ///< Keeps the graph alive.
  std::pmr::unordered_map<const Vertex*, Mark> marks_{arena_.get()};
  std::pmr::vector<const Node*> unexplored_{arena_.get()};
  std::priority_queue<Node*, std::pmr::vector<Node*>, Earlier> ready_{arena_.get()};
  std::vector<std::function<void(PassEnd)>> callbacks_;
  LeafSink* sink_ = nullptr;
  std::size_t first_edge_ = 0;  ///< That of the node that is running.
  Pass* enclosing_ = nullptr;   ///< The distributed pass that this one runs within.
  bool is_nested_ = false;
  std::exception_ptr hook_error_;  ///< The outer passes' `nested_hook_error_`.
  std::exception_ptr nested_hook_error_;

  // Only in a distributed pass, where edges are numbered as they are marked.
  std::pmr::vector<int> term_of_edge_{arena_.get()};  ///< Which use of its target each edge is.
  std::pmr::vector<std::size_t> edge_of_root_{arena_.get()};
  std::unordered_map<const Vertex*, PairwiseSum<GradientSum>> sums_;
  DeferredNodes<Node> deferred_;
  std::multimap<std::size_t, NestedGradient> nested_;  ///< By the node's first edge.
  std::vector<NestedGradient> earlier_grads_;          ///< Replaced by `expose_grad`.
};

}  // namespace cohort::detail::autograd
