#include "gpu/driver.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <mutex>
#include <vector>

#include "core/error/report.hpp"
#include "gpu/cuda/launch_function.hpp"
#include "gpu/cuda/libraries.hpp"
#include "gpu/kernel.hpp"

namespace cohort::detail::gpu {
namespace {

/// The runtime keeps an error for the next `cudaGetLastError`, which may be the host program's.
void forget_error() noexcept { cudaGetLastError(); }

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  forget_error();
  fail<DeviceError>("cuda: {} failed: {} ({})", call, cudaGetErrorString(status),
                    cudaGetErrorName(status));
}

/// For destructors, which also run while the runtime is being unloaded.
void tolerate(cudaError_t status) noexcept {
  if (status != cudaSuccess) forget_error();
}

cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }
cudaEvent_t native(void* event) { return static_cast<cudaEvent_t>(event); }

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

/// A pool of our own, so that its settings do not change the host program's.
cudaMemPool_t pool() {
  static const cudaMemPool_t instance = [] {  // Never destroyed: static tensors may outlive it.
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = cuda::device();
    cudaMemPool_t made = nullptr;
    check(cudaMemPoolCreate(&made, &properties), "cudaMemPoolCreate");
    // Otherwise an allocation could make its stream wait for a collective, and so for other ranks.
    int allowed = 0;
    check(cudaMemPoolSetAttribute(made, cudaMemPoolReuseAllowInternalDependencies, &allowed),
          "cudaMemPoolSetAttribute");
    return made;
  }();
  return instance;
}

std::vector<const void*>& listed_kernels() {
  static auto* const list = new std::vector<const void*>;
  return *list;
}

}  // namespace

DeviceInfo describe(int ordinal) {
  require("cuda");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  DeviceInfo info;
  info.name = properties.name;
  std::memcpy(info.uuid.data(), properties.uuid.bytes, info.uuid.size());
  info.pci_bus_id = fmt::format("{:04x}:{:02x}:{:02x}.0", properties.pciDomainID,
                                properties.pciBusID, properties.pciDeviceID);
  info.memory_bytes = properties.totalGlobalMem;
  info.compute_capability = 10 * properties.major + properties.minor;
  return info;
}

Versions versions() noexcept {
  Versions found{.runtime = CUDART_VERSION};
  tolerate(cudaDriverGetVersion(&found.driver));
  return found;
}

void copy_bytes(void* to, const void* from, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  bind();
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(stream)), "cudaMemcpyAsync");
}

void launch_function(const void* function, const void* kernel, std::int64_t blocks, Stream stream) {
  if (blocks == 0) return;
  bind();
  const auto grid =
      static_cast<unsigned>(std::min<std::int64_t>(blocks, std::numeric_limits<int>::max()));
  std::array<void*, 2> arguments{const_cast<void*>(kernel), &blocks};
  const cudaError_t status = cudaLaunchKernel(function, dim3(grid), dim3(block_threads),
                                              arguments.data(), 0, native(stream));
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    forget_error();
    const DeviceInfo info = describe(cuda::device());
    fail<DeviceError>(
        "cuda: Cohort was built with no kernels that this driver can run on {}; configure it with "
        "-DCMAKE_CUDA_ARCHITECTURES={}",
        info.name, info.compute_capability);
  }
  check(status, "cudaLaunchKernel");
}

bool list_kernel(const void* function) noexcept {
  listed_kernels().push_back(function);
  return true;
}

void load_kernels() {
  bind();
  static std::once_flag once;
  std::call_once(once, [] {
    cudaFuncAttributes attributes{};
    // One that cannot be loaded is explained when it is launched.
    for (const void* function : listed_kernels())
      tolerate(cudaFuncGetAttributes(&attributes, function));
  });
}

namespace driver {

DeviceInventory query_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {count, {}};
  forget_error();
  const Versions found = versions();
  if (found.driver == 0) return {0, "this machine has no NVIDIA driver"};
  if (status == cudaErrorInsufficientDriver) {
    return {0, fmt::format("the driver supports CUDA {}, but Cohort was built with CUDA {}",
                           version_text(found.driver), version_text(found.runtime))};
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    return {0, "this process sees no GPU; check CUDA_VISIBLE_DEVICES and what the job asked for"};
  }
  return {0, fmt::format("CUDA does not start: {}", cudaGetErrorString(status))};
}

std::optional<int> device_in_use() {
  if (!has_current_context()) return std::nullopt;
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "cudaGetDevice");
  return ordinal;
}

void make_current(int ordinal) {
  // A thread that has set no device reports 0, and yet has no context for other libraries to find.
  thread_local bool has_set = false;
  int current = -1;
  if (has_set) check(cudaGetDevice(&current), "cudaGetDevice");
  if (current != ordinal) check(cudaSetDevice(ordinal), "cudaSetDevice");
  has_set = true;
}

Stream create_stream(Priority priority) {
  bind();
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     priority == Priority::high ? greatest : least),
        "cudaStreamCreateWithPriority");
  return {stream};
}

void destroy_stream(Stream stream) noexcept { tolerate(cudaStreamDestroy(native(stream))); }

bool is_shareable(Stream stream) noexcept { return native(stream) != cudaStreamPerThread; }

std::uint64_t stream_id(Stream stream) {
  bind();
  unsigned long long id = 0;
  check(cudaStreamGetId(native(stream), &id), "cudaStreamGetId");
  return id;
}

void* create_event() {
  bind();
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  return event;
}

void destroy_event(void* event) noexcept { tolerate(cudaEventDestroy(native(event))); }

void record_event(void* event, Stream stream) {
  bind();
  check(cudaEventRecord(native(event), native(stream)), "cudaEventRecord");
}

bool query_event(void* event) {
  bind();
  const cudaError_t status = cudaEventQuery(native(event));
  if (status == cudaErrorNotReady) return false;
  check(status, "cudaEventQuery");
  return true;
}

void synchronize_event(void* event) {
  check(cudaEventSynchronize(native(event)), "cudaEventSynchronize");
}

void wait_for_event(Stream stream, void* event) {
  bind();
  check(cudaStreamWaitEvent(native(stream), native(event), 0), "cudaStreamWaitEvent");
}

void* allocate(std::size_t bytes, Stream stream) {
  bind();
  void* memory = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool(), native(stream));
  if (status == cudaErrorMemoryAllocation) {
    forget_error();
    return nullptr;
  }
  check(status, "cudaMallocFromPoolAsync");
  return memory;
}

void free(void* memory, Stream stream) {
  bind();
  check(cudaFreeAsync(memory, native(stream)), "cudaFreeAsync");
}

void trim_pool() {
  bind();
  check(cudaMemPoolTrimTo(pool(), 0), "cudaMemPoolTrimTo");
}

void set_pool_limit(std::size_t bytes) {
  bind();
  std::uint64_t threshold = bytes;
  check(cudaMemPoolSetAttribute(pool(), cudaMemPoolAttrReleaseThreshold, &threshold),
        "cudaMemPoolSetAttribute");
}

void* allocate_pinned(std::size_t bytes) {
  bind();
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "cudaHostAlloc");
  return memory;
}

void free_pinned(void* memory) { check(cudaFreeHost(memory), "cudaFreeHost"); }

}  // namespace driver
}  // namespace cohort::detail::gpu
