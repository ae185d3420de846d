#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <cohort/autograd/function.hpp>
#include <cohort/autograd/grad_mode.hpp>
#include <cohort/autograd/gradient.hpp>

#include "autograd/gradient_sum.hpp"
#include "core/error/namespaces.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::autograd {

/// What a tensor's autograd slot holds: a `Leaf` or a `Node`.
struct Vertex : detail::AutogradSlot {
  explicit Vertex(bool leaf) : is_leaf(leaf) {}

  const bool is_leaf;
};

enum class OptimizerKind : std::uint8_t { none, local, distributed };

/// The state of a tensor that no recorded operation produced.
struct Leaf final : Vertex {
  Leaf() : Vertex(true) {}

  bool requires_grad = false;
  bool expects_sparse = false;
  bool copies_sparse_gradient = false;  ///< It came from `grad()`, and a write to it would be lost.
  /// Set if the tensor came from another rank, where its history goes on. This layer never looks
  /// inside.
  std::shared_ptr<const void> origin;
  /// Set if the tensor came from another rank without its history. Some distributed passes must
  /// then refuse it.
  std::shared_ptr<const void> untracked_origin;

  std::mutex mutex;  ///< Guards the rest, since passes on several threads may share a leaf.
  GradientSum gradient;
  std::weak_ptr<LeafHook> hook;
  OptimizerKind optimizer = OptimizerKind::none;  ///< Of the leaf's latest optimizer.
  bool bypassed = false;  ///< A gradient newer than `gradient` went only to a context.
};

/// Where the gradient of an input goes: to a node, to a leaf or, with neither, nowhere.
struct Edge {
  enum class Use : std::uint8_t { root, operand };

  Edge() = default;
  explicit Edge(const Tensor& input, Use use = Use::root);

  /// Null if the input needs no gradient.
  const Vertex* target() const;

  std::shared_ptr<Node> node;
  Tensor leaf;
  Shape shape;
  DType dtype = DType::float32;
  Device device = Device::cpu;
};

/// A recorded operation. It holds nothing of any pass: see `Pass`.
struct Node final : Vertex {
  Node() : Vertex(false) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() override;

  std::string name;
  std::uint64_t sequence = 0;  ///< Later operations have higher numbers.
  bool is_builtin = false;     ///< Any other's `backward` may start a collective: see `PassScope`.
  std::vector<Edge> inputs;
  std::function<void(Backward&)> backward;  ///< Empty once a pass has freed the saved values.
};

class SnapshotReader;

/// All that autograd keeps for a thread, in one piece so that a fiber can swap it.
struct ThreadState {
  bool grad_enabled = true;
  Pass* pass = nullptr;
  const Node* node = nullptr;           ///< The one whose backward is running.
  SnapshotReader* snapshots = nullptr;  ///< Those that its backward is reading.
};
ThreadState& thread_state() noexcept;

/// Null if the tensor is no leaf, or has no state yet.
Leaf* find_leaf(const Tensor& tensor);

/// Creates the state if need be, and refuses a tensor that has history.
Leaf& leaf_state(std::string_view operation, const Tensor& tensor);

std::shared_ptr<LeafHook> hook_of(const Tensor& leaf);

/// Notes that an optimizer has been given a leaf.
void note_optimizer(const Tensor& leaf, OptimizerKind kind);

/// For a gradient that goes to an `AutogradContext`. A local optimizer reads the leaf's own, so
/// this adds it there too if `may_store`. Otherwise it makes that optimizer's next step throw.
void share_with_local_optimizer(const Tensor& leaf, const GradientSum& gradient, bool may_store);

/// `record` for an operation of Cohort's whose backward function starts no collective.
Tensor record_builtin(std::string_view name, Tensor result, const std::vector<Tensor>& inputs,
                      std::function<void(Backward&)> backward);

/// Throws unless `gradient` fits a tensor of this dtype and shape.
void check_gradient(std::string_view operation, const Gradient& gradient, DType dtype,
                    const Shape& shape);

/// Throws unless `gradient` is absent or on this device.
void check_device(std::string_view operation, const Gradient& gradient, Device device);

/// The gradient on `device`. On the way to the host, a sparse one loses its padding.
Gradient moved(const Gradient& gradient, Device device);

/// The sum of sparse gradients, from left to right.
Gradient add_sparse(const std::vector<Gradient>& terms, Shape shape);

/// `total += term`, in place, for a dense total. It must be contiguous if `term` is sparse.
void add_in_place(const Tensor& total, const Gradient& term);

/// Whether the elements may be overwritten because no other handle can see them.
inline bool is_reusable(const Tensor& tensor) {
  return tensor::TensorAccess::is_sole_owner(tensor) && tensor.is_contiguous() &&
         !tensor::TensorAccess::data(tensor).autograd;
}

/// Whether an operation on these inputs must be recorded. Asking first spares inference the cost
/// of saving values.
template <class... Tensors>
bool records(const Tensors&... inputs) {
  return is_grad_enabled() && ((inputs.defined() && inputs.requires_grad()) || ...);
}

/// Saves `value` only if the gradient of `user` is wanted.
inline Saved saved_for(const Tensor& user, const Tensor& value) {
  return user.requires_grad() ? Saved(value) : Saved();
}

}  // namespace cohort::detail::autograd
