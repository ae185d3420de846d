#pragma once

#include <exception>
#include <functional>
#include <queue>
#include <unordered_map>
#include <vector>

#include "autograd/graph.hpp"

namespace cohort::autograd {

/// Where a pass sends the gradients of leaves.
class Sink {
 public:
  virtual ~Sink() = default;

  /// As `LeafHook::destination`.
  virtual Tensor destination(const Tensor& leaf) = 0;

  /// Called once for each leaf that the pass reaches, even if its gradient turns out absent.
  virtual void accept(const Tensor& leaf, Gradient gradient) = 0;
};

/// The sink of an ordinary pass: each gradient goes to its leaf's hook, or into the leaf.
class LeafSink : public Sink {
 public:
  Tensor destination(const Tensor& leaf) override;
  void accept(const Tensor& leaf, Gradient gradient) override;

 private:
  /// Takes the gradient of a leaf that has no hook.
  virtual void store(const Tensor& leaf, Gradient gradient);
};

/// Throws unless `root` has a history or asks for a gradient.
void require_history(const Tensor& root);

/// One backward pass, for one thread at a time. Its marks and partial sums are kept here, so passes
/// can share leaves, and nodes too if they retain the graph.
///
/// Both calls can be repeated, as a graph that spans ranks needs: first announce every root, then
/// seed each announcement once, in any order. Last comes `finish`.
class Pass {
 public:
  explicit Pass(const BackwardOptions& options) : options_(options) {}

  /// Marks what `root` depends on, and returns the leaves that were not marked before.
  std::vector<Tensor> reachable(const Edge& root);

  /// Runs every operation whose gradient is complete with this seed, latest first. It may be
  /// absent.
  void run(const Edge& root, Gradient seed, Sink& sink);

  /// Runs the callbacks, then throws `error` or, without one, the first callback's.
  void finish(std::exception_ptr error);

  void at_end(std::function<void(PassEnd)> callback) { callbacks_.push_back(std::move(callback)); }

 private:
  friend class Backward;

  struct Mark {
    void add(Gradient term, const Shape& shape);

    int uses = 0;
    int delivered = 0;
    Gradient sum;
    std::vector<Gradient> set_aside;  ///< Sparse parts of the sum, each under half the one before.
  };

  struct Earlier {
    bool operator()(const Node* a, const Node* b) const { return a->sequence < b->sequence; }
  };

  void run_node(Node& node);
  Tensor destination(const Edge& edge);
  void deliver(const Edge& edge, Gradient gradient);

  BackwardOptions options_;
  std::vector<Edge> roots_;  ///< Keeps the graph alive.
  std::unordered_map<const Vertex*, Mark> marks_;
  std::priority_queue<Node*, std::vector<Node*>, Earlier> ready_;
  std::vector<std::function<void(PassEnd)>> callbacks_;
  Sink* sink_ = nullptr;
};

}  // namespace cohort::autograd
