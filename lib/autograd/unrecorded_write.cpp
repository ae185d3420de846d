#include "autograd/unrecorded_write.hpp"

#include <limits>

#include "core/array/dispatch.hpp"
#include "core/error/report.hpp"
#include "tensor/access.hpp"

namespace cohort {

using namespace detail::autograd;

bool detail::is_recorded(const Tensor& input) { return input.requires_grad() && is_grad_enabled(); }

bool detail::is_recorded_result(const Tensor& input) {
  return is_recorded(input) && find_leaf(input) == nullptr;
}

void detail::note_unrecorded_write(const Tensor& output, const UnrecordedWrite& write) {
  TensorData& data = detail::tensor::TensorAccess::data(output);
  if (!data.autograd && !write.from_history) {
    if (!write.is_in_place()) tensor::mark_current(data);
    return;
  }
  const Leaf* const leaf = find_leaf(output);
  if (leaf != nullptr && leaf->copies_sparse_gradient) {
    fail<StateError>(
        "{}: grad() of a sparse gradient is a dense copy, so the optimizer would not see this "
        "write. Write to a clone() of it, and pass that to set_gradient",
        write.operation);
  }
  // A leaf's gradient does not depend on where its values came from, unless that is another rank.
  if ((leaf != nullptr && !leaf->origin) || !is_real(output.dtype()) || !is_grad_enabled()) return;
  UnrecordedWrites& writes = detail::tensor::StorageAccess::unrecorded_writes(*data.storage);
  ++writes.count;
  writes.last = write;
  if (write.from_history) writes.last_from_history = writes.count;
}

namespace detail::autograd {

void refuse_collective_write(const char* operation) {
  fail<StateError>(
      "backward: the pass has reached the result of {}, through which no gradient can flow. Use "
      "the differentiable autograd::all_reduce, all_gather, reduce_scatter, all_to_all or "
      "broadcast. If the result is meant as a constant, detach() it. To log a loss, reduce "
      "loss.detach().clone() and run backward on the loss itself",
      operation);
}

std::shared_ptr<Node> refusing_node(const Tensor& overwritten) {
  const detail::UnrecordedWrite write =
      tensor::StorageAccess::unrecorded_writes(*overwritten.storage()).last;
  auto node = std::make_shared<Node>();
  node->name = write.operation;
  node->sequence = std::numeric_limits<std::uint64_t>::max();  // It runs as soon as it can.
  node->is_builtin = true;
  node->backward = [write](Backward& /*pass*/) {
    if (write.kind != detail::UnrecordedWrite::Kind::local)
      refuse_collective_write(write.operation);
    fail<StateError>(
        "backward: the pass has reached a result that {} has overwritten, so its history no longer "
        "gives its values. Compute the new values with operations, such as concatenate or a "
        "product with a mask. To keep the old history on purpose, write under NoGrad",
        write.operation);
  };
  return node;
}

}  // namespace detail::autograd
}  // namespace cohort
