// Tensors on a GPU stay there, and are served by calls.

#include "support/gpu_test.hpp"

#include <cohort/rpc/agent.hpp>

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
  EXPECT_THAT(theirs.fetch_and_add(rpc::slice(0, 1, 1), 1).to_vector<int>(), ElementsAre(3, 10, 1));
  const Tensor copy = theirs.to_here();
  EXPECT_EQ(copy.device(), Device::cpu);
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

}  // namespace
}  // namespace cohort::test
