// What bounds sends and receives: credits, deadlines and cancelling.

#include <numeric>
#include <thread>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::HasSubstr;

/// The largest message that is small in every group.
constexpr std::size_t small_ints = (64 << 10) / sizeof(int);

/// How many of those a rank may certainly have unreceived at another.
int promised_messages() { return (64 << 20) / world().size() / ((64 << 10) + 320); }

Group group_with_timeout(Duration timeout) {
  const Group group = world().duplicate();
  group.set_timeout(timeout);
  barrier(world());
  return group;
}

TEST(SmallSends, DoNotWaitForTheirReceivesOnANewGroup) {
  REQUIRE_RANKS(2);
  const Group group = world().duplicate();
  std::vector<int> data(small_ints);
  for (int i = 0; i < promised_messages() && me() == 0; ++i) {
    data.back() = i;
    send(group, data, 1);
  }
  barrier(group);
  for (int i = 0; i < promised_messages() && me() == 1; ++i) {
    recv(group, data, 0);
    ASSERT_EQ(data.back(), i);
  }
}

/// Rank 0 sends rank 1 twice what it has credit for, with the tags 0, 1 and so on.
class Credits : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_RANKS(2);
    std::iota(values.begin(), values.end(), 0);
    for (int tag = 0; tag < count && me() == 0; ++tag) {
      sends.push_back(send_async(group, std::span(values).subspan(tag, small_ints), 1, tag));
    }
    // This follows all of them, and needs no credit once its receive asks for it.
    int last = 0;
    if (me() == 0) send(group, last, 1, -1);
    if (me() == 1) recv(group, last, 0, -1);
  }

  void receive(int tag) {
    std::vector<int> data(small_ints);
    recv(group, data, any_source, tag);
    EXPECT_TRUE(std::ranges::equal(data, std::span(values).subspan(tag, small_ints))) << tag;
  }

  const Group group = world().duplicate();
  const int count = 2 * promised_messages();
  std::vector<int> values = std::vector<int>(small_ints + count);
  std::vector<Future<void>> sends;
};

TEST_F(Credits, BoundWhatAReceiverHoldsAndLetItReceiveInAnyOrder) {
  const auto ended = std::ranges::count_if(sends, &Future<void>::ready);
  if (me() == 0) {
    EXPECT_GE(ended, promised_messages());
    EXPECT_LE(ended, promised_messages() * 5 / 4 + 2);
  }
  barrier(world());
  for (int tag = count; tag-- > 0 && me() == 1;) receive(tag);
  wait_all(sends);
}

TEST_F(Credits, ReturnSoThatWaitingSendsEndBeforeTheirReceives) {
  for (int tag = 0; tag <= count / 2 && me() == 1; ++tag) receive(tag);
  wait_all(sends);
  barrier(world());
  for (int tag = count / 2 + 1; tag < count && me() == 1; ++tag) receive(tag);
}

TEST(Deadline, DoesNotRunWhileNobodyWaits) {
  const Group group = group_with_timeout(100ms);
  int stop = 0;
  const Future<int> stopped = recv_async(group, stop, me());
  EXPECT_FALSE(stopped.wait_for(300ms));
  for (int i = 0; i < 30; ++i) {
    EXPECT_FALSE(stopped.ready());
    std::this_thread::sleep_for(10ms);
  }
  send(group, 1, me());
  EXPECT_EQ(stopped.get(), me());
  EXPECT_FALSE(group.is_broken());
}

TEST(Deadline, DoesNotRunWhileOtherMessagesMove) {
  REQUIRE_RANKS(2);
  const Group group = group_with_timeout(2s);
  std::vector<int> block(4 * small_ints);
  std::vector<Future<void>> sends;
  for (int i = 0; i < 30; ++i) {
    if (me() == 0) sends.push_back(send_async(group, block, 1));
    if (me() != 1) continue;
    recv(group, block, 0);
    std::this_thread::sleep_for(100ms);
  }
  if (me() == 0) sends.back().wait();
  wait_all(sends);
  barrier(world());
  EXPECT_FALSE(group.is_broken());
}

