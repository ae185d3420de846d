// Whole programs with agents, for jobs_test.py to judge.

#include <unistd.h>

#include <thread>

#include <cohort/rpc/agent.hpp>

#include "jobs/scenario.hpp"

namespace cohort::test {
namespace {

using namespace std::chrono_literals;

struct Point {
  double x = 0;
  double y = 0;
};

/// client.cpp has a type of this name with other fields.
struct Record {
  int key = 0;
};

constexpr rpc::Function<int(int)> twice{"twice"};

int doubled(int value) { return 2 * value; }

SCENARIO(server) {
  return run_job([](const Group& world) {
    rpc::Agent agent(world, {.name = "server" + std::to_string(world.rank())});
    agent.define(rpc::Function<void(Record)>("file"), [](Record) {});
    agent.define(rpc::Function<Point(Point)>("scale"), [&](Point point) {
      const double factor = agent.call(agent.caller(), rpc::Function<double()>("factor"));
      return Point{factor * point.x, world.rank() * point.y};
    });
    agent.start();
    agent.shutdown();
    say("done");
  });
}

SCENARIO(alone) {
  return run_job([](const Group& world) {
    rpc::Agent agent(world);
    agent.define(twice, doubled);
    agent.start();
    CHECK(agent.call(world.rank(), twice, 4) == 8);
    agent.shutdown();
    say("done");
  });
}

/// Rank 0 stays away for longer than the runtime's timeout, and then makes a call that lasts until
/// it has warned. For that, its standard error must be a file.
SCENARIO(long_wait) {
  return run_job(
      [](const Group& world) {
        constexpr rpc::Function<bool()> has_warned{"has_warned"};
        rpc::Agent agent(world, {.timeout = 60s});
        // Open MPI 5 may have printed something as it made the agent's window.
        const auto printed = [] { return lseek(STDERR_FILENO, 0, SEEK_CUR); };
        agent.define(has_warned, [printed, before = printed()] { return printed() > before; });
        agent.define(twice, [&](int value) {
          while (!agent.call(0, has_warned)) std::this_thread::sleep_for(10ms);
          return 2 * value;
        });
        agent.start();
        if (world.rank() == 0) {
          std::this_thread::sleep_for(2200ms);
          CHECK(agent.call(1, twice, 4) == 8);
        }
        agent.shutdown();
        say("done");
      },
      {.runtime = {.timeout = 2s, .warn_after = 1s}});
}

/// Prints the error with which the other ranks learn of it.
void shut_down_without_rank_0(rpc::Agent& agent) {
  agent.start();
  if (agent.rank() != 0) say(message_thrown_by<RemoteError>([&] { agent.shutdown(); }));
  say("done");
}

SCENARIO(forgotten_shutdown) {
  return run_job([](const Group& world) {
    rpc::Agent agent(world);
    shut_down_without_rank_0(agent);
  });
}

SCENARIO(agent_outlives_mpi) {
  MPI_Init(nullptr, nullptr);
  const Runtime runtime(MPI_COMM_WORLD);
  rpc::Agent agent(runtime.world());
  shut_down_without_rank_0(agent);
  MPI_Finalize();
  message_thrown_by<StateError>([&] { agent.call(0, twice, 1); });
  return 0;
}

/// Both ranks flood each other, and keep no future.
SCENARIO(million_calls) {
  return run_job([](const Group& world) {
    rpc::Agent agent(world, {.max_pending_calls = 1024});
    agent.define(twice, doubled);
    agent.start();
    const auto flood = [&](int calls) {
      const int peer = 1 - world.rank();
      for (int i = 0; i < calls; ++i) (void)agent.call_async(peer, twice, i);
      while (agent.statistics().calls_pending > 0) poll();
      barrier(world);
      return resident_bytes();
    };
    // The peak, since the heap also shrinks and regrows.
    std::size_t peak = flood(50'000);
    std::string steps = "grew by";
    for (int stretch = 0; stretch < 20; ++stretch) {
      const std::size_t before = std::exchange(peak, std::max(peak, flood(25'000)));
      steps += " " + std::to_string(peak - before);
    }
    agent.shutdown();
    CHECK(agent.statistics().calls_served == 550'000);
    say(steps);
    say("done");
  });
}

}  // namespace
}  // namespace cohort::test
