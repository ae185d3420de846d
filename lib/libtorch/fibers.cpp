#include "libtorch/fibers.hpp"

#include <atomic>
#include <optional>

#include <ATen/ThreadLocalState.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/autograd/function.h>

#include "core/async/foreign_state.hpp"

namespace cohort::detail::libtorch {
namespace {

/// A thread's usual stack size, which LibTorch's kernels and its interpreter may count on.
constexpr std::size_t stack_bytes = std::size_t{8} << 20;

const at::ThreadLocalState* defaults = nullptr;

/// The rank's GPU. Negative until a tensor shows it, since asking CUDA would make a context on some
/// GPU.
std::atomic<int> gpu_index = -1;

/// The current GPU, and the current stream on the rank's GPU.
struct GpuState {
  c10::Device device;
  c10::Stream stream;

  /// Makes this state current on the thread, and returns the previous one.
  GpuState exchange() const {
    const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    const GpuState before{cuda.getDevice(), cuda.exchangeStream(stream)};
    // Unlike `exchangeDevice`, this makes no context on GPU 0 for a thread that never chose one.
    cuda.uncheckedSetDevice(device);
    return before;
  }
};

class TorchState final : public detail::ForeignState {
 public:
  void enter() noexcept override {
    thread_modes_.emplace();
    at::ThreadLocalState::setThreadLocalState(fiber_modes_ ? *fiber_modes_ : *defaults);
    thread_graph_task_ = torch::autograd::get_current_graph_task_id();
    if (const int index = gpu_index; index >= 0 && !gpu_) {
      const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
      gpu_ = GpuState{device, c10::Stream(c10::Stream::DEFAULT, device)};
    }
    if (gpu_) gpu_ = gpu_->exchange();
  }

  void leave(bool finished) noexcept override {
    if (gpu_) gpu_ = gpu_->exchange();
    if (finished) {
      gpu_.reset();
      fiber_modes_.reset();
    } else {
      fiber_modes_.emplace();
    }
    at::ThreadLocalState::setThreadLocalState(*thread_modes_);
    thread_modes_.reset();
  }

  // A fiber that is inside a LibTorch pass cannot leave its thread, because the engine keeps its
  // queue and its depth in thread-local variables that nothing else can reach.
  bool holds_thread() const noexcept override {
    return torch::autograd::get_current_graph_task_id() != thread_graph_task_;
  }

 private:
  std::optional<at::ThreadLocalState> fiber_modes_;
  std::optional<at::ThreadLocalState> thread_modes_;
  std::optional<GpuState> gpu_;  ///< The thread's while the fiber runs, and otherwise the fiber's.
  int thread_graph_task_ = -1;
};

}  // namespace

void prepare_fibers() {
  const c10::InferenceMode recording(false);
  defaults = new at::ThreadLocalState;  // Never destroyed: a static agent may still serve.
  detail::fiber_needs() = {
      []() -> std::unique_ptr<detail::ForeignState> { return std::make_unique<TorchState>(); },
      stack_bytes};
}

void note_gpu(c10::Device device) noexcept { gpu_index = device.index(); }

}  // namespace cohort::detail::libtorch
