#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <cohort/autograd/gradient.hpp>

// docs/distributed-autograd.md explains the model.

namespace cohort {

class AutogradContext;

namespace rpc {
class Agent;
template <class T>
class RRef;
}  // namespace rpc

namespace detail::inline core {
class Context;
class ContextScope;
}  // namespace detail::inline core

namespace detail {
const std::shared_ptr<Context>& context_of(const AutogradContext& context) noexcept;
/// Returns a function that makes the present context and grad mode current while its result lives.
std::function<std::shared_ptr<void>()> capture_context();
}  // namespace detail

/// The history and the gradients of one training step that spans ranks.
///
/// It is current on the thread, or in the handler, that makes it, and follows from there into calls
/// and continuations. Where it is current, tensors keep their history as they travel in arguments,
/// in results and through `to_here`. A newer context hides an older one while it lives. Threads
/// that make no contexts make their calls and reads in it too: see `bind_context`.
class AutogradContext {
 public:
  /// Local. The agent needs `enable_model_parallel`.
  [[nodiscard]] explicit AutogradContext(rpc::Agent& agent);
  AutogradContext(const AutogradContext&) = delete;
  AutogradContext& operator=(const AutogradContext&) = delete;

  /// Never waits, and must run where the constructor did. Each rank that the context has reached
  /// frees its part once the calls that were made in it have finished.
  ~AutogradContext();

  /// Adds the gradient of a single value to this context, on the rank of each leaf that the value
  /// was computed from, and blocks until all have finished. On this rank, parameters of a
  /// `DistributedDataParallel` or a local optimizer get theirs as from `Tensor::backward`.
  /// Throws `RemoteError` if the pass fails on another rank.
  void backward(const Tensor& root, const BackwardOptions& options = {}) const;

  /// The same for the sum of several values.
  void backward(const std::vector<Tensor>& roots, const BackwardOptions& options = {}) const;

  /// The gradient that a leaf on this rank has in this context, or an undefined tensor. A dense
  /// one is shared with the context; a sparse one comes as a dense copy.
  Tensor gradient(const Tensor& leaf) const;

  /// The same for a leaf on any rank, as a copy that arrives as a call's result does. Blocks.
  Tensor gradient(const rpc::RRef<Tensor>& leaf) const;

 private:
  friend const std::shared_ptr<detail::Context>& detail::context_of(
      const AutogradContext&) noexcept;

  std::unique_ptr<detail::ContextScope> scope_;
};

/// The gradient that a leaf on this rank has in the current context, as it is stored. This is how a
/// handler reads its caller's gradients. Throws `StateError` if no context is current.
Gradient context_gradient(const Tensor& leaf);

/// `function`, made to run in the context and the grad mode that are current here, on whichever
/// thread calls it. A thread needs this where several contexts are open at once. The result keeps
/// the context's memory while it lives.
template <class Function>
auto bind_context(Function function) {
  return [enter = detail::capture_context(),
          function = std::move(function)](auto&&... arguments) -> decltype(auto) {
    const std::shared_ptr<void> scope = enter();
    return std::invoke(function, std::forward<decltype(arguments)>(arguments)...);
  };
}

/// One rank's part in distributed autograd.
struct AutogradStatistics {
  std::uint64_t live_contexts = 0;  ///< Those for which it holds state, other ranks' included.
  std::uint64_t edges_marked = 0;   ///< Tensors from this rank that backward passes have reached.
  std::uint64_t edges_crossed = 0;  ///< Gradients that have come back for them.
};

AutogradStatistics autograd_statistics(const rpc::Agent& agent);

}  // namespace cohort