TEST(Deadline, RunsInEveryKindOfWait) {
  using Wait = void (*)(Future<int>&);
  for (const Wait wait : std::initializer_list<Wait>{
           [](Future<int>& future) { future.wait(); },
           [](Future<int>& future) { future.then([](int) {}).then([] {}).wait(); },
           [](Future<int>& future) {
             wait_any(Future<void>(), future);
             future.wait();
           }}) {
    const Group group = Runtime(MPI_COMM_SELF).world();
    group.set_timeout(50ms);
    int value = 0;
    Future<int> future = recv_async(group, value, 0, 3);
    EXPECT_THAT(thrown_by<TimeoutError>([&] { wait(future); }),
                HasSubstr("recv: timed out after 50 ms waiting for rank 0 with tag 3"));
  }
  const Group group = Runtime(MPI_COMM_SELF).world();
  group.set_timeout(50ms);
  int value = 0;
  testing::internal::CaptureStderr();
  static_cast<void>(recv_async(group, value, 0));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("nobody saw: recv: timed out"));
}

TEST(GroupTimeout, BelongsToOneGroupAndThoseMadeFromIt) {
  const Duration before = world().timeout();
  const Group group = group_with_timeout(1h);
  const Group child = group.split(0);
  group.set_timeout(no_timeout);
  EXPECT_EQ(group.timeout(), no_timeout);
  EXPECT_EQ(child.timeout(), 1h);
  EXPECT_EQ(world().timeout(), before);
  EXPECT_THAT(thrown_by<ArgumentError>([&] { group.set_timeout(0s); }), HasSubstr("positive"));
}

TEST(GroupTimeout, HoldsForCollectives) {
  REQUIRE_RANKS(2);
  const Group group = group_with_timeout(200ms);
  if (me() == 0) {
    EXPECT_THAT(thrown_by<TimeoutError>([&] { barrier(group); }), HasSubstr("after 200 ms"));
  }
  barrier(world());
}

TEST(Cancel, LeavesTheMessageForAnotherReceive) {
  const int next = (me() + 1) % world().size();
  const int previous = (me() + world().size() - 1) % world().size();
  std::vector<int> untouched(3, -1);
  const Future<int> first = recv_async(world(), untouched[0], any_source, 9);
  const Future<void> second = recv_async(world(), untouched[1], previous, 9).then([](int) {});
  int value = 0;
  const Future<int> kept = recv_async(world(), value, previous, 9);
  testing::internal::CaptureStderr();
  EXPECT_TRUE(recv_object_async<std::string>(world(), previous, 9).cancel());
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_TRUE(first.cancel());
  EXPECT_TRUE(second.cancel());
  EXPECT_FALSE(first.cancel());
  EXPECT_THAT(thrown_by<StateError>([&] { first.wait(); }), HasSubstr("recv: it was cancelled"));
  barrier(world());
  send(world(), 7, next, 9);
  EXPECT_EQ(kept.get(), previous);
  EXPECT_EQ(value, 7);
  EXPECT_THAT(untouched, Each(-1));
}

TEST(Cancel, RefusesAnythingButAnUnmatchedReceive) {
  const std::vector<int> large(4 * small_ints, 1);
  std::vector<int> received(large.size());
  const Future<void> sent = send_async(world(), large, me());
  EXPECT_FALSE(sent.cancel());
  int marker = 0;
  send(world(), marker, me(), 1);
  recv(world(), marker, me(), 1);  // The request to send has now arrived.
  const Future<int> matched = recv_async(world(), received, me());
  EXPECT_FALSE(matched.cancel());
  matched.wait();
  EXPECT_EQ(received, large);
  const Future<void> collective = barrier_async(world());
  EXPECT_FALSE(collective.cancel());
}

TEST(WaitAny, TakesMessagesAsTheyCome) {
  REQUIRE_RANKS(2);
  std::array<int, 3> values{};
  std::vector<Future<int>> receives;
  for (int tag = 0; tag < 3 && me() == 0; ++tag) {
    receives.push_back(recv_async(world(), values[tag], 1, tag));
  }
  for (const int tag : {2, 0, 1}) {
    if (me() == 1) send(world(), tag, 0, tag);
    if (me() == 0) {
      EXPECT_EQ(wait_any(receives), static_cast<std::size_t>(tag));
      receives[tag] = {};
    }
    barrier(world());
  }
}

}  // namespace
}  // namespace cohort::test
