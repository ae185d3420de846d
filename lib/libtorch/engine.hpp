#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <torch/csrc/autograd/function.h>

#include <cohort/libtorch/tensor.hpp>

#include "core/error/namespaces.hpp"
#include "model_parallel/local_engine.hpp"
#include "model_parallel/open_contexts.hpp"

// LibTorch's graphs behind a `LocalEngine`.

namespace cohort::detail::libtorch {

/// The tensor's history. It does not keep the elements alive, unless the tensor is a leaf.
model_parallel::History history_of(const at::Tensor& tensor);

/// The same for a tensor at which a pass starts.
model_parallel::History root_history_of(const at::Tensor& tensor);

/// A node that starts a collective. A distributed pass runs these strictly latest first, since its
/// seeds come in an order that differs from rank to rank.
struct CollectiveNode : torch::autograd::Node {
  explicit CollectiveNode(torch::autograd::edge_list edges);

  const std::uint64_t order;  ///< Unlike LibTorch's sequence number, it counts across threads.
};

/// The node that a distributed pass is running. LibTorch's graph task knows nothing of that pass.
struct RunningNode {
  const torch::autograd::Node* node = nullptr;
  bool is_operand = false;    ///< Whether an operation or another rank has used its result.
  bool is_unordered = false;  ///< Whether other ranks may reach it at another point of the pass.
};

/// The node that this thread or handler is running, if any.
RunningNode running_node();

/// Gives a tensor that has just arrived a history, which leads back to its sender.
void cut_at(at::Tensor& arrived, model_parallel::Origin origin);

/// Marks a tensor that has just arrived without its history.
void mark_untracked(at::Tensor& arrived,
                    std::shared_ptr<const model_parallel::UntrackedOrigin> origin);

/// Whether the node is that of a `torch::autograd::Function`.
bool is_custom_function(const torch::autograd::Node& node);

/// Null if the history is another engine's.
const torch::autograd::Edge* find_edge(const model_parallel::History& history);

/// Null unless the node is the history that `cut_at` gave a tensor.
const model_parallel::Origin* origin_of(const torch::autograd::Node& node);

/// Whether any history from `cut_at` is alive in the process.
bool has_received_tensors() noexcept;

/// Whether hooks wait for a leaf's `grad()`, as those of `DistributedDataParallel` do.
bool has_accumulation_hooks(const at::Tensor& leaf);

/// Runs `body` as the only node of a pass of LibTorch's engine, in which hooks can queue callbacks.
void within_torch_pass(const std::function<void()>& body);

/// As in "Float[2, 3]".
std::string describe(const at::Tensor& tensor);

}  // namespace cohort::detail::libtorch
