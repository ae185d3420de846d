// What is particular to collectives on a GPU. tests/comm/property_test.cpp checks their results.

#include <cmath>
#include <numeric>

#include "gpu/gpu.hpp"
#include "support/gpu_test.hpp"
#include "support/mpi_test.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

[[maybe_unused]] const Device device = tested_device = Device::cuda;

int ranks() { return world().size(); }
int triangle() { return ranks() * (ranks() + 1) / 2; }

Tensor filled(std::int64_t count, double value, DType dtype = DType::float32) {
  return Tensor::full({count}, value, dtype, Device::cuda);
}

/// How many elements have the value.
std::ptrdiff_t count_of(const Tensor& tensor, double value) {
  return std::ranges::count(tensor.to_vector<double>(), value);
}

TEST(GpuChoice, GoesByTheRankWithinTheHost) {
  EXPECT_EQ(cuda::device(), world().local_rank() % cuda::device_count());
}

TEST(GpuReductions, NarrowTypesAreAveragedWithoutOverflowOrRoundingOnTheWay) {
  const Tensor halves = filled(5, 60000, DType::float16);
  const Tensor bytes = filled(5, -100, DType::int8);
  // Added one at a time in bfloat16, the ones would be lost.
  const Tensor coarse = filled(5, me() == ranks() - 1 ? 256 : 1, DType::bfloat16);
  all_reduce(world(), halves, ReduceOp::average);
  all_reduce(world(), bytes, ReduceOp::average);
  all_reduce(world(), coarse);
  EXPECT_THAT(halves.to_vector<int>(), Each(60000));
  EXPECT_THAT(bytes.to_vector<int>(), Each(-100));
  EXPECT_THAT(coarse.to_vector<float>(), Each(static_cast<float>(BFloat16(255.0F + ranks()))));
}

TEST(GpuReductions, ANanOnAnyRankWinsMinAndMax) {
  for (const ReduceOp op : {ReduceOp::min, ReduceOp::max}) {
    std::vector<double> values(ranks(), 1);
    values[me()] = std::nan("");
    const Tensor data = placed(Tensor::from(values));
    all_reduce(world(), data, op);
    EXPECT_THAT(data.to_vector<double>(), Each(testing::IsNan()));
  }
}

TEST(GpuReductions, SpanSeveralWindows) {
  if (ranks() != 2) GTEST_SKIP() << "is slow, and needs only 2 ranks";
  const Tensor data = filled((4 << 20) + 3, 2 * me() + 2, DType::int8);
  all_reduce(world(), data, ReduceOp::average);
  EXPECT_EQ(count_of(data, 3), data.numel());
}

TEST(GpuCollectives, TheOwnBlockMayBeTheOtherArray) {
  const Tensor all = filled(ranks(), -1, DType::int32);
  const auto block = [&](int rank) {
    return Tensor(all.storage(), Layout(DType::int32, {1}), std::int64_t{4} * rank);
  };
  std::vector<int> numbers(ranks());
  std::iota(numbers.begin(), numbers.end(), 0);
  block(me()).fill(me());
  all_gather(world(), block(me()), all);
  EXPECT_EQ(all.to_vector<int>(), numbers);
  all_to_all(world(), all, all);
  EXPECT_THAT(all.to_vector<int>(), Each(me()));
  all_gather(world(), block(0), all);
  EXPECT_EQ(all.to_vector<int>(), numbers);
  reduce_scatter(world(), all, block(me()));
  EXPECT_EQ(block(me()).item<int>(), me() * ranks());
}

TEST(GpuCoalesced, ListsMayMixDevices) {
  const int root = ranks() - 1;
  std::vector<int> on_host(7, me() + 1);
  std::vector<Tensor> on_gpu;
  for (const int count : {3, 0, 100, 1, 4, 2, 3}) on_gpu.push_back(filled(count, me() + 1));
  on_gpu.push_back(filled(5, me() + 1, DType::int8));
  std::vector<View> views{as_view(on_host)};
  for (const Tensor& tensor : on_gpu) views.push_back(tensor.mutable_view());
  const auto expect_all = [&](int value) {
    EXPECT_THAT(on_host, Each(value));
    for (const Tensor& tensor : on_gpu) EXPECT_THAT(tensor.to_vector<int>(), Each(value));
  };
  broadcast_coalesced(world(), views, root, {.bucket_bytes = 20});
  expect_all(root + 1);
  all_reduce_coalesced(world(), views, ReduceOp::sum, {.bucket_bytes = 20});
  expect_all(ranks() * ranks());
}

TEST(GpuCoalesced, ABroadcastRefusesTwoValuesForOnePlace) {
  REQUIRE_RANKS(2);
  const Tensor first = filled(5, me() + 1);
  const Tensor second = me() == 0 ? filled(5, 7) : first;
  EXPECT_THROW(broadcast_coalesced(world(), {first, second}, 0), Error);
  EXPECT_EQ(count_of(first, me() + 1), 5);
  if (me() == 0) second.fill(1);
  broadcast_coalesced(world(), {first, second}, 0);
  EXPECT_EQ(count_of(first, 1), 5);
}

