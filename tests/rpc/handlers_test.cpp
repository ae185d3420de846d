#include <sys/mman.h>
#include <unistd.h>

#include <cohort/autograd/grad_mode.hpp>

#include "core/async/progress_thread.hpp"
#include "rpc/agents.hpp"

namespace cohort::test {
namespace {

IN_BOTH_MODES(Handlers);

TEST_P(Handlers, NestDeeplyAndInCycles) {
  constexpr Function<int(int)> descend{"descend"};
  agent.define(descend, [&](int depth) {
    return depth == 0 ? 0 : 1 + agent.call(next, descend, depth - 1);
  });
  agent.start();
  EXPECT_EQ(agent.call(next, descend, 200), 200);
  agent.shutdown();
}

// On one stack, the first could not return before the second, which waits for it to.
TEST_P(Handlers, FinishInAnyOrder) {
  constexpr Function<int(int)> await{"await"};
  constexpr Function<void(int)> open{"open"};
  const std::vector<Promise<int>> gates(3);
  agent.define(await, [&](int gate) { return gates[gate].future().get(); });
  agent.define(open, [&](int gate) { gates[gate].set_value(10 * gate); });
  agent.start();
  const std::array waiting{agent.call_async(next, await, 0), agent.call_async(next, await, 1),
                           agent.call_async(next, await, 2)};
  for (const int gate : {0, 2, 1}) {
    EXPECT_FALSE(waiting[gate].ready());
    agent.call(next, open, gate);
    EXPECT_EQ(waiting[gate].get(), 10 * gate);
  }
  agent.shutdown();
}

TEST_P(Handlers, AnswerLaterThroughFutures) {
  constexpr Function<std::vector<int>()> meet{"meet"};
  constexpr Function<int(int)> forward{"forward"};
  constexpr Function<void(bool)> let_down{"let_down"};
  const Promise<std::vector<int>> all_here;
  int arrived = 0;
  agent.define(meet, [&] {
    if (++arrived == size) all_here.set_value(20'000, size);
    return all_here.future();
  });
  agent.define(forward, [&](int value) { return agent.call_async(next, add, value, 1); });
  agent.define(let_down, [](bool explains) {
    const Promise<void> promise;
    if (explains) promise.set_error(std::make_exception_ptr(Error("no luck")));
    return promise.future();
  });
  agent.start();
  EXPECT_EQ(agent.call(last, meet), std::vector(20'000, size));
  EXPECT_EQ(agent.call(next, forward, 4), 5);
  EXPECT_THAT(thrown_by<RemoteError>([&] { agent.call(next, let_down, true); }),
              HasSubstr("no luck"));
  EXPECT_THAT(thrown_by<RemoteError>([&] { agent.call(next, let_down, false); }),
              HasSubstr("promise was destroyed"));
  agent.shutdown();
  if (rank == last) {
    EXPECT_THROW(all_here.set_value(1), StateError);
  }
}

TEST_P(Handlers, AreAnsweredFromAnyThread) {
  constexpr Function<std::vector<int>(int)> delegate{"delegate"};
  std::vector<std::jthread> workers;
  agent.define(delegate, [&](int count) {
    const Promise<std::vector<int>> promise;
    workers.emplace_back([=] { promise.set_value(count, 1); });
    return promise.future();
  });
  agent.start();
  for (const int count : {1, 50'000}) {
    EXPECT_EQ(agent.call(next, delegate, count), std::vector(count, 1));
  }
  agent.shutdown();
}

TEST_P(Handlers, WaitInOtherCohortCallsWithoutHoldingUpTheRest) {
  constexpr Function<int()> listen{"listen"};
  constexpr Function<void()> spin{"spin"};
  constexpr Function<void()> release{"release"};
  bool released = false;
  agent.define(listen, [&] {
    int value = 0;
    recv(world(), value, agent.caller());
    return value;
  });
  agent.define(spin, [&] {
    while (!released) poll();
  });
  agent.define(release, [&] { released = true; });
  agent.start();
  const Future<int> heard = agent.call_async(next, listen);
  const Future<void> spun = agent.call_async(next, spin);
  agent.call(next, release);
  spun.wait();
  const int value = 6;
  send(world(), value, next);
  EXPECT_EQ(heard.get(), 6);
  agent.shutdown();
}

TEST_P(Handlers, KeepTheirOwnExceptionsAndGradMode) {
  constexpr Function<std::string(std::string)> juggle{"juggle"};
  const Promise<void> all_inside;
  int inside = 0;
  agent.define(juggle, [&](const std::string& text) -> std::string {
    EXPECT_FALSE(std::current_exception());
    EXPECT_TRUE(is_grad_enabled());
    try {
      const NoGrad no_grad;
      try {
        throw std::runtime_error(text);
      } catch (...) {
        if (++inside == 3) all_inside.set_value();
        all_inside.future().wait();
        EXPECT_FALSE(is_grad_enabled());
        throw;
      }
    } catch (const std::runtime_error& error) {
      EXPECT_TRUE(is_grad_enabled());
      return error.what();
    }
  });
  agent.start();
  try {
    throw Error("the waiter's");
  } catch (const Error&) {
    const NoGrad no_grad;
    const std::array calls{agent.call_async(next, juggle, "0"), agent.call_async(next, juggle, "1"),
                           agent.call_async(next, juggle, "2")};
    for (int i = 0; i < 3; ++i) EXPECT_EQ(calls[i].get(), std::to_string(i));
    EXPECT_EQ(thrown_by<Error>([] { throw; }), "the waiter's");
    EXPECT_FALSE(is_grad_enabled());
  }
  agent.shutdown();
}

TEST_P(Handlers, RunDuringCohortsCollectives) {
  agent.start();
  if (rank == 0) {
    EXPECT_EQ(agent.call(last, add, 1, 2), 3);
  }
  barrier(world());
  agent.shutdown();
}

TEST_P(Handlers, RunWhileTheHostComputesOrSitsInItsOwnCollective) {
  if (GetParam() == rpc::Mode::polled) GTEST_SKIP() << "needs the thread";
  REQUIRE_RANKS(2);
  constexpr Function<void(std::vector<char>)> stop{"stop"};
  std::atomic<bool> stopped = false;
  agent.define(stop, [&](const std::vector<char>&) { stopped = true; });
  agent.start();
  if (rank == 0) std::this_thread::sleep_for(80ms);  // Until the callee's thread sleeps deeply.
  if (rank == 0) agent.call(last, stop, std::vector<char>(100'000));
  while (rank == last && !stopped) {
  }
  if (rank == 0) {
    EXPECT_EQ(agent.call(last, add, 1, 2), 3);
  }
  EXPECT_EQ(MPI_Barrier(world().mpi_comm()), MPI_SUCCESS);
  agent.shutdown();
}

TEST_P(Handlers, ThatArePolledNeverRunOnTheProgressThread) {
  constexpr Function<bool()> in_background{"in_background"};
  Agent polled(world(), {.mode = rpc::Mode::polled});
  polled.define(in_background, [] { return detail::on_progress_thread(); });
  agent.start();  // If it is threaded, there is such a thread.
  polled.start();
  const Future<bool> answer = polled.call_async(rank, in_background);
  std::this_thread::sleep_for(10ms);
  EXPECT_EQ(polled.statistics().calls_served, 0U);
  EXPECT_FALSE(answer.get());
  polled.shutdown();
  agent.shutdown();
}

TEST_P(Handlers, ThatRecurseAsATreeNeedFewStacks) {
  if (size > 1) GTEST_SKIP() << "one rank shows the order of the calls";
  constexpr Function<int(int)> fibonacci{"fibonacci"};
  std::size_t suspended = 0;
  std::size_t most = 0;
  agent.define(fibonacci, [&](int n) {
    if (n < 2) return n;
    most = std::max(most, ++suspended);
    const Future<int> first = agent.call_async(rank, fibonacci, n - 1);
    const int sum = agent.call_async(rank, fibonacci, n - 2).get() + first.get();
    --suspended;
    return sum;
  });
  agent.start();
  EXPECT_EQ(agent.call(rank, fibonacci, 20), 6765);
  EXPECT_LT(most, 2000U);  // Breadth first, it would be about 10,000.
  agent.shutdown();
}

TEST_P(Handlers, HaveAThreadsStackAndGiveItsPagesBack) {
  constexpr Function<void()> fill{"fill"};
  std::atomic<std::uintptr_t> deep = 0;
  agent.define(fill, [&] {
    std::array<volatile char, std::size_t{6} << 20> work;
    for (std::size_t i = 0; i < work.size(); i += 1024) work[i] = 1;
    deep = reinterpret_cast<std::uintptr_t>(&work[1 << 20]);
  });
  agent.start();
  agent.call(rank, fill);
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  unsigned char resident = 1;
  const auto start = detail::Clock::now();
  wait_until([&] {
    EXPECT_EQ(mincore(reinterpret_cast<void*>(deep / page * page), page, &resident), 0);
    return resident % 2 == 0 || detail::Clock::now() - start > 20s;
  });
  EXPECT_EQ(resident % 2, 0);
  agent.shutdown();
}

TEST_P(Handlers, LeaveTheCallersThreadDuringACallWithATimeoutOfAnyLength) {
  if (GetParam() == rpc::Mode::polled) GTEST_SKIP() << "needs a thread";
  constexpr Function<bool()> runs_on_caller{"runs_on_caller"};
  const auto handler = [caller = std::this_thread::get_id()] {
    return std::this_thread::get_id() == caller;
  };
  Agent patient(world(), {.timeout = 1h});
  agent.define(runs_on_caller, handler);
  patient.define(runs_on_caller, handler);
  agent.start();
  patient.start();
  for (int i = 0; i < 20; ++i) {
    EXPECT_FALSE(agent.call(rank, {.timeout = 1h}, runs_on_caller));
    EXPECT_FALSE(patient.call(rank, runs_on_caller));
  }
  patient.shutdown();
  agent.shutdown();
}

TEST_P(Handlers, ThatTakeLongDoNotDelayAShortTimeout) {
  if (GetParam() == rpc::Mode::polled) GTEST_SKIP() << "needs a thread";
  constexpr Function<int()> block{"block"};
  std::atomic<int> timeouts = 0;
  int started = 0;
  agent.define(block, [&] {
    const auto start = detail::Clock::now();
    for (++started; timeouts < started && detail::Clock::now() - start < 20s;) {
      std::this_thread::sleep_for(1ms);
    }
    EXPECT_GE(timeouts, started);
    return 0;
  });
  agent.start();
  EXPECT_THROW(agent.call(rank, {.timeout = 30ms}, block), TimeoutError);
  ++timeouts;
  EXPECT_EQ(agent.call(rank, add, 1, 2), 3);
  EXPECT_THROW(agent.remote(rank, {.timeout = 30ms}, block).to_here(), TimeoutError);
  ++timeouts;
  agent.shutdown();
}

}  // namespace
}  // namespace cohort::test
