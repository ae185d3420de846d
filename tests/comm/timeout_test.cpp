// Ranks that are late or never come. Each test breaks a runtime of its own, and orders events
// through `world()`, never by sleeping.

#include <functional>
#include <thread>

#include "comm/engine/channel.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

/// The deadline also covers start-up, which on a loaded machine takes a while.
Group short_timeout_group() { return Runtime(world().mpi_comm(), {.timeout = 2s}).world(); }

void expect_timeout(const std::function<void()>& call, const std::vector<int>& missing,
                    const std::string& text) {
  try {
    call();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const TimeoutError& error) {
    EXPECT_EQ(error.missing_ranks(), missing) << error.what();
    EXPECT_THAT(error.what(), HasSubstr(text));
  }
}

TEST(Timeout, NamesTheMissingRankAndLeavesBuffersAlone) {
  REQUIRE_RANKS(2);
  const int ranks = world().size();
  std::vector<float> one(20000, static_cast<float>(world().rank()));
  std::vector<float> all(one.size() * ranks, -1);
  // A group for each operation, so that all the deadlines run at once.
  using Start = std::function<Future<void>(const Group&)>;
  const std::vector<std::pair<std::string, Start>> operations{
      {"barrier", [&](const Group& g) { return barrier_async(g); }},
      {"broadcast", [&](const Group& g) { return broadcast_async(g, one, 1); }},
      {"all_reduce", [&](const Group& g) { return all_reduce_async(g, one); }},
      {"all_reduce", [&](const Group& g) { return all_reduce_async(g, one[0]); }},
      {"reduce", [&](const Group& g) { return reduce_async(g, one, 1); }},
      {"all_gather", [&](const Group& g) { return all_gather_async(g, one, all); }},
      {"gather", [&](const Group& g) { return gather_async(g, one, all, 1); }},
      {"scatter", [&](const Group& g) { return scatter_async(g, all, one, 1); }},
      {"reduce_scatter", [&](const Group& g) { return reduce_scatter_async(g, all, one); }},
      {"all_to_all", [&](const Group& g) { return all_to_all_async(g, all, all); }},
      {"broadcast_coalesced",
       [&](const Group& g) { return broadcast_coalesced_async(g, {one}, 1); }},
      {"all_reduce_coalesced",
       [&](const Group& g) { return all_reduce_coalesced_async(g, {one}); }}};
  std::vector<Group> groups;
  while (groups.size() < operations.size()) groups.push_back(short_timeout_group());

  if (world().rank() != 0) {
    std::vector<Future<void>> futures;
    futures.reserve(groups.size());
    for (std::size_t i = 0; i < groups.size(); ++i)
      futures.push_back(operations[i].second(groups[i]));
    for (std::size_t i = 0; i < groups.size(); ++i) {
      expect_timeout([&] { futures[i].wait(); }, {0},
                     operations[i].first + ": timed out after 2 s waiting for rank 0");
    }
  }
  barrier(world());

  // Rank 0 comes now, too late, and nothing moves.
  for (std::size_t i = 0; i < groups.size(); ++i) {
    while (!groups[i].is_broken()) std::this_thread::yield();
    expect_timeout([&] { operations[i].second(groups[i]).wait(); }, {0}, "rank 0");
    expect_timeout([&] { send(groups[i], 1, 0); }, {0}, "send: the group was broken by");
  }
  barrier(world());
  EXPECT_THAT(one, Each(world().rank()));
  EXPECT_THAT(all, Each(-1));
}

TEST(Timeout, NamesSeveralRanksThatAreStuckOutsideCohort) {
  REQUIRE_RANKS(3);
  const Group group = short_timeout_group();
  const int last = world().size() - 1;
  std::vector<int> data(100000, 1);
  if (world().rank() != 1 && world().rank() != last) {
    expect_timeout([&] { all_reduce(group, data); }, {1, last}, "ranks 1, ");
  }
  MPI_Barrier(world().mpi_comm());
  expect_timeout([&] { all_reduce(group, data); }, {1, last}, "timed out");
  EXPECT_THAT(data, Each(1));
  barrier(world());
}

