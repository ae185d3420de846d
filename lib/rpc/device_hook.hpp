#pragma once

#include <memory>
#include <vector>

#include <cohort/tensor/serial.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// Has each tensor of a message that leaves a GPU arrive on the receiver's GPU, if it has one.
class DeviceHook final : public TensorHook {
 public:
  /// Lets `inner`, unless it is null, encode and decode the tensors. It must live until that is
  /// done.
  void wrap(TensorHook* inner) noexcept { inner_ = inner; }
  TensorHook* inner() const noexcept { return inner_; }

  void encode(ObjectWriter& out, const Tensor& tensor) override;
  void decode(ObjectReader& in, Tensor& tensor) override;

  /// Whether a tensor came from a GPU, in encoding, or goes to one, in decoding.
  bool uses_gpu() const noexcept { return uses_gpu_; }

  /// Counts a tensor that is being encoded. The codec of another library's tensors calls this too.
  void note_tensor(bool requires_grad) noexcept {
    has_tensors_ = true;
    drops_history_ |= requires_grad && inner_ == nullptr;
  }
  bool has_tensors() const noexcept { return has_tensors_; }
  bool drops_history() const noexcept { return drops_history_; }

  /// Says that the elements arrive only after decoding, so uploads are left to `finish_uploads`.
  void defer_uploads() noexcept { deferred_ = true; }

  /// Waits until the tensors are ready for any stream, since nobody knows which will use them.
  void finish_uploads();

 private:
  TensorHook* inner_ = nullptr;
  std::vector<std::shared_ptr<Storage>> waiting_;
  bool uses_gpu_ = false;
  bool deferred_ = false;
  bool has_tensors_ = false;
  bool drops_history_ = false;
};

}  // namespace cohort::detail::rpc
