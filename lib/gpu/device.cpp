// Which GPU the rank drives.

#include <atomic>

#include "core/error/report.hpp"
#include "gpu/driver.hpp"
#include "gpu/profiler.hpp"

namespace cohort {
namespace {

namespace gpu = detail::gpu;

constexpr int undecided = -1;
std::atomic<int> preferred = undecided;
std::atomic<int> chosen = undecided;

const gpu::driver::DeviceInventory& inventory() {
  static const auto* const found = [] {
    gpu::look_for_profiler();
    return new gpu::driver::DeviceInventory(gpu::driver::query_devices());
  }();
  return *found;
}

/// Returns the value that stands.
int decide(std::atomic<int>& choice, int value) noexcept {
  int earlier = undecided;
  return choice.compare_exchange_strong(earlier, value) ? value : earlier;
}

}  // namespace

const std::string& gpu::absence() { return inventory().absence; }

void gpu::require(std::string_view operation) {
  if (inventory().count == 0) fail<DeviceError>("{}: needs a GPU, but {}", operation, absence());
}

void gpu::prefer_device(int local_rank) noexcept { decide(preferred, local_rank); }

void gpu::bind() { driver::make_current(cuda::device()); }

bool cuda::is_available() noexcept { return device_count() > 0; }

int cuda::device_count() noexcept { return inventory().count; }

void cuda::set_device(int ordinal) {
  gpu::require("cuda::set_device");
  if (ordinal < 0 || ordinal >= device_count()) {
    detail::fail("cuda::set_device: there is no GPU {}; this process sees {}", ordinal,
                 device_count());
  }
  if (const int standing = decide(chosen, ordinal); standing != ordinal) {
    detail::fail<StateError>(
        "cuda::set_device: the rank uses GPU {} already, and cannot change to {}; choose before "
        "the first use",
        standing, ordinal);
  }
  gpu::bind();
}

int cuda::device() {
  if (const int ordinal = chosen; ordinal != undecided) return ordinal;
  gpu::require("Device::cuda");
  const int local_rank = preferred;
  const int by_rank = local_rank == undecided ? 0 : local_rank % device_count();
  return decide(chosen, gpu::driver::device_in_use().value_or(by_rank));
}

std::string cuda::device_name() { return gpu::describe(device()).name; }

}  // namespace cohort
