#include <cohort/autograd/ops.hpp>
#include <cohort/core/cuda.hpp>

#include "rpc/agents.hpp"

namespace cohort::test {
namespace {

IN_BOTH_MODES(DeviceTensors);

TEST_P(DeviceTensors, TravelWithTheirQueuedWorkDoneAndArriveOnTheHost) {
  constexpr Function<std::vector<Tensor>(Tensor)> triple{"triple"};
  agent.define(triple, [](const Tensor& tensor) {
    EXPECT_EQ(tensor.device(), Device::cpu);
    return std::vector{tensor.to(Device::cuda) * 3, tensor};
  });
  agent.start();
  for (const std::int64_t count : {3, 100'000}) {
    const Tensor twos = Tensor::ones({count}, DType::float32, Device::cuda) * 2;
    const Future<std::vector<Tensor>> pending = agent.call_async(rank, triple, twos);
    const std::vector<Tensor> results = agent.call(next, triple, twos);
    EXPECT_EQ(results[0].to_vector<float>(), std::vector<float>(count, 6));
    EXPECT_EQ(results[1].to_vector<float>(), std::vector<float>(count, 2));
    EXPECT_EQ(pending.get()[0].to_vector<float>(), std::vector<float>(count, 6));
  }
}

}  // namespace
}  // namespace cohort::test
