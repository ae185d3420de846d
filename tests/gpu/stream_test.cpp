#include <cuda_runtime_api.h>

#include <array>
#include <thread>
#include <vector>

#include <cohort/autograd/ops.hpp>

#include "gpu/copy.hpp"
#include "gpu/fault.hpp"
#include "gpu/gpu.hpp"
#include "support/gpu_test.hpp"
#include "support/tensor_checks.hpp"

namespace cohort::test {
namespace {

namespace gpu = detail::gpu;

Tensor filled(double value) { return Tensor::full({3}, value, DType::float32, Device::cuda); }

/// A stream of the host program's.
class TheirStream {
 public:
  TheirStream() {
    gpu::bind();
    EXPECT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
  }
  ~TheirStream() { EXPECT_EQ(cudaStreamDestroy(stream_), cudaSuccess); }

  operator Stream() const { return {stream_}; }

 private:
  cudaStream_t stream_ = nullptr;
};

TEST(Device, IsChosenOnce) {
  ASSERT_TRUE(cuda::is_available());
  EXPECT_EQ(gpu::absence(), "");
  EXPECT_NE(cuda::device_name(), "");
  cuda::set_device(cuda::device());
  EXPECT_REFUSED(ArgumentError, cuda::set_device(cuda::device_count()), "there is no GPU");
  if (cuda::device_count() == 1) return;
  EXPECT_REFUSED(StateError, cuda::set_device(cuda::device() == 0 ? 1 : 0), "cannot change");
  EXPECT_NE(gpu::describe(0).uuid, gpu::describe(1).uuid);
}

TEST(StreamGuard, OrdersBothWaysAndTensorsOutliveTheStream) {
  const Tensor before = filled(1);
  Tensor inside;
  {
    const TheirStream stream;
    const cuda::StreamGuard guard(stream);
    EXPECT_EQ(before.view().stream(), Stream(stream));
    inside = before.clone();
    before.fill(2);
  }
  EXPECT_EQ(cuda::current_stream(), Stream{});
  EXPECT_EQ(values_of(inside), Values(3, 1));
  EXPECT_EQ(values_of(before), Values(3, 2));
}

TEST(StreamGuard, MemoryIsNotFreedUnderAStreamThatRunsBeside) {
  const TheirStream stream;
  const Tensor result = filled(0);
  for (const bool dropped_inside : {true, false}) {
    Tensor source = filled(dropped_inside ? 5 : 6);
    gpu::order({}, stream);
    {
      const cuda::StreamGuard guard(stream, {.ordered = false});
      result.copy_from(source);
      if (dropped_inside) source = {};
    }
    source = {};
    filled(-1);  // Would take the memory over.
    gpu::order(stream, {});
    EXPECT_EQ(values_of(result), Values(3, dropped_inside ? 5 : 6));
  }
}

TEST(StreamGuard, BelongsToOneThread) {
  const TheirStream stream;
  const cuda::StreamGuard guard(stream);
  std::thread([] {
    EXPECT_EQ(cuda::current_stream(), Stream{});
    EXPECT_EQ(values_of(filled(4)), Values(3, 4));
  }).join();
  EXPECT_REFUSED(ArgumentError, cuda::StreamGuard{Stream{cudaStreamPerThread}}, "cudaStreamCreate");
}

TEST(Views, OnOtherStreamsAreWaitedFor) {
  const TheirStream stream;
  const Block block = gpu::allocate(12, stream);
  const View theirs(block.data.get(), Layout(DType::float32, {3}), Device::cuda, stream);
  detail::gpu::fill(theirs, 7);
  const Tensor copy = Tensor::from(theirs);
  detail::gpu::fill(theirs, 8);
  EXPECT_EQ(values_of(Tensor::wrap(theirs)), Values(3, 8));
  EXPECT_EQ(values_of(copy), Values(3, 7));
}

TEST(Event, OrdersTwoStreams) {
  const gpu::OwnedStream side(gpu::Priority::high);
  gpu::Event event;
  EXPECT_TRUE(event.ready());
  const Tensor source = filled(9);
  const Block landed = gpu::allocate_pinned(12);
  event.record({});
  event.make_stream_wait(side.get());
  gpu::copy_bytes(landed.data.get(), source.view().data(), 12, side.get());
  event.record(side.get());
  event.wait();
  EXPECT_TRUE(event.ready());
  EXPECT_EQ(reinterpret_cast<const float*>(landed.data.get())[2], 9);
}

TEST(StreamGuard, ProductsOnStreamsThatOverlapGiveTheBitsOfOneAlone) {
  const Tensor a = Tensor::randn({16, 4096}).to(Device::cuda);
  const Tensor b = Tensor::randn({4096, 16}).to(Device::cuda);
  const Values alone = values_of(matmul(a, b));
  const std::array<TheirStream, 2> streams;
  std::vector<Tensor> products;
  for (int i = 0; i < 4; ++i) {
    const cuda::StreamGuard guard(streams[i % 2], {.ordered = false});
    products.push_back(matmul(a, b));
  }
  for (const TheirStream& stream : streams) gpu::synchronize(stream);
  for (const Tensor& product : products) EXPECT_EQ(values_of(product), alone);
}

TEST(Memory, IsCountedReusedAndReleased) {
  cuda::release_cached_memory();
  const cuda::MemoryStatistics before = cuda::memory_statistics();
  for (int i = 0; i < 10; ++i) {
    const Tensor tensor = Tensor::ones({1024}).to(Device::cuda);
    EXPECT_EQ(cuda::memory_statistics().bytes_in_use, before.bytes_in_use + 4096);
    cuda::synchronize();
  }
  EXPECT_EQ(cuda::memory_statistics().bytes_in_use, before.bytes_in_use);
  EXPECT_EQ(cuda::memory_statistics().pinned_bytes, before.pinned_bytes + 4096);
  cuda::release_cached_memory();
  EXPECT_EQ(cuda::memory_statistics().pinned_bytes, before.pinned_bytes);
}

TEST(Memory, RunningOutLeavesTheDeviceUsable) {
  EXPECT_REFUSED(DeviceError, Tensor::empty({1LL << 42}, DType::float32, Device::cuda),
                 "cannot allocate 17592186044416 bytes");
  EXPECT_EQ(values_of(filled(1)), Values(3, 1));
}

TEST(Failure, IsThrownOnceByTheNextRead) {
  const Tensor tensor = filled(1);
  gpu::report_failure(std::make_exception_ptr(TimeoutError("abandoned")));
  EXPECT_REFUSED(TimeoutError, values_of(tensor), "abandoned");
  EXPECT_EQ(values_of(tensor), Values(3, 1));
}

}  // namespace
}  // namespace cohort::test
