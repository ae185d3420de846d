#include <atomic>
#include <deque>
#include <numeric>
#include <thread>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;

bool threads_allowed() {
  int level = 0;
  MPI_Query_thread(&level);
  return level == MPI_THREAD_MULTIPLE;
}

TEST(Async, OperationsRunInTheOrderThatTheyStart) {
  std::vector<double> data(30000, world().rank());
  std::vector<Future<void>> futures;
  futures.push_back(all_reduce_async(world(), data, ReduceOp::max));
  futures.push_back(barrier_async(world()));
  futures.push_back(all_reduce_async(world(), data));
  int blocking = 1;
  all_reduce(world(), blocking);
  wait_all(futures);
  EXPECT_THAT(data, Each((world().size() - 1) * world().size()));
  EXPECT_EQ(blocking, world().size());
}

TEST(Async, ABarrierWaitsForEveryRank) {
  REQUIRE_RANKS(2);
  // The last rank comes only after every other has seen the barrier unfinished.
  const Group side = world().duplicate();
  const bool late = world().rank() == world().size() - 1;
  if (late) barrier(side);
  const Future<void> all_here = barrier_async(world());
  for (int i = 0; i < 100 && !late; ++i) EXPECT_FALSE(all_here.ready());
  if (!late) barrier(side);
  while (!all_here.ready()) std::this_thread::yield();
}

TEST(Async, ContinuationsSeeTheResult) {
  int value = 1;
  const Future<int> doubled = all_reduce_async(world(), value).then([&] { return 2 * value; });
  const Future<int> nested = doubled.then([](int number) {
    all_reduce(world(), number);
    return number;
  });
  EXPECT_EQ(nested.get(), 2 * world().size() * world().size());
}

TEST(Async, DroppingAFutureFinishesItsOperation) {
  std::vector<int> data(100000, 1);
  if (world().rank() == 0) std::this_thread::sleep_for(20ms);
  {
    const Future<void> dropped = all_reduce_async(world(), data).then([] {});
  }
  EXPECT_THAT(data, Each(world().size()));
}

TEST(Async, AContinuationMayWaitForAnOperationThatEndedWithItsOwn) {
  REQUIRE_RANKS(2);
  const Group group = Runtime(world().mpi_comm(), {.progress_thread = false}).world();
  const int me = group.rank();
  int first = 0;
  int second = 0;
  bool seen = false;
  Future<void> later;
  if (me != 0) MPI_Barrier(world().mpi_comm());
  const Future<void> earlier = all_reduce_async(group, first).then([&] {
    for (const auto start = std::chrono::steady_clock::now();
         me == 0 && !seen && std::chrono::steady_clock::now() - start < 10s;) {
      seen = later.ready();
    }
  });
  later = all_reduce_async(group, second);
  if (me == 0) MPI_Barrier(world().mpi_comm());
  if (me == 0) std::this_thread::sleep_for(50ms);  // Lets one poll find both finished.
  earlier.wait();
  later.wait();
  EXPECT_EQ(seen, me == 0);
}

TEST(Async, DroppingAFutureWaitsForAContinuationOnAnotherThread) {
  if (!threads_allowed()) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  const int me = world().rank();
  int value = 0;
  std::atomic<bool> begun = false;
  std::atomic<bool> ended = false;
  std::jthread sender;
  {
    const Future<void> dropped = recv_async(world(), value, me).then([&](int) {
      begun = true;
      std::this_thread::sleep_for(50ms);
      ended = true;
    });
    sender = std::jthread([&] {
      send(world(), 1, me);
      while (!begun) poll();
    });
    while (!begun) std::this_thread::yield();
  }
  EXPECT_TRUE(ended);
  while (!ended) std::this_thread::yield();
}

TEST(Async, AContinuationMayDropItsOwnFuture) {
  const Group group = Runtime(MPI_COMM_SELF, {.progress_thread = false}).world();
  int value = 0;
  Future<void> pending = recv_async(group, value, 0).then([&](int) { pending = {}; });
  send(group, 1, 0);
  while (pending.valid()) poll();
  EXPECT_EQ(value, 1);
}

TEST(Async, CallsThatNeverWaitStillDriveOtherGroups) {
  REQUIRE_RANKS(2);
  const Group group = Runtime(world().mpi_comm(), {.progress_thread = false}).world();
  const Group alone = Runtime(MPI_COMM_SELF).world();
  bool arrived = false;
  if (group.rank() != 0) MPI_Barrier(world().mpi_comm());
  const Future<void> all_here = barrier_async(group).then([&] { arrived = true; });
  if (group.rank() != 0) return;
  MPI_Barrier(world().mpi_comm());
  for (const auto start = std::chrono::steady_clock::now();
       !arrived && std::chrono::steady_clock::now() - start < 10s;) {
    barrier(alone);
  }
  EXPECT_TRUE(arrived);
}

