#pragma once

#include <memory>

#include "autograd/graph.hpp"
#include "tensor/access.hpp"

// A plain collective, a receive, `fill` or `copy_from` changes a tensor's values and not its
// history. Its storage counts such writes, so every tensor that shares the memory can tell whether
// its history is out of date. Operations that were recorded before the write keep the edges that
// they have.

namespace cohort::detail::autograd {

/// Whether `tensor`, which requires a gradient, has values that its history does not account for.
inline bool is_overwritten(const Tensor& tensor) {
  const detail::TensorData& data = tensor::TensorAccess::data(tensor);
  if (data.earlier_writes == tensor::StorageAccess::unrecorded_writes(*data.storage).count)
    return false;
  const Leaf* const leaf = find_leaf(tensor);
  return leaf == nullptr || leaf->origin;
}

/// Whether a pass may start at a tensor that has a history of its own and has had this write. A
/// loss that was reduced for logging may, and gives the gradient of this rank's loss.
inline bool is_reduced_loss(const detail::UnrecordedWrite& write, std::int64_t numel) {
  return write.kind == detail::UnrecordedWrite::Kind::reduction && numel == 1;
}

/// Throws the `StateError` of a pass that has reached the result of `operation`.
[[noreturn]] void refuse_collective_write(const char* operation);

/// A node to stand for the history of an overwritten tensor, which throws when it runs.
std::shared_ptr<Node> refusing_node(const Tensor& overwritten);

}  // namespace cohort::detail::autograd
