// Making references, passing them around, and what they do when something is wrong.

#include <unordered_set>

#include <cohort/nn/linear.hpp>

#include "references/session.hpp"

namespace cohort::test {

/// Can be neither copied nor encoded.
class Turnstile {
 public:
  int pass() { return ++*count_; }

 private:
  std::unique_ptr<int> count_ = std::make_unique<int>(0);
};

}  // namespace cohort::test

template <>
inline constexpr bool cohort::rpc::stays_with_owner<cohort::test::Turnstile> = true;

namespace cohort::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Values, RemoteLeavesTheResultOnTheCallee) {
  Session s;
  const RRef<Tensor> range = s.agent.remote(s.next, make_range, 3);
  EXPECT_EQ(range.owner(), s.next);
  EXPECT_EQ(range.is_owner(), s.size == 1);
  EXPECT_THAT(ints(range.to_here_async().get()), ElementsAre(0, 1, 2));
  EXPECT_EQ(range.shape(), Shape{3});
  EXPECT_EQ(range.dtype(), DType::int64);
  range.to_here().fill(9);
  EXPECT_THAT(ints(range.to_here()), ElementsAre(0, 1, 2));
}

TEST(Values, OwnAliasesItsTensor) {
  Session s;
  const Tensor tensor = Tensor::arange(3);
  const RRef<Tensor> mine = s.agent.own(tensor);
  EXPECT_TRUE(mine.is_owner());
  EXPECT_TRUE(mine.local_value().is(tensor));
  tensor.fill(s.rank);
  const auto all = all_gather_object(world(), mine);
  EXPECT_THAT(ints(all[s.next].to_here()), ElementsAre(s.next, s.next, s.next));
  EXPECT_EQ(all[s.rank], mine);
  EXPECT_EQ(std::unordered_set(all.begin(), all.end()).size(), all.size());
  barrier(world());
}