TEST(Async, WaitingOnOneGroupDrivesAnother) {
  const Group other = world().duplicate();
  std::vector<int> a(100000, 1);
  std::vector<int> b(100000, 2);
  const bool flipped = world().rank() % 2 == 1;
  const Future<void> first = flipped ? all_reduce_async(other, b) : all_reduce_async(world(), a);
  flipped ? all_reduce(world(), a) : all_reduce(other, b);
  first.wait();
  EXPECT_EQ(a.back() + b.back(), 3 * world().size());
}

TEST(Async, WaitingMovesTheHostProgramsOwnMessages) {
  REQUIRE_RANKS(2);
  // Strided, so that MPI cannot let the receiver fetch it alone.
  MPI_Datatype every_other = MPI_DATATYPE_NULL;
  const int count = 1 << 20;
  MPI_Type_vector(count, 1, 2, MPI_INT, &every_other);
  MPI_Type_commit(&every_other);
  std::vector<int> message(std::size_t{2} * count, world().rank());
  MPI_Request request = MPI_REQUEST_NULL;
  if (world().rank() == 0)
    MPI_Isend(message.data(), 1, every_other, 1, 0, world().mpi_comm(), &request);
  if (world().rank() == 1) {
    MPI_Recv(message.data(), count, MPI_INT, 0, 0, world().mpi_comm(), MPI_STATUS_IGNORE);
    EXPECT_EQ(message[count - 1], 0);
  }
  barrier(world());
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Type_free(&every_other);
}

TEST(Async, TheProgressThreadWorksWhileTheCallerSitsInMpi) {
  REQUIRE_RANKS(2);
  if (!threads_allowed()) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  std::vector<int> data(300000, 1);
  const Future<void> sum = all_reduce_async(world(), data);
  if (world().rank() != 0) sum.wait();
  MPI_Barrier(world().mpi_comm());
  sum.wait();
  EXPECT_EQ(data.back(), world().size());
}

TEST(Threads, EachUsesAGroupOfItsOwn) {
  if (!threads_allowed()) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  const std::vector groups{world().duplicate(), world().split(world().rank() % 2), world()};
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(groups.size());
    for (const Group& group : groups) {
      threads.emplace_back([&] {
        for (int round = 0; round < 30; ++round) {
          std::vector<int> data(round % 3 == 0 ? 50000 : 3, round);
          round % 2 == 0 ? all_reduce(group, data) : all_reduce_async(group, data).wait();
          if (data.back() != round * group.size()) ++wrong;
        }
      });
    }
  }
  EXPECT_EQ(wrong, 0);
}

TEST(Threads, AreRefusedWhereMpiForbidsThem) {
  if (threads_allowed()) GTEST_SKIP() << "needs a lower thread level";
  std::string message;
  std::jthread([&] { message = thrown_by<StateError>([] { barrier(world()); }); }).join();
  EXPECT_THAT(message, testing::HasSubstr("MPI_THREAD_MULTIPLE"));
}

TEST(Threads, AreWarnedOfAWaitThatOnlyTheMainThreadCanEnd) {
  if (threads_allowed()) GTEST_SKIP() << "needs a lower thread level";
  const Group group = Runtime(MPI_COMM_SELF, {.warn_after = 1ms}).world();
  int value = 0;
  const Future<int> received = recv_async(group, value, 0);
  testing::internal::CaptureStderr();
  std::jthread([&] {
    for (int i = 0; i < 3 && !received.ready(); ++i) std::this_thread::sleep_for(2ms);
  }).join();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("call cohort::poll"));
  send(group, 1, 0);
}

TEST(Messages, MatchByTagAndKeepTheirOrder) {
  const int next = (world().rank() + 1) % world().size();
  const int previous = (world().rank() + world().size() - 1) % world().size();
  const std::vector<int> large(100000, 1);
  const std::vector<int> second{2};
  const std::vector<int> other{3};
  const std::vector sends{send_async(world(), large, next, 7), send_async(world(), second, next, 7),
                          send_async(world(), other, next, -8)};
  barrier(world());
  std::vector<int> first(large.size());
  std::vector<int> small(2);
  recv(world(), small[1], previous, -8);
  const Future<int> early = recv_async(world(), first, previous, 7);
  recv(world(), small[0], previous, 7);
  EXPECT_EQ(early.get(), previous);
  wait_all(sends);
  EXPECT_EQ(first, large);
  EXPECT_THAT(small, ElementsAre(2, 3));
}

TEST(Messages, AReceiverWithoutAnArrayGetsItsOwnError) {
  const int me = world().rank();
  const std::vector<int> large(100000, 1);
  Tensor undefined;
  const std::string reason = thrown_by<Error>([&] { static_cast<void>(undefined.view()); });
  const Future<void> sent = send_async(world(), large, me);
  EXPECT_EQ(thrown_by<Error>([&] { recv(world(), undefined, me); }), reason);
  EXPECT_THAT(thrown_by<RemoteError>([&] { sent.wait(); }), testing::HasSubstr(reason));
}

