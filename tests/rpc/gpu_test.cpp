#include <cohort/autograd/ops.hpp>
#include <cohort/core/cuda.hpp>

#include "gpu/gpu.hpp"
#include "rpc/agents.hpp"

namespace cohort::test {
namespace {

IN_BOTH_MODES(DeviceTensors);

TEST_P(DeviceTensors, TravelWithTheirQueuedWorkDoneAndArriveOnTheGpu) {
  constexpr Function<std::vector<Tensor>(Tensor)> triple{"triple"};
  agent.define(triple, [](const Tensor& tensor) {
    EXPECT_EQ(tensor.device(), Device::cuda);
    return std::vector{tensor * 3, tensor.to(Device::cpu)};
  });
  agent.start();
  const detail::gpu::OwnedStream stream;
  const cuda::StreamGuard guard(stream.get());
  for (const std::int64_t count : {3, 100'000}) {
    const Tensor twos = Tensor::ones({count}, DType::float32, Device::cuda) * 2;
    const Future<std::vector<Tensor>> pending = agent.call_async(rank, triple, twos);
    const std::vector<Tensor> results = agent.call(next, triple, twos);
    EXPECT_EQ(results[0].device(), Device::cuda);
    EXPECT_EQ(results[1].device(), Device::cpu);
    EXPECT_EQ(results[0].to_vector<float>(), std::vector<float>(count, 6));
    EXPECT_EQ(results[1].to_vector<float>(), std::vector<float>(count, 2));
    EXPECT_EQ(pending.get()[0].to_vector<float>(), std::vector<float>(count, 6));
  }
  agent.shutdown();
}

/// Doubles its tensor in loading it.
struct Doubled {
  Tensor tensor;

  void save(auto& archive) const { archive(tensor); }
  void load(auto& archive) {
    archive(tensor);
    tensor = tensor * 2;
  }
};

TEST_P(DeviceTensors, AreOnTheGpuWhenALoadFunctionSeesThem) {
  constexpr Function<Doubled(Doubled)> echo{"echo"};
  agent.define(echo, [](Doubled value) { return value; });
  agent.start();
  for (const std::int64_t count : {0, 3, 100'000}) {
    const Doubled ones{Tensor::ones({count}, DType::float32, Device::cuda)};
    const Tensor result = agent.call(next, echo, ones).tensor;
    EXPECT_EQ(result.device(), Device::cuda);
    EXPECT_EQ(result.to_vector<float>(), std::vector<float>(count, 4));
  }
  agent.shutdown();
}

TEST_P(DeviceTensors, AreServedWhileTheCalleeIsInACollectiveOnTheDevice) {
  constexpr Function<Tensor()> fetch{"fetch"};
  agent.define(fetch, [] { return Tensor::ones({50'000}, DType::float32, Device::cuda); });
  agent.start();
  const Tensor total = Tensor::ones({4}, DType::float32, Device::cuda);
  if (rank == 0) {
    EXPECT_EQ(agent.call(last, fetch).to_vector<float>(), std::vector<float>(50'000, 1));
  }
  all_reduce(world(), total);
  EXPECT_EQ(total.to_vector<float>(), std::vector<float>(4, static_cast<float>(size)));
  agent.shutdown();
}

}  // namespace
}  // namespace cohort::test
