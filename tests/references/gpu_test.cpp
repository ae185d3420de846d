// Tensors on a GPU stay there, and are served by calls.

#include "support/gpu_test.hpp"

#include <cohort/nn/linear.hpp>
#include <cohort/rpc/agent.hpp>

#include "gpu/gpu.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using testing::ElementsAre;

TEST(References, ReadAndWriteATensorOnAGpu) {
  rpc::Agent agent(world());
  agent.start();
  const Tensor mine = Tensor::zeros({3, 2}, DType::float32, Device::cuda);
  const auto all = all_gather_object(world(), agent.own(mine));
  const rpc::RRef<Tensor>& theirs = all[(world().rank() + 1) % world().size()];
  EXPECT_FALSE(theirs.is_one_sided());

  theirs.put(rpc::rows({2, 0}), Tensor::from({1, 2, 3, 4}, {2, 2}).to(Device::cuda));
  theirs.accumulate(rpc::rows({1, 1}), 5);
  const Tensor old = theirs.fetch_and_add(rpc::slice(1, 0, 1), 1);
  EXPECT_EQ(old.device(), Device::cuda);
  EXPECT_THAT(old.to_vector<int>(), ElementsAre(3, 10, 1));
  EXPECT_THAT(theirs.to_here(rpc::rows({2, 0})).to_vector<int>(), ElementsAre(2, 2, 4, 4));
  EXPECT_EQ(theirs.to_here(rpc::slice(1, 1)).shape(), Shape(0, 2));
  const Tensor copy = theirs.to_here();
  EXPECT_EQ(copy.device(), Device::cuda);
  EXPECT_THAT(copy.to_vector<int>(), ElementsAre(4, 4, 11, 10, 2, 2));
  barrier(world());
  EXPECT_EQ(mine.device(), Device::cuda);
  EXPECT_EQ(mine.to_vector<int>(), copy.to_vector<int>());

  // Values on a GPU can also go straight into another rank's heap.
  const auto on_hosts = all_gather_object(world(), agent.own(Tensor::zeros({3, 2})));
  on_hosts[0].accumulate(mine);
  barrier(world());
  EXPECT_EQ(on_hosts[0].to_here(rpc::element(2)).item<int>(), 11 * world().size());
  agent.shutdown();
}

TEST(References, AGuardCoversTheWorkQueuedOnItsStream) {
  rpc::Agent agent(world());
  agent.start();
  const rpc::RRef<Tensor> mine = agent.own(Tensor::zeros({2}, DType::float32, Device::cuda));
  const rpc::RRef<Tensor> theirs =
      all_gather_object(world(), mine)[(agent.rank() + 1) % agent.size()];
  const detail::gpu::OwnedStream stream;
  const cuda::StreamGuard on_stream(stream.get());
  mine.write()->fill(7);
  barrier(world());
  EXPECT_THAT(theirs.to_here().to_vector<int>(), ElementsAre(7, 7));
  theirs.put(8);
  barrier(world());
  EXPECT_THAT(mine.local_value().to_vector<int>(), ElementsAre(8, 8));
  agent.shutdown();
}

TEST(References, FollowAModelThatMovesToTheGpu) {
  rpc::Agent agent(world());
  agent.start();
  const nn::Linear layer(2, 1);
  const auto weights = all_gather_object(world(), agent.own(layer.weight()));
  layer.to(Device::cuda);
  weights[agent.rank()].write()->fill(3);
  barrier(world());
  for (const rpc::RRef<Tensor>& weight : weights) {
    const Tensor copy = weight.to_here();
    EXPECT_EQ(copy.device(), Device::cuda);
    EXPECT_THAT(copy.to_vector<int>(), ElementsAre(3, 3));
  }
  agent.shutdown();
}

}  // namespace
}  // namespace cohort::test
