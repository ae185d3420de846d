#include "rpc/agents.hpp"

namespace cohort::test {
namespace {

IN_BOTH_MODES(Errors);

struct Fragile {
  std::vector<char> bulk;
  bool fails_to_save = false;
  bool fails_to_load = false;

  void save(serial::Encoder& out) const {
    if (fails_to_save) throw std::runtime_error("cannot save");
    out(bulk, fails_to_load);
  }
  void load(serial::Decoder& in) {
    in(bulk, fails_to_load);
    if (fails_to_load) throw std::runtime_error("cannot load");
  }
};

std::string on(int rank) { return "rank " + std::to_string(rank); }

TEST_P(Errors, AThrowingHandlerReachesTheCallerThroughNestedCalls) {
  constexpr Function<int(int)> fall{"fall"};
  agent.define(fall, [&](int depth) -> int {
    if (depth < 0) throw 42;  // NOLINT(bugprone-std-exception-baseclass)
    if (depth == 0) throw std::runtime_error("the floor");
    return agent.call(next, fall, depth - 1);
  });
  agent.start();
  try {
    agent.call(next, fall, 2);
    ADD_FAILURE() << "nothing was thrown";
  } catch (const RemoteError& error) {
    EXPECT_EQ(error.rank(), next);
    EXPECT_THAT(error.what(), AllOf(testing::StartsWith("call \"fall\" failed on " + on(next)),
                                    testing::EndsWith(on((rank + 3) % size) + ": the floor")));
  }
  EXPECT_THROW(agent.call_async(next, fall, -1).wait(), RemoteError);
  EXPECT_EQ(agent.call(next, add, 1, 2), 3);
  agent.shutdown();
}

struct Animal {
  explicit Animal(int legs = 4, int /*tails*/ = 1) : legs(legs) {}
  virtual ~Animal() = default;
  void serialize(auto& archive) { archive(legs); }
  int legs;
};

struct Bird : Animal {};

TEST_P(Errors, NoFormOfCallSlicesAnArgumentOrAResult) {
  constexpr Function<int(Animal)> count{"count"};
  constexpr Function<Animal()> now{"now"};
  constexpr Function<Animal()> later{"later"};
  const Bird bird{};
  const Animal& animal = bird;
  agent.define(count, [](const Animal& counted) { return counted.legs; });
  agent.define(now, [&]() -> const Animal& { return animal; });
  agent.define(later, [&] {
    const Promise<Animal> promise;
    promise.set_value(animal);
    return promise.future();
  });
  agent.start();
  const auto sliced = HasSubstr("would be cut down");
  EXPECT_THAT(thrown_by<ArgumentError>([&] { agent.call_async(next, count, animal).wait(); }),
              sliced);
  EXPECT_THAT(thrown_by<ArgumentError>([&] { agent.remote(next, count, Bird()); }), sliced);
  EXPECT_THAT(thrown_by<ArgumentError>([&] { agent.own(animal); }), sliced);
  EXPECT_THAT(thrown_by<RemoteError>([&] { agent.call(next, now); }), sliced);
  EXPECT_THAT(thrown_by<RemoteError>([&] { agent.call(next, later); }), sliced);
  EXPECT_EQ(agent.call_async(next, count, Animal(6)).get(), 6);
  EXPECT_EQ(agent.remote(next, count, {8, 0}).to_here(), 8);
  agent.shutdown();
}

TEST_P(Errors, AReceiveThatAHandlerReturnsHasItsDeadline) {
  constexpr Function<int()> listen{"listen"};
  const Group group = Runtime(world().mpi_comm(), {.timeout = 2s}).world();
  int value = 0;
  agent.define(listen, [&] { return recv_async(group, value, next); });
  agent.start();
  EXPECT_THAT(thrown_by<RemoteError>([&] { agent.call(rank, {.timeout = 20s}, listen); }),
              HasSubstr("recv: timed out after 2 s"));
  agent.shutdown();
}

TEST_P(Errors, AnUnknownNameListsTheKnownOnes) {
  agent.start();
  constexpr Function<void(std::vector<char>)> missing{"missing"};
  for (const std::size_t bytes : {1, 100'000}) {
    EXPECT_THAT(
        thrown_by<RemoteError>([&] { agent.call(next, missing, std::vector<char>(bytes)); }),
        AllOf(HasSubstr("\"missing\": " + on(next) + " has no such"), HasSubstr("has \"add\"")));
  }
  EXPECT_EQ(agent.call(next, add, 1, 2), 3);
  agent.shutdown();
}

TEST_P(Errors, AnotherSignatureShowsBoth) {
  agent.start();
  EXPECT_THAT(thrown_by<MismatchError>(
                  [&] { agent.call(next, Function<int(int, float)>("add"), 1, 2.0F); }),
              HasSubstr("is int (int, float) here, but int (int, int) on " + on(next)));
  EXPECT_THROW(agent.call(next, Function<void(int, int)>("add"), 1, 2), MismatchError);
  EXPECT_THROW(agent.call(next, Function<unsigned(int, int)>("add"), 1, 2), MismatchError);
  EXPECT_EQ(agent.call(next, Function<int(const int&, int&&)>("add"), 1, 2), 3);
  agent.shutdown();
}

TEST_P(Errors, MisuseIsRefusedAtOnce) {
  const auto call = [&](const rpc::Worker& callee) { (void)agent.call_async(callee, add, 1, 2); };
  EXPECT_THAT(thrown_by<StateError>([&] { call(0); }), HasSubstr("call start first"));
  agent.start();
  EXPECT_THROW(agent.start(), StateError);
  EXPECT_THAT(thrown_by<ArgumentError>([&] { call(size); }), HasSubstr("no " + on(size)));
  EXPECT_THROW(call(-1), ArgumentError);
  EXPECT_THAT(thrown_by<ArgumentError>([&] { call("nobody"); }),
              AllOf(HasSubstr("\"nobody\""), HasSubstr("\"worker0\"")));
  EXPECT_THAT(thrown_by<ArgumentError>([&] { agent.call(0, {.timeout = 0s}, add, 1, 2); }),
              HasSubstr("no_timeout"));
  EXPECT_THAT(thrown_by<ArgumentError>([&] { agent.define(add, std::minus()); }),
              HasSubstr("already has"));
  EXPECT_THROW(agent.caller(), StateError);
  agent.shutdown();
  EXPECT_THAT(thrown_by<StateError>([&] { call(0); }), HasSubstr("has been shut down"));
  EXPECT_THROW(agent.start(), StateError);
}

TEST_P(Errors, BadOptionsOnOneRankReachAll) {
  EXPECT_THAT(thrown_by<Error>([&] { Agent(world(), {.max_pending_calls = rank == 0 ? 0U : 1U}); }),
              HasSubstr("max_pending_calls (0)"));
  if (size == 1) return;
  EXPECT_THAT(thrown_by<ArgumentError>([] { Agent(world(), {.name = "twin"}); }),
              HasSubstr("ranks 0 and 1 are both called \"twin\""));
}

TEST_P(Errors, EncodingAndDecodingFailOnlyTheirCall) {
  constexpr Function<Fragile(Fragile, bool)> spoil{"spoil"};
  agent.define(spoil, [](Fragile value, bool in_saving) {
    (in_saving ? value.fails_to_save : value.fails_to_load) = true;
    return value;
  });
  agent.start();
  for (const std::size_t bytes : {1, 100'000}) {
    const auto call = [&](bool fails_to_save, bool fails_to_load, bool in_saving) {
      return thrown_by<std::runtime_error>([&] {
        agent.call(next, spoil, {std::vector<char>(bytes), fails_to_save, fails_to_load},
                   in_saving);
      });
    };
    EXPECT_EQ(call(true, false, false), "cannot save");
    EXPECT_THAT(call(false, true, false), HasSubstr(on(next) + ": cannot load"));
    EXPECT_THAT(call(false, false, true), HasSubstr(on(next) + ": cannot save"));
    EXPECT_EQ(call(false, false, false), "cannot load");
  }
  agent.shutdown();
}

TEST_P(Errors, ALateReplyIsDropped) {
  constexpr Function<std::vector<char>(std::size_t)> slow{"slow"};
  constexpr Function<void()> hurry{"hurry"};
  const Promise<void> go;
  agent.define(slow, [&](std::size_t bytes) {
    go.future().wait();
    return std::vector<char>(bytes);
  });
  agent.define(hurry, [&] { go.set_value(); });
  agent.start();
  const auto patient = agent.call_async(next, {.timeout = no_timeout}, slow, 5);
  for (const std::size_t bytes : {1, 100'000}) {
    try {
      agent.call(next, {.timeout = 5ms}, slow, bytes);
      ADD_FAILURE() << "nothing was thrown";
    } catch (const TimeoutError& error) {
      EXPECT_EQ(error.missing_ranks(), std::vector{next});
      EXPECT_THAT(error.what(), HasSubstr(on(next) + " has not answered within 5 ms"));
    }
  }
  EXPECT_EQ(agent.statistics().calls_timed_out, 2U);
  agent.call(next, hurry);
  EXPECT_EQ(patient.get().size(), 5U);
  agent.shutdown();
}

TEST_P(Errors, ACallThatTimesOutLetsGoOfItsArguments) {
  REQUIRE_RANKS(2);
  constexpr Function<void(std::vector<int>)> store{"store"};
  std::vector<int> stored;
  Agent hasty(world(), {.mode = GetParam(), .timeout = 5ms});
  hasty.define(store, [&](std::vector<int> values) { stored = std::move(values); });
  std::vector<int> values(100'000, 1);
  if (rank == 0) {
    hasty.start();
    EXPECT_THROW(hasty.call(1, store, values), TimeoutError);
    std::ranges::fill(values, 2);
  }
  barrier(world());
  hasty.shutdown();
  if (rank == 1) {
    EXPECT_EQ(stored, values);
  }
}

TEST_P(Errors, AHandlerMayNotStartACollective) {
  constexpr Function<void(int)> attempt{"attempt"};
  agent.define(attempt, [&](int what) {
    if (what == 0) barrier(world());
    if (what == 1) barrier_async(world()).wait();
    if (what == 2) Agent(world(), {});
    if (what == 3) agent.shutdown();
  });
  agent.start();
  for (int what = 0; what < 4; ++what) {
    EXPECT_THAT(thrown_by<RemoteError>([&] { agent.call(next, attempt, what); }),
                HasSubstr(what < 3 ? "handler may not start a collective" : "shutdown: a handler"));
  }
  barrier(world());
  agent.shutdown();
}

}  // namespace
}  // namespace cohort::test
