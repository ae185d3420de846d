// Makes the mistakes that the simulator exists to catch, and injects CUDA's errors.

#include "simulator/simulator.hpp"

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "gpu/copy.hpp"
#include "gpu/gpu.hpp"
#include "support/tensor_checks.hpp"

namespace cohort::test {
namespace {

namespace gpu = detail::gpu;

Tensor filled(double value) { return Tensor::full({4}, value, DType::float32, Device::cuda); }

/// The tensor's memory, behind the back of its record of streams.
View on(Stream stream, const Tensor& tensor) {
  return tensor.mutable_view().on(Device::cuda, stream);
}

float read_on(Stream stream, const Tensor& tensor) {
  std::array<float, 4> values{};
  detail::gpu::pack(values.data(), on(stream, tensor));
  return values[0];
}

class Simulator : public ::testing::Test {
 protected:
  // A fresh process for each death, since the choice of GPU is made once.
  Simulator() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(Simulator, AMissingWaitReadsStaleValues) {
  const gpu::OwnedStream side;
  const Tensor tensor = filled(1);
  cuda::synchronize();
  tensor.fill(2);
  EXPECT_EQ(read_on(side.get(), tensor), 1);
  gpu::order({}, side.get());
  EXPECT_EQ(read_on(side.get(), tensor), 2);
}

TEST_F(Simulator, AMissingWaitForAnAllocationAborts) {
  const gpu::OwnedStream side;
  EXPECT_DEATH(read_on(side.get(), filled(1)), "without waiting for the stream that allocated it");
}

TEST_F(Simulator, AnEarlyFreeAborts) {
  const gpu::OwnedStream side;
  const auto use_and_drop = [&](bool recorded) {
    const Tensor tensor = filled(1);
    gpu::order({}, side.get());
    detail::gpu::fill(on(side.get(), tensor), 2);
    if (recorded) gpu::record_use(tensor.storage()->block(), side.get());
  };
  use_and_drop(true);
  EXPECT_DEATH(use_and_drop(false), "freed while another stream may still use it");
}

TEST_F(Simulator, AUseAfterFreeAborts) {
  const View dangling = filled(1).mutable_view();
  EXPECT_DEATH(detail::gpu::fill(dangling, 2), "freed or out of bounds");
}

TEST_F(Simulator, AHostReadOfDeviceMemoryFaults) {
  const Tensor tensor = filled(1);
  cuda::synchronize();
  EXPECT_DEATH(std::exit(*static_cast<const volatile int*>(tensor.view().data()) & 0), "");
}

TEST_F(Simulator, AKernelThatOverrunsFaults) {
  const Tensor tensor = filled(1);
  const View longer(tensor.mutable_view().data(), Layout(DType::float32, {5}), Device::cuda);
  EXPECT_DEATH((detail::gpu::fill(longer, 2), cuda::synchronize()), "");
}

TEST_F(Simulator, AKernelGivenHostMemoryAborts) {
  std::array<float, 4> values{};
  EXPECT_DEATH(detail::gpu::fill(View(values.data(), {4}).on(Device::cuda), 2), "not pinned");
}

TEST_F(Simulator, FreshMemoryIsPoisoned) {
  EXPECT_TRUE(std::isnan(Tensor::empty({}, DType::float32, Device::cuda).item()));
}

TEST_F(Simulator, OnlyBlockingStreamsWaitForTheDefaultOne) {
  const Tensor tensor = filled(0);
  for (const unsigned flags : {cudaStreamDefault, cudaStreamNonBlocking}) {
    cudaStream_t stream = nullptr;
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, flags), cudaSuccess);
    tensor.fill(1);
    cuda::synchronize();
    tensor.fill(2);
    EXPECT_EQ(read_on({stream}, tensor), flags == cudaStreamDefault ? 2 : 1);
    ASSERT_EQ(cudaStreamDestroy(stream), cudaSuccess);
  }
}

TEST_F(Simulator, PinnedCopiesRunLateAndPageableOnesCountAsWaits) {
  const Tensor tensor = filled(0);
  const Block pinned = gpu::allocate_pinned(4);
  auto& value = *reinterpret_cast<float*>(pinned.data.get());
  const std::int64_t waits = simulator::synchronizations();
  value = 1;
  gpu::copy_bytes(tensor.mutable_view().data(), &value, 4, {});
  value = 2;
  EXPECT_EQ(simulator::synchronizations(), waits);
  float pageable = 0;
  gpu::copy_bytes(&pageable, tensor.view().data(), 4, {});
  EXPECT_EQ(simulator::synchronizations(), waits + 1);
  EXPECT_EQ(pageable, 2);
}

TEST_F(Simulator, APolledOperationHoldsItsStream) {
  const Tensor tensor = filled(1);
  auto* first = static_cast<float*>(tensor.mutable_view().data());
  bool arrived = false;
  simulator::enqueue(nullptr, {"a collective", {{first, 16}}, [&] {
                                 if (arrived) *first += 1;
                                 return arrived;
                               }});
  gpu::Event done;
  done.record({});
  for (int i = 0; i < 3; ++i) EXPECT_FALSE(done.ready());
  arrived = true;
  EXPECT_TRUE(done.ready());
  EXPECT_EQ(values_of(tensor), (Values{2, 1, 1, 1}));
}

TEST_F(Simulator, InjectedErrorsBecomeExceptions) {
  const Tensor tensor = filled(1);
  simulator::fail_next("cudaLaunchKernel", cudaErrorLaunchFailure);
  EXPECT_REFUSED(DeviceError, tensor.fill(2), "cudaLaunchKernel failed");
  simulator::fail_next("cudaLaunchKernel", cudaErrorNoKernelImageForDevice);
  EXPECT_REFUSED(DeviceError, tensor.fill(2), "-DCMAKE_CUDA_ARCHITECTURES=90");
  simulator::fail_next("cudaEventQuery", cudaErrorIllegalAddress);
  EXPECT_REFUSED(DeviceError, cuda::synchronize(), "cudaErrorIllegalAddress");
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  simulator::fail_next("cudaMallocFromPoolAsync", cudaErrorMemoryAllocation);
  EXPECT_EQ(values_of(filled(3)), Values(4, 3));  // The second try succeeds.
}

constexpr std::size_t gibibyte = std::size_t{1} << 30;

TEST_F(Simulator, ThePoolKeepsWhatIsInUseAndHandsBackWhatLiesIdle) {
  const auto other_library_fits = [] {
    cuda::synchronize();
    return simulator::set_foreign_bytes(8 * gibibyte);
  };
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const auto use_much = [] { gpu::allocate(12 * gibibyte, {}); };
  use_much();
  EXPECT_FALSE(other_library_fits());
  while (!other_library_fits() && seconds() < 60)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_TRUE(other_library_fits());

  simulator::set_foreign_bytes(0);
  use_much();
  EXPECT_FALSE(other_library_fits());
  cuda::release_cached_memory();
}

TEST_F(Simulator, AnotherLibrarysCacheIsEmptiedBeforeAnAllocationFails) {
  cuda::release_cached_memory();
  ASSERT_TRUE(simulator::set_foreign_bytes(8 * gibibyte));
  EXPECT_REFUSED(DeviceError, gpu::allocate(12 * gibibyte, {}), "cannot allocate");
  gpu::set_other_cache([] { simulator::set_foreign_bytes(0); });
  EXPECT_EQ(gpu::allocate(12 * gibibyte, {}).size, 12 * gibibyte);
  gpu::set_other_cache(nullptr);
}

TEST_F(Simulator, AKernelIsLoadedByItsFirstLaunch) {
  const auto exit_with_loads = [] {
    filled(1).fill(2);
    std::exit(static_cast<int>(simulator::lazy_loads()));
  };
  EXPECT_EXIT(exit_with_loads(), ::testing::ExitedWithCode(1), "");
}

TEST_F(Simulator, TheGpuGoesByRankUnlessTheProgramHasChosen) {
  const auto exit_with_choice = [] {
    gpu::prefer_device(6);
    const Tensor tensor = filled(1);
    float value = 0;
    std::thread([&] { value = read_on({}, tensor); }).join();
    std::exit(value == 1 ? cuda::device() : 100);
  };
  EXPECT_EXIT(exit_with_choice(), ::testing::ExitedWithCode(2), "");
  EXPECT_EXIT((cudaSetDevice(0), exit_with_choice()), ::testing::ExitedWithCode(0), "");
}

TEST_F(Simulator, AnAbsentGpuIsExplained) {
  const auto explain = [](const char* gpus) {
    setenv("SIMULATED_GPUS", gpus, 1);
    std::fputs(gpu::absence().c_str(), stderr);
    std::exit(cuda::device_count());
  };
  EXPECT_EXIT(explain("-1"), ::testing::ExitedWithCode(0), "no NVIDIA driver");
  EXPECT_EXIT(explain("0"), ::testing::ExitedWithCode(0), "CUDA_VISIBLE_DEVICES");
}

}  // namespace
}  // namespace cohort::test
