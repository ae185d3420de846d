#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <mutex>
#include <unordered_map>

#include "data_parallel/forward_log.hpp"

namespace cohort::detail {

class Replica;
class Twin;

/// Lets LibTorch's backward passes drive a replica. All use of LibTorch's engine is behind this.
///
/// A hook in front of each parameter's accumulator takes the gradient away from it, and gives it to
/// the parameter's twin as Cohort's own engine would. LibTorch runs the hooks of a GPU's parameters
/// on a thread of its own, with their stream current.
class BackwardHooks : public std::enable_shared_from_this<BackwardHooks> {
 public:
  explicit BackwardHooks(const std::shared_ptr<Replica>& replica);
  BackwardHooks(const BackwardHooks&) = delete;
  BackwardHooks& operator=(const BackwardHooks&) = delete;
  ~BackwardHooks();

  /// Hooks the parameter if it is trainable and has no hook now. The twin must outlive this.
  void watch(const Twin& twin);

  /// As `Replica::begin_forward`. Null if no graph is being recorded.
  std::shared_ptr<ForwardLog::Forward> begin_forward(ForwardLog::Source source);

  /// The elements of `output`, which begin the replica's pass when a backward pass reaches them.
  /// `input` may be undefined.
  at::Tensor track(const std::shared_ptr<ForwardLog::Forward>& forward, const at::Tensor& input,
                   const at::Tensor& output);

  /// After a failure, the engine's thread may still be ending the pass when `backward` has thrown.
  void await_failed_pass();

  /// The replica whose hook is on this parameter, if there is one.
  static std::shared_ptr<Replica> replica_of(const at::Tensor& parameter);

 private:
  class Entrance;
  class Hook;
  class Relay;
  struct Attachment;

  /// Calls `body` on the replica, if that is still there, within the running pass.
  template <class Body>
  void relay(const Body& body);
  static void deliver(Replica& replica, const Twin& twin, const at::Tensor& gradient);
  bool pass_accumulates() const;

  std::weak_ptr<Replica> replica_;
  std::unordered_map<const void*, std::unique_ptr<Attachment>> attachments_;  ///< By accumulator.
  /// The parameters that have had hooks, each with the number of its tensor hook.
  std::unordered_map<const Twin*, std::pair<at::Tensor, unsigned>> watched_;
  std::mutex mutex_;  ///< Parameters on the host and on the GPU have different threads.
  std::weak_ptr<Relay> relay_;
};

/// Makes Cohort's current stream and LibTorch's for this tensor wait for each other. It does
/// nothing if they are one, as by default, or if the tensor is undefined or in host memory.
void join_streams(const at::Tensor& tensor);

}  // namespace cohort::detail
