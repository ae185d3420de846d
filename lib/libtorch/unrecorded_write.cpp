#include "libtorch/unrecorded_write.hpp"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>

#include "autograd/unrecorded_write.hpp"
#include "libtorch/engine.hpp"
#include "libtorch/versions.hpp"

namespace cohort::detail::libtorch {
namespace {

/// The history of a tensor that a plain collective has written. Its edges lead to the history that
/// the tensor had and to the input's, so that `torch::autograd::grad` does not skip it.
class PlainCollective final : public torch::autograd::Node {
 public:
  PlainCollective(const char* operation, bool may_be_root, torch::autograd::edge_list edges)
      : Node(std::move(edges)), operation_(operation), may_be_root_(may_be_root) {}

  std::string name() const override { return operation_; }

  static const PlainCollective* behind(const torch::autograd::Edge& edge) {
    return dynamic_cast<const PlainCollective*>(edge.function.get());
  }

  /// Replaces an earlier `PlainCollective` on the tensor. Otherwise a buffer that is filled at each
  /// step would keep all its graphs alive.
  static void put_on(at::Tensor tensor, torch::autograd::Edge history, const UnrecordedWrite& write,
                     bool may_be_root) {
    if (const PlainCollective* const earlier = behind(history)) {
      may_be_root = may_be_root && earlier->may_be_root_;
      history = torch::autograd::Edge(earlier->next_edge(0));
    }
    torch::autograd::edge_list edges{history, {}};
    if (const auto* const input = static_cast<const at::Tensor*>(write.foreign_input)) {
      edges.back() = history_of_memory(*input);
    }
    using Pointer = decltype(torch::autograd::Edge::function);
    torch::autograd::create_gradient_edge(
        tensor, versions::make_node<Pointer, PlainCollective>(write.operation, may_be_root,
                                                              std::move(edges)));
  }

 private:
  /// Some views refuse to give their own history once their base has been written.
  static torch::autograd::Edge history_of_memory(const at::Tensor& tensor) {
    const bool through_base = tensor.is_view() && tensor._base().requires_grad();
    return torch::autograd::impl::gradient_edge(through_base ? at::Tensor(tensor._base()) : tensor);
  }

  bool is_root() {
    if (const RunningNode running = running_node(); running.node == this)
      return !running.is_operand;
    // LibTorch lists the nodes that an edge of the pass leads to, which leaves out its root.
    const auto* const reached = torch::autograd::get_current_graph_task_nodes_in_graph();
    return reached != nullptr && !reached->contains(this);
  }

  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    if (gradients.front().defined() && !(may_be_root_ && is_root())) {
      autograd::refuse_collective_write(operation_);
    }
    return {std::move(gradients.front()), at::Tensor()};
  }

  const char* operation_;
  bool may_be_root_;
};

/// Whether LibTorch works out this view's history anew after a write to its base.
bool is_ordinary_view(const at::Tensor& tensor) {
  return tensor.is_view() &&
         torch::autograd::impl::get_view_autograd_meta(tensor)->get_creation_meta() ==
             torch::autograd::CreationMeta::DEFAULT;
}

}  // namespace

bool is_recorded(const at::Tensor& input) {
  return input.requires_grad() && c10::GradMode::is_enabled();
}

void note_unrecorded_write(const at::Tensor& output, const UnrecordedWrite& write) {
  if (!output.requires_grad() && !write.from_history) return;
  // The history goes on the base, which all its views then follow.
  const at::Tensor base = output.is_view() ? at::Tensor(output._base()) : output;
  const bool is_leaf = output.requires_grad() && !base.grad_fn();
  if (is_leaf || base.is_inference() || !(base.is_floating_point() || base.is_complex())) return;

  const torch::autograd::Edge history = torch::autograd::impl::gradient_edge(base);
  const PlainCollective* const earlier = PlainCollective::behind(history);
  if (earlier != nullptr && !earlier->next_edge(0).is_valid() && !output.is_view() &&
      write.kind == UnrecordedWrite::Kind::replacement && !write.from_history) {
    base.detach_();  // A buffer that had no history of its own holds constants again.
    return;
  }
  if (!c10::GradMode::is_enabled()) return;

  const bool is_loss = autograd::is_reduced_loss(write, output.numel());
  const bool is_viewed_loss = is_loss && is_ordinary_view(output);
  const torch::autograd::Edge view_history =
      is_viewed_loss ? torch::autograd::impl::gradient_edge(output) : torch::autograd::Edge();
  PlainCollective::put_on(base, history, write, is_loss && !output.is_view());
  torch::autograd::impl::bump_version(base);
  if (is_viewed_loss) PlainCollective::put_on(output, view_history, write, true);
}

}  // namespace cohort::detail::libtorch