TEST(GpuStreams, WorkFollowsTheArraysStreamAndHoldsItBack) {
  const detail::gpu::OwnedStream own;
  const cuda::StreamGuard guard(own.get(), {.ordered = false});
  const Tensor data = filled(1000, me() + 1);
  all_reduce(world(), data);
  const Tensor copy = data.clone();
  const Future<void> later = all_reduce_async(world(), data, ReduceOp::max);
  const Future<void> continued = later.then([] {});
  continued.wait();
  EXPECT_EQ(count_of(copy, triangle()), 1000);
  EXPECT_EQ(count_of(data, triangle()), 1000);
}

TEST(GpuStreams, EveryWayOfSeeingAFutureEndOrdersTheStream) {
  for (int way = 0; way < 3; ++way) {
    const Tensor data = filled(9, me() + 1);
    Future<void> done = all_reduce_async(world(), data);
    if (way == 0) done.wait();
    while (way == 1 && !done.ready()) {
    }
    if (way == 2) done = {};
    EXPECT_THAT(data.to_vector<int>(), Each(triangle())) << way;
  }
}

TEST(GpuStreams, ATensorMayBeDroppedWhileItsCollectiveRuns) {
  const Tensor output = filled(ranks(), 0);
  Future<void> done;
  {
    const Tensor input = filled(1, 7);
    done = all_gather_async(world(), input, output);
  }
  const Tensor other = filled(1, 8);
  done.wait();
  EXPECT_THAT(output.to_vector<int>(), Each(7));
}

TEST(GpuGroups, CollectivesOfSeveralGroupsMayBeInFlightTogether) {
  const Group half = world().split(me() % 2);
  const Group copy = world().duplicate();
  std::vector<Tensor> data;
  std::vector<Future<void>> futures;
  for (const Group& group : {world(), half, copy, half, world()})
    futures.push_back(all_reduce_async(group, data.emplace_back(filled(3, 1))));
  wait_all(futures);
  for (std::size_t i = 0; i < data.size(); ++i)
    EXPECT_THAT(data[i].to_vector<int>(), Each(i % 2 == 1 ? half.size() : ranks()));
}

TEST(GpuMessages, KeepTheirOrderAcrossDevices) {
  const int next = (me() + 1) % ranks();
  const int previous = (me() + ranks() - 1) % ranks();
  for (const std::int64_t count : {0, 2, 50000}) {
    std::vector<Tensor> sent;
    std::vector<Future<void>> sends;
    for (int i = 0; i < 4; ++i) {
      sent.push_back(Tensor::full({count}, i, DType::float32, i < 2 ? Device::cuda : Device::cpu));
      sends.push_back(send_async(world(), sent.back(), next));
    }
    for (int i = 0; i < 4; ++i) {
      const Tensor received =
          Tensor::full({count}, -1, DType::float32, i % 2 == 0 ? Device::cuda : Device::cpu);
      recv(world(), received, previous);
      EXPECT_EQ(count_of(received, i), count);
    }
    wait_all(sends);
  }
}

TEST(GpuMessages, NeverWaitForACollective) {
  REQUIRE_RANKS(2);
  const Tensor message = filled(4, me());
  const Tensor data = filled(4, 1);
  Future<int> arrival;
  if (me() == 0) arrival = recv_async(world(), message, 1);
  if (me() == 1) send(world(), message, 0);
  all_reduce(world(), data);
  if (me() == 0) arrival.wait();
  EXPECT_THAT(message.to_vector<int>(), Each(me() == 0 ? 1 : me()));
  EXPECT_THAT(data.to_vector<int>(), Each(ranks()));
}

TEST(GpuMismatches, AreFoundBeforeAnythingIsWritten) {
  REQUIRE_RANKS(2);
  const bool odd = me() == 1;
  const Tensor data = filled(3, 5);
  const Tensor other = Tensor::full({3}, 5, DType::float32, odd ? Device::cpu : Device::cuda);
  const auto refusal = [](const auto& call) { return thrown_by<MismatchError>(call); };
  EXPECT_THAT(refusal([&] { all_reduce(world(), odd ? filled(4, 5) : data); }),
              AllOf(HasSubstr("float32[3]"), HasSubstr("float32[4]")));
  EXPECT_THAT(refusal([&] { all_reduce(world(), other); }),
              AllOf(HasSubstr("all_reduce(on a GPU: float32[3]"),
                    HasSubstr("rank 1: all_reduce(float32[3]")));
  EXPECT_THAT(refusal([&] {
                broadcast_coalesced(world(), {data, other}, 0);
              }),
              HasSubstr("array 1: float32[3] on a GPU"));
  if (me() == 0) refusal([&] { send(world(), data, 1); });
  if (me() == 1) refusal([&] { recv(world(), filled(4, 0), 0); });
  EXPECT_THAT(thrown_by<ArgumentError>([&] { all_gather(world(), 1.0F, filled(ranks(), 0)); }),
              HasSubstr("one device"));
  EXPECT_THAT(other.to_vector<int>(), Each(5));
  all_reduce(world(), data);
  EXPECT_THAT(data.to_vector<int>(), Each(5 * ranks()));
}

}  // namespace
}  // namespace cohort::test