TEST(Values, AnyEncodableValueIsFetchedAndWrittenUnderTheLock) {
  Session s;
  const auto mine = s.agent.own(std::vector<double>(10'000, 0.0));
  const auto all = all_gather_object(world(), mine);
  EXPECT_FALSE(all[s.next].is_one_sided());
  for (int round = 1; round <= 20; ++round) {
    const Future<std::vector<double>> copy = all[s.next].to_here_async();
    {
      const auto values = mine.write();
      std::fill_n(values->begin(), 5000, round);
      linger(std::chrono::microseconds(200));
      std::fill_n(values->begin() + 5000, 5000, round);
    }
    EXPECT_EQ(copy.get().front(), copy.get().back());
  }
  barrier(world());
  EXPECT_EQ(all[s.next].to_here(), std::vector<double>(10'000, 20));
}

TEST(Values, TravelInArgumentsResultsAndContainers) {
  using Shelf = std::map<std::string, std::vector<RRef<Counted>>>;
  constexpr rpc::Function<Shelf(Shelf)> add_own{"add_own"};
  Session s({}, [&](rpc::Agent& agent) {
    agent.define(add_own, [&agent](Shelf shelf) {
      shelf["all"].push_back(agent.own(Counted::make(world().rank())));
      return shelf;
    });
  });
  {
    Shelf shelf{{"empty", {RRef<Counted>()}}};
    for (int rank = 0; rank < s.size; ++rank) shelf = s.agent.call(rank, add_own, shelf);
    EXPECT_FALSE(shelf["empty"].at(0).valid());
    for (int rank = 0; rank < s.size; ++rank) {
      const RRef<Counted>& value = shelf["all"].at(rank);
      EXPECT_EQ(value.owner(), rank);
      EXPECT_EQ(s.agent.call(s.next, number_of, value), rank);
    }
  }
  s.expect_nothing_live();
}

TEST(Values, ACallCanBeAddressedToTheOwnerOfOneThatStaysThere) {
  constexpr rpc::Function<int(RRef<Turnstile>)> pass{"pass"};
  Session s({}, [&](rpc::Agent& agent) {
    agent.define(pass, [](const RRef<Turnstile>& gate) { return gate.write()->pass(); });
  });
  const RRef<Turnstile> gate = all_gather_object(world(), s.agent.own(Turnstile()))[s.last];
  int ticket = s.agent.call(gate, pass, gate);
  all_reduce(world(), ticket);
  EXPECT_EQ(ticket, s.size * (s.size + 1) / 2);
}

TEST(Values, EveryObjectOperationCarriesOneThatDoesNotYetExist) {
  Session s;
  {
    const RRef<Counted> mine = s.agent.remote(s.next, make_behind_gate, s.rank);
    const std::vector<RRef<Counted>> repeated(s.size, mine);
    std::vector<std::pair<RRef<Counted>, int>> got;
    got.emplace_back(all_gather_object(world(), mine)[s.next], s.next);
    got.emplace_back(all_to_all_object_list(world(), repeated)[s.next], s.next);
    got.emplace_back(scatter_object_list(world(), repeated, s.last), s.last);
    got.emplace_back(broadcast_object_async(world(), mine, 0).get(), 0);
    for (const auto& one : gather_object(world(), mine, 0)) got.emplace_back(one, got.size() - 4);
    const Future<void> sent = send_object_async(world(), mine, s.next);
    const int previous = (s.rank + s.last) % s.size;
    got.emplace_back(recv_object<RRef<Counted>>(world(), previous), previous);
    sent.wait();

    const Future<Counted> early = got.front().first.to_here_async();
    const Future<int> asked = s.agent.call_async(s.last, number_of, mine);
    EXPECT_FALSE(early.ready());
    barrier(world());
    s.open_gate();
    EXPECT_EQ(early.get().number, s.next);
    EXPECT_EQ(asked.get(), s.rank);
    for (const auto& [value, number] : got) EXPECT_EQ(value.to_here().number, number);
  }
  s.expect_nothing_live();
}

TEST(Values, AFailedCreationSurfacesOnEveryRankThatUsesIt) {
  Session s;
  {
    constexpr rpc::Function<Tensor()> nowhere{"nowhere"};
    const auto thrown = all_gather_object(world(), s.agent.remote(s.next, make_behind_gate, -1));
    const auto unknown = all_gather_object(world(), s.agent.remote(s.next, nowhere));
    s.open_gate();
    for (int rank = 0; rank < s.size; ++rank) {
      EXPECT_THAT(thrown_by<RemoteError>([&] { thrown[rank].to_here(); }), HasSubstr("negative"));
      EXPECT_THAT(thrown_by<Error>([&] { unknown[rank].to_here(); }), HasSubstr("nowhere"));
      EXPECT_THAT(thrown_by<Error>([&] { unknown[rank].put(1); }), HasSubstr("nowhere"));
      if (!thrown[rank].is_owner()) continue;
      EXPECT_THAT(thrown_by<RemoteError>([&] { thrown[rank].local_value(); }),
                  HasSubstr("negative"));
    }
  }
  s.expect_nothing_live();
}

TEST(Values, MisuseGetsAClearError) {
  Session s;
  EXPECT_THAT(thrown_by<StateError>([] { RRef<Tensor>().to_here(); }), HasSubstr("is empty"));
  const auto all = all_gather_object(world(), s.agent.own(Tensor()));
  EXPECT_THAT(thrown_by<ArgumentError>([&] { serial::encode(all); }), HasSubstr("for a file"));
  EXPECT_THAT(thrown_by<StateError>([&] { all[s.next].to_here(); }), HasSubstr("undefined"));
  EXPECT_THROW(s.agent.remote(s.size, make_range, 1).wait(), ArgumentError);
  if (s.size == 1) return;
  const std::string owner = "rank " + std::to_string(s.next) + " owns";
  EXPECT_THAT(thrown_by<StateError>([&] { all[s.next].local_value(); }), HasSubstr(owner));
  EXPECT_THAT(thrown_by<StateError>([&] { std::ignore = all[s.next].write(); }), HasSubstr(owner));
}

TEST(Values, ShutdownFreesAllAndLeavesReferencesHarmless) {
  const Tensor tensor = Tensor::arange(3);
  std::vector<RRef<Tensor>> tensors;
  RRef<Counted> counted;
  {
    Session s;
    tensors = all_gather_object(world(), s.agent.own(tensor));
    counted = s.agent.remote(s.next, make_counted, 1);
    tensors[s.next].accumulate(10);
    std::ignore = tensors[s.next].accumulate_async(100);
    s.shutdown();
    EXPECT_EQ(Counted::alive(), 0);
    EXPECT_EQ(s.statistics().live_values + s.statistics().heap_bytes_in_use, 0U);
    EXPECT_THROW(s.agent.own(1), StateError);
  }
  EXPECT_THAT(ints(tensor), ElementsAre(110, 111, 112));
  EXPECT_EQ(tensors.back().owner(), world().size() - 1);
  EXPECT_THAT(thrown_by<StateError>([&] { tensors[0].to_here(); }), HasSubstr("shut down"));
  EXPECT_THROW(tensors[world().rank()].local_value(), StateError);
  EXPECT_THROW(counted.to_here(), StateError);

  Session s;
  EXPECT_THAT(thrown_by<RemoteError>([&] { s.agent.call(s.next, number_of, counted); }),
              HasSubstr("shut down"));
  const RRef<Tensor> again = s.share(tensor, s.last);
  EXPECT_EQ(again.is_one_sided(), s.reads_one_sided(s.last));
  EXPECT_THAT(ints(again.to_here()), ElementsAre(110, 111, 112));
}

TEST(Values, AnAgentThatEndsWithoutShutdownLeavesTensorsWhole) {
  const Tensor tensor = Tensor::arange(3);
  std::vector<RRef<Tensor>> all;
  RRef<Counted> counted;
  const void* in_heap = nullptr;
  {
    rpc::Agent agent(world().duplicate());
    agent.start();
    all = all_gather_object(world(), agent.own(tensor));
    counted = agent.own(Counted::make(1));
    if (all[agent.rank()].is_one_sided()) in_heap = tensor.view().data();
    barrier(world());
  }
  EXPECT_TRUE(eventually([] { return Counted::alive() == 0; }));
  EXPECT_NE(tensor.view().data(), in_heap);
  EXPECT_THAT(ints(tensor), ElementsAre(0, 1, 2));
  EXPECT_THROW(all.front().to_here(), StateError);
}

TEST(Values, TwoAgentsShareOneTensorAndItsLock) {
  Session first;
  Session second;
  const Tensor total = Tensor::zeros({64}, DType::int32);
  const RRef<Tensor> a = first.share(total, 0);
  const RRef<Tensor> b = second.share(total, 0);
  for (int round = 0; round < 20; ++round) {
    const Future<void> added = b.accumulate_async(1);
    a.accumulate(1);
    added.wait();
  }
  barrier(world());
  first.shutdown();
  EXPECT_EQ(ints(b.to_here()), std::vector(64, 40 * first.size));
}

TEST(Values, AgentsOnTwoHalvesOfAHostKeepTheirHeapsApart) {
  REQUIRE_RANKS(4);
  const Group half = world().split(world().rank() / 2);
  for (int round = 0; round < 5; ++round) {
    rpc::Agent agent(half);
    agent.start();
    const auto pair = all_gather_object(half, agent.own(Tensor::full({4}, world().rank())));
    const auto all = all_gather_object(world(), pair[half.rank()]);
    EXPECT_EQ(all[world().rank() ^ 1].to_here().to_vector<int>()[3], world().rank() ^ 1);
    EXPECT_THAT(thrown_by<StateError>([&] { all[world().rank() ^ 2].to_here(); }),
                HasSubstr("no part"));
    agent.shutdown();
  }
}

TEST(Values, AreRefusedBeforeStartOnEveryPath) {
  rpc::Agent agent(world());
  const RRef<Tensor> mine = agent.own(Tensor::ones({2}));
  const RRef<Tensor> theirs = all_gather_object(world(), mine)[(agent.rank() + 1) % agent.size()];
  EXPECT_EQ(ints(mine.to_here()), ints(mine.local_value()));
  EXPECT_THAT(thrown_by<StateError>([&] { agent.own(1).to_here(); }), HasSubstr("call start"));
  if (!theirs.is_owner()) {
    EXPECT_THAT(thrown_by<StateError>([&] { theirs.to_here(); }), HasSubstr("call start"));
    EXPECT_THAT(thrown_by<StateError>([&] { theirs.put(0); }), HasSubstr("call start"));
  }
  agent.start();
  EXPECT_EQ(ints(theirs.to_here()), ints(Tensor::ones({2})));
  agent.shutdown();
}

TEST(Values, AFailedCreationSurfacesOnItsOwnerWhileTheCallerIsAway) {
  REQUIRE_RANKS(2);
  constexpr rpc::Function<Counted()> nowhere{"nowhere"};
  Session s({.mode = rpc::Mode::polled});
  std::array<RRef<Counted>, 2> values;
  if (s.rank == 0) {
    values = {s.agent.remote(1, make_behind_gate, -1), s.agent.remote(1, nowhere)};
  }
  broadcast_object(world(), values, 0);
  s.open_gate();
  if (s.rank == 1) {
    EXPECT_THAT(thrown_by<RemoteError>([&] { values[0].local_value(); }), HasSubstr("negative"));
    EXPECT_THAT(thrown_by<RemoteError>([&] { values[1].local_value(); }), HasSubstr("nowhere"));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST(Values, AParameterThatIsConvertedGivesAnErrorAndNoStaleElements) {
  Session s;
  const nn::Linear layer(2, 1);
  const RRef<Tensor> theirs = all_gather_object(world(), s.agent.own(layer.weight()))[s.next];
  layer.to(DType::float64);
  barrier(world());
  EXPECT_THAT(thrown_by<Error>([&] { theirs.to_here(); }), HasSubstr("float32 to float64"));
  EXPECT_THAT(thrown_by<Error>([&] { theirs.put(0); }), HasSubstr("float32 to float64"));
}

}  // namespace
}  // namespace cohort::test
