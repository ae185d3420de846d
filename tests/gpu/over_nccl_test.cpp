// Ranks that NCCL connects, on the simulated GPU and on a real one: what they share, and how they
// fail. The tests of messages come first, before any group has a communicator.

#include <cohort/autograd/autograd.hpp>
#include <cohort/data_parallel/distributed_data_parallel.hpp>
#include <cohort/nn/linear.hpp>

#include "gpu/nccl_checks.hpp"
#include "support/gpu_test.hpp"

namespace cohort::test {
namespace {

using namespace std::chrono_literals;
using detail::comm::comm_streams;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

/// Sends to the rank `distance` above, and receives from the one as far below.
void shift(const Group& group, int distance) {
  const Tensor outgoing = filled(3, group.rank());
  const Tensor incoming = filled(3, -1);
  const int source = (group.rank() + group.size() - distance) % group.size();
  const Future<void> sent = send_async(group, outgoing, (group.rank() + distance) % group.size());
  recv(group, incoming, source);
  sent.wait();
  EXPECT_THAT(incoming.to_vector<int>(), Each(source));
}

TEST(Messages, BeforeAnyCollectiveTakeAtMostTwoCommunicators) {
  const Group group = world().duplicate();
  const auto connections = comm_streams().connections();
  const auto launches = comm_streams().launches();
  for (int round = 0; round < 2; ++round) shift(group, 1);
  EXPECT_EQ(comm_streams().launches() - launches, 4);
  barrier(world());

  testing::internal::CaptureStderr();
  for (int distance = 2; distance < group.size(); ++distance) shift(group, distance);
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_EQ(comm_streams().connections() - connections, std::min(2, group.size() - 1));
  if (group.size() > 3 && me() == 0) EXPECT_THAT(warnings, HasSubstr("Call any GPU collective"));
}

TEST(Messages, UseTheCommunicatorOfAnyGroupThatHoldsBothEnds) {
  expect_world_works();
  const Group group = reversed_world();
  const auto connections = comm_streams().connections();
  const auto launches = comm_streams().launches();
  for (int distance = 1; distance < group.size(); ++distance) shift(group, distance);
  EXPECT_EQ(comm_streams().connections(), connections);
  EXPECT_EQ(comm_streams().launches() - launches, 2 * (group.size() - 1));
}

TEST(Sharing, DuplicatesAndWrappersUseTheCommunicatorOfTheirGroup) {
  expect_world_works();
  const auto connections = comm_streams().connections();
  const auto launches = comm_streams().launches();
  for (int round = 0; round < 3; ++round) {
    const nn::Linear model(2, 1, {.bias = false});
    model.to(Device::cuda);
    const DistributedDataParallel ddp(world().duplicate(), model);
    sum(ddp(reshape(filled(2, me()), {1, 2}))).backward();
    EXPECT_THAT(model.weight().grad().to_vector<float>(), Each(mean_rank()));
  }
  EXPECT_EQ(comm_streams().connections(), connections);
  EXPECT_GE(comm_streams().launches() - launches, 6);
}

Reducer reducer_of_one_bucket(const Group& group) {
  return {group, {GradientInfo{"", DType::float32, {16}}}, {.device = Device::cuda}};
}

TEST(Sharing, RoundsThatOverlapInOneOrderAreReduced) {
  std::array reducers{reducer_of_one_bucket(world()), reducer_of_one_bucket(world())};
  const std::array values{filled(16, me()), filled(16, 10 * me())};
  for (Reducer& reducer : reducers) reducer.begin();
  for (const int index : {1, 0}) reducers[index].submit(0, values[index].view());
  for (Reducer& reducer : reducers) reducer.finish();
  EXPECT_THAT(reducers[0].gradient(0).to_vector<float>(), Each(mean_rank()));
  EXPECT_THAT(reducers[1].gradient(0).to_vector<float>(), Each(10 * mean_rank()));
}

TEST(Sharing, RoundsThatOverlapInDifferentOrdersAreNeverMixedUp) {
  std::array reducers{reducer_of_one_bucket(world()), reducer_of_one_bucket(world())};
  const std::array values{filled(16, me()), filled(16, 100)};
  for (Reducer& reducer : reducers) reducer.begin();
  for (const int index : {me() % 2, 1 - me() % 2}) reducers[index].submit(0, values[index].view());
  EXPECT_THAT(thrown_by<MismatchError>([&] { reducers[1].finish(); }), HasSubstr("in one order"));
  reducers[0].finish();
  EXPECT_THAT(reducers[0].gradient(0).to_vector<float>(), Each(mean_rank()));
  expect_world_works();
}

TEST(Sharing, ACollectiveIsNeverPairedWithABucket) {
  Reducer reducer = reducer_of_one_bucket(world());
  const Tensor values = filled(16, me());
  const Tensor other = filled(16, 100);
  reducer.begin();
  if (me() == 0) reducer.submit(0, values.view());
  EXPECT_THAT(thrown_by<MismatchError>([&] { all_reduce(world(), other); }),
              HasSubstr("in one order"));
  if (me() != 0) reducer.submit(0, values.view());
  reducer.finish();
  EXPECT_THAT(reducer.gradient(0).to_vector<float>(), Each(mean_rank()));
  EXPECT_THAT(other.to_vector<int>(), Each(100));
  expect_world_works();
}

TEST(Sharing, ABucketOfARoundThatWasGivenUpMeetsNoOther) {
  const Group group = connected_group(2s);
  Reducer next = reducer_of_one_bucket(group);
  const Tensor values = filled(16, 1);
  {
    Reducer given_up = reducer_of_one_bucket(group);
    const auto launches = comm_streams().launches();
    given_up.begin();
    if (me() == 0) {
      given_up.submit(0, values.view());
      // Any later GPU collective has the bucket launched first.
      all_reduce(*world().subgroup({0}), values);
      EXPECT_GT(comm_streams().launches(), launches);
    } else {
      EXPECT_FALSE(world().subgroup({0}));
    }
    barrier(world());
  }
  // Rank 0's GPU is stuck in the first bucket, so no rank may get a result.
  thrown_by<Error>([&] {
    next.begin();
    next.submit(0, values.view());
    next.finish();
    next.gradient(0).to_vector<float>();
  });
  clear_aftermath("gradient reduction");
  expect_world_works();
}

TEST(Streams, AContinuationRunsOnTheStreamThatWasCurrentAtThen) {
  const Group other = world().duplicate();
  const detail::gpu::OwnedStream stream;
  Future<Tensor> doubled;
  if (me() != 0) barrier(other);  // So rank 0's collective ends after its guard.
  {
    const cuda::StreamGuard guard(stream.get(), {.ordered = false});
    const Tensor data = filled(2, 1);
    doubled = all_reduce_async(world(), data).then([data] { return data * 2; });
  }
  if (me() == 0) barrier(other);
  const Tensor result = doubled.get();
  const cuda::StreamGuard guard(stream.get(), {.ordered = false});
  EXPECT_THAT(result.to_vector<int>(), Each(2 * world().size()));
}

TEST(Failures, AMismatchLaunchesNothingAndLeavesTheGroupUsable) {
  expect_world_works();
  const Tensor data = filled(2 + me() % 2, 1);
  const auto connections = comm_streams().connections();
  const auto launches = comm_streams().launches();
  thrown_by<MismatchError>([&] { all_reduce(world(), data); });
  EXPECT_EQ(comm_streams().launches(), launches);
  expect_world_works();
  EXPECT_EQ(comm_streams().connections(), connections);
}

TEST(Failures, AGroupThatBreaksOnTheHostLeavesTheSharedCommunicatorAlone) {
  const Group group = connected_group(1s);
  const auto connections = comm_streams().connections();
  if (me() != 1) thrown_by<TimeoutError>([&] { barrier(group); });
  barrier(world());
  expect_world_works();
  EXPECT_EQ(comm_streams().connections(), connections);
}

TEST(Failures, ARankThatNeverArrivesIsNamedAndNothingIsLaunched) {
  const Group group = connected_group(1s);
  const Tensor data = filled(2, 1);
  const auto launches = comm_streams().launches();
  if (me() != 1)
    EXPECT_THAT(thrown_by<TimeoutError>([&] { all_reduce(group, data); }), HasSubstr("for rank 1"));
  barrier(world());
  EXPECT_EQ(comm_streams().launches(), launches);
  EXPECT_THAT(data.to_vector<int>(), Each(1));
  expect_world_works();
}

TEST(Failures, AGpuThatStallsEndsInATimeoutAndAnAbort) {
  const Group group = connected_group(1s);
  const Tensor data = filled(2, 1);
  const auto connections = comm_streams().connections();
  detail::comm::drain_comm_streams();  // Ending an earlier test's communicator would wait for the
                                       // stalled GPU.
  barrier(world());
  if (me() == 1) stall_gpu(5s);
  const std::string message = thrown_by<Error>([&] {
    all_reduce(group, data);
    data.to_vector<float>();
  });
  // The first abort closes NCCL's connections, which the other ranks may notice first.
  bool timed_out = testing::Value(
      message, AllOf(HasSubstr("all_reduce: timed out"), HasSubstr("waiting for the GPU")));
  all_reduce(world(), timed_out, ReduceOp::logical_or);
  EXPECT_TRUE(timed_out) << message;
  EXPECT_TRUE(group.is_broken());
  clear_aftermath("all_reduce");
  expect_world_works();
  EXPECT_EQ(comm_streams().connections(), connections + 1);
}

TEST(Ending, AGroupMayBeDroppedJustAfterItHasSent64MiB) {
  const Tensor data = filled(16 << 20, me());
  const auto connections = comm_streams().connections();
  {
    const Group group = reversed_world();
    broadcast(group, filled(1, 0), 0);
    if (group.rank() != 0) stall_gpu(1s);
    broadcast(group, data, 0);
  }
  EXPECT_EQ(comm_streams().connections(), connections + 1);
  EXPECT_EQ(std::ranges::count(data.to_vector<float>(), world().size() - 1), data.numel());
}

}  // namespace
}  // namespace cohort::test
