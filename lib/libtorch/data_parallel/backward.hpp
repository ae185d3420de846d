#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/error/namespaces.hpp"
#include "data_parallel/checks/forward_log.hpp"

namespace cohort::detail::data_parallel {
class Replica;
}  // namespace cohort::detail::data_parallel

namespace cohort::detail::libtorch {
class TorchParameter;

/// Lets LibTorch's backward passes drive a replica. All use of LibTorch's engine is behind this.
///
/// A pre-hook on each parameter's accumulator (LibTorch's `AccumulateGrad` node) takes the gradient
/// away from it, and gives it to the replica. LibTorch runs the hooks of a GPU's parameters on a
/// thread of its own, with their stream current.
class BackwardHooks : public std::enable_shared_from_this<BackwardHooks> {
 public:
  explicit BackwardHooks(const std::shared_ptr<data_parallel::Replica>& replica);
  BackwardHooks(const BackwardHooks&) = delete;
  BackwardHooks& operator=(const BackwardHooks&) = delete;
  ~BackwardHooks();

  /// Hooks the parameter if it is trainable and has no hook now. The adapter must outlive this.
  void watch(const TorchParameter& adapter);

  /// As `SkipCheck::begin_forward`. Null if no graph is being recorded.
  std::shared_ptr<data_parallel::ForwardLog::Forward> begin_forward(
      data_parallel::ForwardLog::Source source);

  /// Returns an alias of `output` that begins the replica's pass when a backward pass reaches it.
  /// `input` may be undefined.
  at::Tensor track(const std::shared_ptr<data_parallel::ForwardLog::Forward>& forward,
                   const at::Tensor& input, const at::Tensor& output);

  /// After a failure, the engine's thread may still be ending the pass when `backward` has thrown.
  void await_failed_pass();

  /// The replica whose hook is on this parameter, if there is one.
  static std::shared_ptr<data_parallel::Replica> replica_of(const at::Tensor& parameter);

 private:
  class EnginePass;
  class Hook;
  class OutputNode;
  struct Attachment;

  /// Calls `body` on the replica, if that is still there, within the running pass.
  template <class Body>
  void in_pass(const Body& body);
  static void deliver(data_parallel::Replica& replica, const TorchParameter& adapter,
                      const at::Tensor& gradient);
  bool pass_accumulates() const;

  std::weak_ptr<data_parallel::Replica> replica_;
  std::unordered_map<const void*, std::unique_ptr<Attachment>> attachments_;  ///< By accumulator.
  /// The parameters that have had hooks, each with the number of its tensor hook.
  std::unordered_map<const TorchParameter*, std::pair<at::Tensor, unsigned>> watched_;
  std::mutex mutex_;  ///< Parameters on the host and on the GPU have different threads.
  std::weak_ptr<EnginePass> last_pass_;
};

}  // namespace cohort::detail::libtorch
