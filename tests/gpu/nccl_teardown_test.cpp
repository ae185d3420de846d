// How the simulated NCCL's communicators end once their groups have gone.

#include "core/async/progress.hpp"
#include "gpu/nccl_checks.hpp"
#include "simulator/nccl.hpp"

namespace cohort::test {
namespace {

namespace nccl = simulator::nccl;

/// With the communicator of `world()` made, and none still ending.
int settled_communicator_count() {
  expect_world_works();
  barrier(world());
  detail::comm::drain_comm_streams();
  return nccl::live_communicators();
}

TEST(NcclTeardown, ACommunicatorLivesFromItsFirstUseUntilItsLastGroupHasGone) {
  const int live = settled_communicator_count();
  const auto aborts = nccl::calls_of("ncclCommAbort");
  {
    const Group group = reversed_world();
    barrier(group);
    EXPECT_EQ(nccl::live_communicators(), live);
    all_reduce(group.duplicate(), filled(2, 1));
    EXPECT_EQ(settled_communicator_count(), live + 1);
  }
  EXPECT_EQ(settled_communicator_count(), live);
  EXPECT_EQ(nccl::calls_of("ncclCommAbort"), aborts);
}

TEST(NcclTeardown, WhatIsStillUnsentWhenItsGroupGoesArrives) {
  settled_communicator_count();
  const Tensor data = filled(2, me());
  const auto ends = [] {
    return nccl::calls_of("ncclCommDestroy") + nccl::calls_of("ncclCommAbort");
  };
  const auto before = ends();
  {
    const Group group = reversed_world({.timeout = std::chrono::seconds(20)});
    all_reduce(group, filled(1, 1));
    cuda::synchronize();
    nccl::set_network_stalled(me() == 0);
    broadcast(group, data, group.size() - 1);
  }
  if (me() == 0) {
    detail::wait_until([&] { return ends() > before; });
    nccl::set_network_stalled(false);
  }
  EXPECT_THAT(data.to_vector<int>(), testing::Each(0));
}

TEST(NcclTeardown, HoldsUpNoOtherCollective) {
  const int live = settled_communicator_count();
  const auto before = nccl::calls_of("ncclCommDestroy");
  nccl::set_freeing_stalled(true);
  all_reduce(reversed_world(), filled(2, 1));
  detail::wait_until([&] { return nccl::calls_of("ncclCommDestroy") > before; });
  expect_world_works();
  EXPECT_EQ(nccl::live_communicators(), live + 1);
  nccl::set_freeing_stalled(false);
  EXPECT_EQ(settled_communicator_count(), live);
}

TEST(NcclTeardown, RanksMayDropGroupsInDifferentOrders) {
  REQUIRE_RANKS(3);
  const int live = settled_communicator_count();
  std::array<std::optional<Group>, 2> groups{reversed_world(),
                                             world().split(0, (me() + 1) % world().size())};
  for (const auto& group : groups) all_reduce(*group, filled(2, 1));
  for (const int index : {me() % 2, 1 - me() % 2}) {
    const auto before = nccl::calls_of("ncclCommDestroy");
    groups[index].reset();
    detail::wait_until([&] { return nccl::calls_of("ncclCommDestroy") > before; });
  }
  EXPECT_EQ(settled_communicator_count(), live);
}

}  // namespace
}  // namespace cohort::test