TEST(Timeout, OfASendAndAReceive) {
  REQUIRE_RANKS(2);
  const Group sending = short_timeout_group();
  const Group receiving = short_timeout_group();
  std::vector<int> data(100000, 1);
  int value = 1;
  if (world().rank() == 0) {
    const Future<void> sent = send_async(sending, data, 1, 5);
    expect_timeout([&] { recv(receiving, value, 1, 6); }, {1},
                   "recv: timed out after 2 s waiting for rank 1 with tag 6");
    expect_timeout([&] { sent.wait(); }, {1}, "send: timed out");
  }
  barrier(world());
  while (!sending.is_broken()) std::this_thread::yield();
  EXPECT_EQ(value, 1);
}

TEST(Timeout, ReachesARankThatIsBusyWithMessages) {
  REQUIRE_RANKS(2);
  const Group group = short_timeout_group();
  const auto keep_busy = [&] {
    const int value = 0;
    int copy = 0;
    for (const auto start = std::chrono::steady_clock::now();
         std::chrono::steady_clock::now() - start < 20s;) {
      const Future<void> sent = send_async(group, value, 0);
      recv_async(group, copy, 0).wait();
      sent.wait();
      std::this_thread::sleep_for(10ms);
    }
  };
  expect_timeout([&] { group.rank() == 0 ? keep_busy() : barrier(group); }, {0}, "rank 0");
  barrier(world());
}

detail::Task fail_in_mpi() {
  co_await detail::until([] { return true; });
  throw MpiError("the network card is gone");
}

TEST(Failure, OfAMessageIsNotBlamedOnAPendingCollective) {
  REQUIRE_RANKS(2);
  const Group group = world().duplicate();
  if (group.rank() == 0) {
    const Future<void> pending = barrier_async(group);
    const detail::comm::Peer peer{1, 0};
    EXPECT_THROW(channel_of(group).run("send", fail_in_mpi(), peer), MpiError);
    expect_timeout([&] { pending.wait(); }, {0}, "broken by send: rank 0 failed midway");
  }
  barrier(world());
}

TEST(Departure, EndsAPolledReceiveAndLeavesTheGroupUsable) {
  REQUIRE_RANKS(2);
  const Group group = Runtime(world().mpi_comm(), {.timeout = 1h}).world();
  if (group.rank() == 1) channel_of(group).depart();
  if (group.rank() == 0) {
    int value = 0;
    Future<int> polled = recv_async(group, value, 1);
    const bool ended = polled.wait_for(20s);
    EXPECT_TRUE(ended);
    if (ended) expect_timeout([&] { polled.wait(); }, {1}, "it has finished with the group");
    EXPECT_TRUE(polled.cancel());
    EXPECT_FALSE(group.is_broken());
  }
  barrier(world());
}

TEST(Departure, FromASubgroupEndsACollectiveAndAReceiveFromAnyRank) {
  REQUIRE_RANKS(2);
  const Group parent = Runtime(world().mpi_comm(), {.timeout = 1h}).world();
  std::optional<Group> reducing = parent.split(0, parent.rank());
  std::optional<Group> receiving = parent.split(0, parent.rank());
  const int last = parent.size() - 1;
  if (parent.rank() != 0) receiving.reset();
  if (parent.rank() == last) reducing.reset();
  if (reducing) {
    expect_timeout([&] { barrier(*reducing); }, {last}, "finished with the group and will never");
  }
  if (receiving) {
    int value = 0;
    expect_timeout([&] { recv(*receiving, value, any_source); }, {},
                   "all the others have finished");
  }
  barrier(world());
}

TEST(Departure, OfSomeRanksLeavesAReceiveFromAnyRankWaiting) {
  REQUIRE_RANKS(3);
  std::optional<Group> group = world().duplicate();
  int value = 0;
  if (group->rank() == 0) {
    EXPECT_EQ(recv(*group, value, any_source), 2);
  } else if (group->rank() == 2) {
    std::this_thread::sleep_for(3500ms);  // Longer than it takes to act on a departure.
    send(*group, value, 0);
  }
  group.reset();
  barrier(world());
}