TEST(Messages, ToAGroupThatHasGoneDoNotReachTheNext) {
  REQUIRE_RANKS(2);
  const int me = world().rank();
  std::optional<Group> group = world().duplicate();
  if (me == 1) group.reset();
  barrier(world());
  if (me == 0) send(*group, -1, 1);
  group.reset();
  barrier(world());
  const Group next = world().duplicate();
  int value = me == 0 ? 7 : 0;
  if (me == 0) send(next, value, 1);
  if (me == 1) recv(next, value, 0);
  EXPECT_EQ(value, me < 2 ? 7 : 0);
}

TEST(Messages, KeepTheirOrderWhenTheyOutrunTheReceiver) {
  const int next = (world().rank() + 1) % world().size();
  const int previous = (world().rank() + world().size() - 1) % world().size();
  std::vector<std::vector<int>> messages(60);
  std::vector<Future<void>> sends;
  for (int i = 0; i < std::ssize(messages); ++i) {
    messages[i].assign(i % 3 == 0 ? 15001 : 1 + i, i);
    sends.push_back(send_async(world(), messages[i], next));
  }
  for (const std::vector<int>& expected : messages) {
    std::vector<int> received(expected.size());
    recv(world(), received, previous);
    EXPECT_TRUE(received == expected);
  }
  wait_all(sends);
}

TEST(Messages, LargeOnesInFlightTogetherDoNotMix) {
  constexpr int each = 3;
  const auto message = [](int source, int tag) {
    std::vector<int> values(70001 + 9000 * tag);
    std::iota(values.begin(), values.end(), (source * each + tag) << 20);
    return values;
  };
  std::vector<std::vector<int>> mine(each);
  std::deque<std::vector<int>> received;
  for (int tag = 0; tag < each; ++tag) mine[tag] = message(world().rank(), tag);
  std::vector<Future<int>> receives;
  for (int i = 0; world().rank() == 0 && i < world().size() * each; ++i) {
    received.emplace_back(mine[i % each].size());
    receives.push_back(recv_async(world(), received.back(), i / each, i % each));
  }
  std::vector<Future<void>> sends;
  for (int tag = each; tag-- > 0;) sends.push_back(send_async(world(), mine[tag], 0, tag));
  wait_all(sends);
  wait_all(receives);
  for (int i = 0; i < std::ssize(received); ++i)
    EXPECT_TRUE(received[i] == message(i / each, i % each)) << i;
}

TEST(Messages, GoToTheOldestReceiveThatFits) {
  REQUIRE_RANKS(2);
  constexpr int tag = 71;
  // First the receives wait for the messages, then the messages for the receives.
  for (const bool receives_first : {true, false}) {
    std::array<int, 4> got{};
    std::vector<Future<int>> receives;
    const auto receive = [&] {
      for (int i = 0; i < 4 && world().rank() == 0; ++i) {
        receives.push_back(recv_async(world(), got[i], i % 3 == 0 ? 1 : any_source, tag));
      }
    };
    if (receives_first) receive();
    barrier(world());
    for (int i = 0; i < 5 && world().rank() == 1; ++i) send(world(), i, 0, i < 4 ? tag : tag + 1);
    int last = 0;
    if (world().rank() == 0) recv(world(), last, 1, tag + 1);
    if (!receives_first) receive();
    for (Future<int>& future : receives) EXPECT_EQ(future.get(), 1);
    if (world().rank() == 0) EXPECT_THAT(got, testing::ElementsAre(0, 1, 2, 3));
  }
}

TEST(Messages, ThousandsMayWaitAndMatchInAnyOrder) {
  constexpr int count = 3000;
  const int next = (world().rank() + 1) % world().size();
  const int previous = (world().rank() + world().size() - 1) % world().size();
  std::vector<int> sent(count);
  std::iota(sent.begin(), sent.end(), 0);
  std::vector<int> got(count);
  std::vector<Future<void>> sends;
  std::vector<Future<int>> receives;
  for (int i = 0; i < count; ++i) {
    sends.push_back(send_async(world(), sent[i], next, 1000 + i));
    const int tag = i * 7 % count;
    receives.push_back(recv_async(world(), got[tag], previous, 1000 + tag));
  }
  for (Future<int>& future : receives) future.wait();
  EXPECT_EQ(got, sent);
}

TEST(Messages, OneRankCollectsFromAnySource) {
  if (world().rank() != 0) return send(world(), world().rank() * 10, 0);
  std::vector<int> seen(world().size());
  for (int i = 1; i < world().size(); ++i) {
    int value = 0;
    const int source = recv(world(), value, any_source);
    seen.at(source) = value;
  }
  for (int rank = 0; rank < world().size(); ++rank) EXPECT_EQ(seen[rank], rank * 10);
}

}  // namespace
}  // namespace cohort::test
