// Reading and writing tensors, by whichever path the run's settings leave.

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>

#include <cohort/comm/allocate_shared.hpp>

#include "comm/engine/channel.hpp"
#include "references/session.hpp"
#include "rpc/references/references.hpp"

namespace cohort::test {
namespace {

using namespace std::chrono_literals;
using rpc::AccessPath;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

/// 0 to 11 in four rows.
Tensor table() { return Tensor::from(Tensor::arange(12, DType::float32), {4, 3}); }

bool is_uniform(const Tensor& tensor) {
  const ConstView view = tensor.view();
  const auto* const bytes = static_cast<const char*>(view.data());
  const std::size_t element = size_of(view.dtype());
  return std::memcmp(bytes, bytes + element, view.nbytes() - element) == 0;
}

/// Collective. Reads and writes every kind of part of a `table()`.
void exercise(const RRef<Tensor>& shared) {
  EXPECT_EQ(ints(shared.to_here()), ints(table()));
  EXPECT_THAT(ints(shared.to_here(rpc::slice(1, 3))), ElementsAre(3, 4, 5, 6, 7, 8));
  EXPECT_THAT(ints(shared.to_here(rpc::slice(-1, 1, 2))), ElementsAre(1, 4, 7, 10));
  EXPECT_EQ(shared.to_here(rpc::slice(4, 4)).shape(), Shape(0, 3));
  EXPECT_EQ(shared.to_here(rpc::element(7)).item<int>(), 7);
  EXPECT_THAT(ints(shared.to_here_async(rpc::rows({3, 0, 1, 3})).get()),
              ElementsAre(9, 10, 11, 0, 1, 2, 3, 4, 5, 9, 10, 11));
  EXPECT_EQ(shared.to_here(rpc::rows(Tensor::zeros({5, 2}, DType::int32))).shape(), Shape(5, 2, 3));
  barrier(world());
  if (world().rank() == 0) {
    shared.put(rpc::slice(1, 0, 1), -1);
    shared.put_async(rpc::rows({1}), std::vector{20.0, 21.0, 22.0}).wait();
    shared.accumulate(rpc::rows({3, 3}), 100);
    shared.accumulate_async(rpc::slice(2, 3), 7.0F, ReduceOp::max).wait();
    EXPECT_EQ(shared.fetch_and_add_async(rpc::element(2), 3).get().item<int>(), 2);
  }
  barrier(world());
  EXPECT_THAT(ints(shared.to_here()), ElementsAre(-1, 1, 5, 20, 21, 22, 7, 7, 8, 199, 210, 211));
  barrier(world());
}

// Or the rest could pass on messages alone.
TEST(Access, TakesThePathThatTheRunIsMeantFor) {
  const Session s;
  const rpc::ReferenceStatistics counts = s.statistics();
  const auto sharing = std::ssize(channel_of(world()).topology().sharing);
  if (std::getenv("COHORT_ONE_SIDED") != nullptr) {
    EXPECT_EQ(counts.path, AccessPath::messages);
    EXPECT_THAT(counts.advice, HasSubstr("COHORT_ONE_SIDED"));
  } else if (sharing == s.size || std::getenv("OMPI_MCA_osc") != nullptr) {
    EXPECT_EQ(counts.path, AccessPath::group_window) << counts.advice;
  } else if (counts.path != AccessPath::group_window) {
    EXPECT_EQ(counts.path, sharing > 1 ? AccessPath::host_window : AccessPath::messages);
    EXPECT_THAT(counts.advice, HasSubstr("between hosts"));
  }
}

TEST(Access, ReadsAndWritesParts) {
  Session s;
  for (int owner = 0; owner < s.size; ++owner) exercise(s.share(table(), owner));
  s.expect_nothing_live();
}

TEST(Access, RunsNoHandlerOnTheOwnerWhereThereIsAWindow) {
  REQUIRE_RANKS(2);
  Session s;
  const RRef<Tensor> range = s.agent.remote(s.next, make_range, 100'000);
  EXPECT_EQ(range.is_one_sided(), s.reads_one_sided(s.next));
  EXPECT_EQ(ints(range.to_here()), ints(Tensor::arange(100'000)));
  range.put(1);
  barrier(world());
  const rpc::ReferenceStatistics counts = s.statistics();
  EXPECT_EQ(counts.one_sided_reads, s.reads_one_sided(s.next));
  EXPECT_EQ(counts.message_reads, !s.reads_one_sided(s.next));
  EXPECT_EQ(counts.one_sided_writes, s.writes_one_sided(s.next));
  EXPECT_EQ(counts.message_writes, !s.writes_one_sided(s.next));
  const int previous = (s.rank + s.last) % s.size;
  EXPECT_EQ(counts.served_requests, !s.reads_one_sided(previous) + !s.writes_one_sided(previous));
}

bool is_stopped(pid_t process) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), status);
  return status.find(") T ") != std::string::npos;
}

TEST(Access, WorksWhileTheOwnerIsStopped) {
  REQUIRE_RANKS(2);
  Session s({.timeout = 10s});
  bool neighbours = s.writes_one_sided(1);
  broadcast(world(), neighbours, 0);
  if (!neighbours) GTEST_SKIP() << "ranks 0 and 1 share no window";
  const RRef<Tensor> shared = s.share(table(), 1);
  const pid_t owner = all_gather_object(world(), getpid())[1];
  if (s.rank == 1) {
    std::raise(SIGSTOP);
    EXPECT_EQ(ints(shared.local_value())[0], 51);
  } else if (s.rank == 0) {
    const std::shared_ptr<void> resume(nullptr, [&](void* /*none*/) { kill(owner, SIGCONT); });
    EXPECT_TRUE(eventually([&] { return is_stopped(owner); }));
    EXPECT_EQ(ints(shared.to_here()), ints(table()));
    EXPECT_THAT(ints(shared.to_here(rpc::rows({2}))), ElementsAre(6, 7, 8));
    shared.put(50);
    EXPECT_EQ(shared.fetch_and_add(rpc::element(0), 1).item<int>(), 50);
    EXPECT_TRUE(is_stopped(owner));
  }
  barrier(world());
}

TEST(Access, FetchAndAddHandsOutEachTicketOnce) {
  constexpr int each = 200;
  Session s;
  const RRef<Tensor> counter = s.share(Tensor::zeros({}, DType::int64), 0);
  std::vector<int> tickets;
  for (int i = 0; i < each; i += 2) {
    const Future<Tensor> pending = counter.fetch_and_add_async(1);
    tickets.push_back(counter.fetch_and_add(1).item<int>());
    tickets.push_back(pending.get().item<int>());
  }
  std::vector<int> all(static_cast<std::size_t>(each) * s.size);
  all_gather(world(), tickets, all);
  std::ranges::sort(all);
  EXPECT_EQ(all, ints(Tensor::arange(std::ssize(all))));
}

TEST(Access, NoReadIsTornAndNoUpdateIsLost) {
  constexpr int rounds = 150;
  Session s;
  const RRef<Tensor> shared = s.share(Tensor::zeros({64, 1024}, DType::int32), 0);
  for (int round = 0; round < rounds; ++round) {
    const Future<Tensor> rows = shared.to_here_async(rpc::rows({63, 0, 31}));
    if (s.rank == 0 && round % 2 == 0) {
      const auto values = shared.write();
      const int next = static_cast<const int*>(values->view().data())[0] + 1;
      std::fill_n(static_cast<int*>(values->mutable_view().data()), values->numel(), next);
    } else {
      shared.accumulate(1);
    }
    EXPECT_TRUE(is_uniform(shared.to_here()));
    EXPECT_TRUE(is_uniform(rows.get()));
  }
  barrier(world());
  EXPECT_EQ(shared.to_here(rpc::element(0)).item<int>(), rounds * s.size);
}

TEST(Access, ReadersOutlastAnOwnerThatNeverStopsWriting) {
  REQUIRE_RANKS(2);
  Session s;
  const RRef<Tensor> shared = s.share(Tensor::zeros({1 << 16}), 0);
  const RRef<Tensor> finished = s.share(Tensor::zeros({}), 0);
  if (s.rank == 0) {
    for (int round = 0; finished.to_here().item<int>() < s.last; ++round)
      shared.write()->fill(round);
  } else {
    for (int round = 0; round < 30; ++round) EXPECT_TRUE(is_uniform(shared.to_here()));
    finished.accumulate(1);
  }
}

TEST(Access, AWriteLockOverSeveralValuesHoldsOffReadersAndWriters) {
  Session s;
  const Tensor tensor = Tensor::zeros({2});
  const std::vector shared{s.share(tensor, 0), s.share(tensor.detach(), 0),
                           s.share(Tensor::zeros({2}), 0)};
  rpc::WriteLock lock;
  if (s.rank == 0) lock = rpc::write_all(shared);
  if (s.rank == 0) tensor.fill(1);
  barrier(world());
  const Future<Tensor> read = shared[1].to_here_async();
  const Future<void> added = shared[2].accumulate_async(1);
  linger(20ms);
  EXPECT_FALSE(read.ready() || added.ready());
  barrier(world());
  if (s.rank == 0) {
    tensor.fill(2);
    shared[2].local_value().fill(10);
  }
  lock = {};
  EXPECT_THAT(ints(read.get()), Each(2));
  added.wait();
  barrier(world());
  EXPECT_THAT(ints(shared[2].to_here()), Each(10 + s.size));
}

TEST(Access, ALockThatIsNeverReleasedGivesAnError) {
  Session s({.timeout = 300ms});
  const RRef<Tensor> shared = s.share(table(), 0);
  rpc::WriteLock lock;
  if (s.rank == 0) lock = rpc::write_all(shared);
  barrier(world());
  if (s.rank == 0 || s.writes_one_sided(0)) {
    EXPECT_THAT(thrown_by<TimeoutError>([&] { shared.to_here(); }), HasSubstr("WriteLock"));
  } else {
    EXPECT_THROW(shared.to_here(), Error);  // The caller's deadline races with the owner's.
  }
  barrier(world());
}

TEST(Access, AnotherRanksWriteRaisesTheVersion) {
  Session s;
  const Tensor tensor = table();
  const RRef<Tensor> shared = s.share(tensor, s.last);
  const std::uint64_t version = tensor.storage()->version();
  shared.to_here();
  barrier(world());
  EXPECT_EQ(tensor.storage()->version(), version);
  barrier(world());
  if (s.rank == 0) shared.put(rpc::element(0), 1);
  barrier(world());
  EXPECT_EQ(tensor.storage()->version() > version, s.rank == s.last);
}

TEST(Access, FallsBackToCallsForMemoryThatCannotMove) {
  Session s;
  std::vector<float> borrowed = table().to_vector<float>();
  const Tensor columns(Tensor::empty({12}).storage(), Layout(DType::float32, {4, 3}, {1, 4}));
  const Block bucket = host_pool().allocate(48);
  const Tensor in_bucket(std::make_shared<Storage>(bucket), table().layout());
  for (const Tensor& tensor : {Tensor::wrap(View(borrowed.data(), {4, 3})), columns, in_bucket}) {
    tensor.copy_from(table());
    const RRef<Tensor> shared = s.share(tensor, s.last);
    EXPECT_FALSE(shared.is_one_sided());
    exercise(shared);
  }
  if (s.rank == s.last) {
    EXPECT_EQ(borrowed.back(), 211);
    EXPECT_EQ(in_bucket.view().data(), bucket.data.get());
  }
}

TEST(Access, FallsBackToCallsWhileTheHeapIsFull) {
  Session s({.references = {.heap_bytes = 64 << 10}});
  {
    const RRef<Tensor> filler = s.share(Tensor::zeros({60 << 8}), s.last);
    const RRef<Tensor> excess = s.share(Tensor::full({60 << 8}, 3), s.last);
    EXPECT_EQ(filler.is_one_sided(), s.reads_one_sided(s.last));
    EXPECT_FALSE(excess.is_one_sided());
    EXPECT_THAT(ints(excess.to_here()), Each(3));
    EXPECT_EQ(s.statistics().heap_overflows, s.rank == s.last && s.reads_one_sided(s.last));
  }
  s.expect_nothing_live();
  EXPECT_EQ(s.share(Tensor::zeros({60 << 8}), s.last).is_one_sided(), s.reads_one_sided(s.last));
}

TEST(Access, PartsOfAStridedTensorCostTheirOwnSize) {
  constexpr int side = 500;
  Session s;
  const Tensor values = Tensor::arange(std::int64_t{side} * side, DType::int32);
  const Tensor columns(values.storage(), Layout(DType::int32, {side, side}, {1, side}));
  const RRef<Tensor> own = s.agent.own(columns);
  const std::size_t before = memory_statistics().bytes_allocated;
  own.accumulate(rpc::rows({2, 2}), 10);
  own.put(rpc::slice(1, 4, 5), -1);
  EXPECT_EQ(own.to_here(rpc::element(2 * side + 3)).item<int>(), 3 * side + 22);
  EXPECT_THAT(ints(own.to_here(rpc::slice(1, 4, 5))), Each(-1));
  EXPECT_EQ(ints(own.to_here(rpc::rows({7, 1})))[side + 5], 5 * side + 1);
  EXPECT_LT(memory_statistics().bytes_allocated - before, values.layout().nbytes() / 10);
}

// room_test.py runs these under various limits, and reads what they print.

TEST(Room, TensorsOfAnySizeAreServed) {
  Session s;
  exercise(s.share(table(), 0));
  const RRef<Tensor> large = s.share(Tensor::ones({5 << 20}), 0);
  EXPECT_EQ(large.to_here(rpc::element((5 << 20) - 1)).item<int>(), 1);
  if (s.rank == 0) std::puts(s.statistics().advice.c_str());
}

TEST(Room, TheHeapAndSharedArraysLeaveMpiItsQuarter) {
  Session s;
  const Tensor buckets = allocate_shared(world(), {5 << 20});
  std::vector<RRef<Tensor>> samples(200);
  for (RRef<Tensor>& sample : samples) sample = s.agent.own(Tensor::full({1 << 15}, s.rank));
  const std::vector<RRef<Tensor>> theirs = all_gather_object(world(), samples)[s.next];
  for (const RRef<Tensor>& sample : theirs) {
    EXPECT_EQ(sample.to_here(rpc::element(7)).item<int>(), s.next);
  }
  const auto one_sided = std::ranges::count_if(theirs, &RRef<Tensor>::is_one_sided);
  std::cout << "shared: " << is_shared(buckets) << ", one-sided: " << one_sided
            << ", MiB free: " << (std::filesystem::space("/dev/shm").available >> 20) << '\n';
  barrier(world());
}

TEST(Access, FollowsAStorageThatMovesOutOfTheHeap) {
  Session s;
  const Tensor tensor = Tensor::zeros({4, 3});
  const RRef<Tensor> shared = s.share(tensor, s.last);
  tensor.storage()->relocate(host_pool().allocate(48));
  tensor.copy_from(table());
  barrier(world());
  exercise(shared);
}

TEST(Access, OneRankCanSwitchTheWindowOffForAll) {
  Session s({.references = {.one_sided = world().rank() != world().size() - 1}});
  EXPECT_EQ(s.statistics().path, AccessPath::messages);
  exercise(s.share(table(), 0));
}

TEST(Access, RefusesWhatDoesNotFit) {
  Session s;
  const RRef<Tensor> shared = s.share(table(), s.last);
  const auto refusal = [](auto body) { return thrown_by<ArgumentError>(body); };
  EXPECT_THAT(refusal([&] {
                shared.to_here(rpc::rows({0, 4}));
              }),
              HasSubstr("[4, 3] has no row 4"));
  EXPECT_THAT(refusal([&] { shared.to_here(rpc::slice(2, 5)); }), HasSubstr("from 2 to 5"));
  EXPECT_THAT(refusal([&] { shared.to_here(rpc::slice(2, 0, 1)); }), HasSubstr("no dimension 2"));
  EXPECT_THAT(refusal([&] { shared.put(rpc::element(-1), 0); }), HasSubstr("no element -1"));
  EXPECT_THAT(refusal([&] { shared.put_async(std::vector{1, 2}).wait(); }), HasSubstr("broadcast"));
  EXPECT_THAT(refusal([&] { shared.accumulate(1, ReduceOp::bit_or); }), HasSubstr("float32"));
  EXPECT_THAT(refusal([&] { rpc::rows(table()); }), HasSubstr("integers"));
  barrier(world());
  EXPECT_EQ(ints(shared.to_here()), ints(table()));
}

TEST(Access, AHookSeesEachReadAndReplacesItsResult) {
  Session s({}, [](rpc::Agent& agent) {
    references_of(agent).set_read_hook(
        [](const detail::Reference& /*from*/, const rpc::Part& part) {
          return [count = part.indices.size()](const Tensor& values) {
            return Tensor::full({}, static_cast<double>(count * 100 + values.numel()));
          };
        });
  });
  const RRef<Tensor> shared = s.share(table(), 0);
  EXPECT_EQ(shared.to_here().item<int>(), 12);
  EXPECT_EQ(shared.to_here_async(rpc::rows({1, 2})).get().item<int>(), 206);
}

TEST(Access, AsynchronousWritesThatOutrunTheOwnerAreHeldBack) {
  constexpr int count = 100;
  constexpr std::size_t row_bytes = 64 * sizeof(int);
  for (const rpc::AgentOptions& options : {rpc::AgentOptions{.max_pending_calls = 4},
                                           rpc::AgentOptions{.max_pending_bytes = 4 * row_bytes}}) {
    Session s(options);
    std::vector<int> borrowed(64);  // So that calls serve it in every run.
    const RRef<Tensor> shared = s.share(Tensor::wrap(as_view(borrowed)), 0);
    std::vector<Future<Tensor>> writes;
    const auto is_pending = [](const Future<Tensor>& write) {
      return !shared_state_of(write).done();
    };
    std::ptrdiff_t most_pending = 0;
    for (int i = 0; i < count; ++i) {
      writes.push_back(shared.fetch_and_add_async(std::vector<int>(64, 1)));
      most_pending = std::max(most_pending, std::ranges::count_if(writes, is_pending));
    }
    EXPECT_LE(most_pending, 4);
    wait_all(writes);
    barrier(world());
    EXPECT_THAT(ints(shared.to_here()), Each(count * s.size));
    s.shutdown();
  }
}

TEST(Access, OneThatWaitsForALockKeepsTheProgressThreadAwake) {
  Session s;
  const RRef<Tensor> mine = s.agent.own(table());
  EXPECT_FALSE(references_of(s.agent).needs_polls());
  rpc::WriteLock lock = rpc::write_all(mine);
  const Future<Tensor> copy = mine.to_here_async();
  EXPECT_EQ(references_of(s.agent).needs_polls(), s.agent.mode() == rpc::Mode::threaded);
  lock = {};
  EXPECT_EQ(ints(copy.get()), ints(table()));
}

}  // namespace
}  // namespace cohort::test