TEST(Timeout, AtStartUp) {
  REQUIRE_RANKS(2);
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(world().mpi_comm(), &comm);
  MPI_Comm late_copy = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  if (world().rank() != 0) {
    EXPECT_THAT(thrown_by<TimeoutError>([&] { const Runtime runtime(comm, {.timeout = 200ms}); }),
                HasSubstr("Runtime: not every rank of the communicator arrived within 200 ms"));
  }
  // MPI cannot withdraw the others' duplication, so answer it before the next test.
  if (world().rank() == 0) MPI_Barrier(world().mpi_comm());
  if (world().rank() == 0) MPI_Comm_idup(comm, &late_copy, &request);
  if (world().rank() != 0) MPI_Barrier(world().mpi_comm());
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  barrier(world());
}

TEST(Lateness, IsOnlyWarnedOf) {
  REQUIRE_RANKS(2);
  const Group group = Runtime(world().mpi_comm(), {.warn_after = 100ms}).world();
  int value = 1;
  testing::internal::CaptureStderr();
  if (world().rank() == 0) {
    // Answers the liveness probe meanwhile, so that it need not run to its own deadline.
    for (const auto start = std::chrono::steady_clock::now();
         std::chrono::steady_clock::now() - start < 2s;) {
      poll();
      std::this_thread::sleep_for(1ms);
    }
  }
  all_reduce(group, value);
  const std::string printed = testing::internal::GetCapturedStderr();
  int warnings =
      testing::Value(printed, AllOf(HasSubstr("all_reduce has been waiting"), HasSubstr(" 0"))) ? 1
                                                                                                : 0;
  all_reduce(world(), warnings);
  EXPECT_GE(warnings, 1);
  EXPECT_EQ(value, world().size());
  EXPECT_FALSE(group.is_broken());
}

TEST(Lateness, AtStartUpIsWarnedOf) {
  REQUIRE_RANKS(2);
  barrier(world());
  testing::internal::CaptureStderr();
  if (world().rank() == 0) std::this_thread::sleep_for(1s);
  const Runtime runtime(world().mpi_comm(), {.warn_after = 100ms});
  const std::string printed = testing::internal::GetCapturedStderr();
  if (world().rank() != 1) return;
  EXPECT_THAT(printed, HasSubstr("Runtime has been waiting 100 ms"));
}

TEST(Unwinding, DoesNotAbandonMemoryThatOtherRanksWorkOn) {
  REQUIRE_RANKS(2);
  const Group group = Runtime(world().mpi_comm(), {.progress_thread = false}).world();
  Tensor tensor = allocate_shared(group, {100000});
  bool shared =
      std::ssize(channel_of(group).topology().sharing) == group.size() && is_shared(tensor);
  all_reduce(world(), shared, ReduceOp::logical_and);
  if (!shared) GTEST_SKIP() << "needs shared memory";
  if (group.rank() == 0) {
    MPI_Barrier(world().mpi_comm());
    thrown_by<std::logic_error>([&] {
      const Future<void> pending = all_reduce_async(group, tensor);
      throw std::logic_error("the solver diverged");
    });
  } else {
    const Future<void> pending = all_reduce_async(group, tensor);
    MPI_Barrier(world().mpi_comm());
    // Longer than an unwinding rank waits for one that has not arrived.
    std::this_thread::sleep_for(1500ms);
    EXPECT_NO_THROW(pending.wait());
  }
  EXPECT_FALSE(group.is_broken());
}

TEST(Unwinding, DoesNotWaitForARankThatIsNotThere) {
  REQUIRE_RANKS(2);
  const Group group = Runtime(world().mpi_comm(), {.timeout = 1h}).world();
  std::vector<int> data(100000, 1);
  if (world().rank() == 0) {
    thrown_by<std::logic_error>([&] {
      const Future<void> pending = all_reduce_async(group, data);
      throw std::logic_error("the solver diverged");
    });
  }
  barrier(world());
  while (!group.is_broken()) std::this_thread::yield();
  expect_timeout([&] { all_reduce(group, data); }, {0}, "rank 0 abandoned it");
  barrier(world());
  EXPECT_THAT(data, Each(1));
}

}  // namespace
}  // namespace cohort::test
