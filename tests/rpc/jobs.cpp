// Whole programs with agents, for jobs_test.py to judge.

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <map>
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

const RunOptions short_timeout{.runtime = {.timeout = 2s, .warn_after = 400ms}};

SCENARIO(stopped_before_shutdown) {
  return run_job(
      [](const Group& world) {
        rpc::Agent agent(world);
        agent.start();
        if (world.rank() == 1) std::raise(SIGSTOP);
        agent.shutdown();
      },
      short_timeout);
}

SCENARIO(shutdowns_in_different_orders) {
  return run_job(
      [](const Group& world) {
        rpc::Agent first(world);
        rpc::Agent second(world);
        first.start();
        second.start();
        (world.rank() == 1 ? second : first).shutdown();
        (world.rank() == 1 ? first : second).shutdown();
      },
      short_timeout);
}

SCENARIO(mistyped_key) {
  return run_job(
      [](const Group& world) {
        constexpr rpc::Function<double(std::string)> look_up{"look_up"};
        std::map<std::string, Promise<double>> table;
        rpc::Agent agent(world);
        agent.define(look_up, [&](const std::string& key) { return table[key].future(); });
        agent.start();
        if (world.rank() == 0) {
          message_thrown_by<TimeoutError>(
              [&] { agent.call(1, {.timeout = 50ms}, look_up, "typo"); });
        }
        say(message_thrown_by<Error>([&] { agent.shutdown(); }));
        say("done");
      },
      short_timeout);
}

/// Rank 0 makes no Cohort call for longer than the timeout. Rank 1 meanwhile waits for it in one
/// shutdown, and the others wait for rank 1 in another.
SCENARIO(client_computes) {
  return run_job(
      [](const Group& world) {
        const Group pair = world.split(world.rank() < 2 ? 0 : 1);
        const Group rest = world.split(world.rank() > 0 ? 0 : 1);
        rpc::Agent inner(pair,
                         {.mode = world.rank() == 0 ? rpc::Mode::polled : rpc::Mode::threaded});
        rpc::Agent outer(rest);
        inner.start();
        outer.start();
        if (world.rank() == 0) std::this_thread::sleep_for(2800ms);
        inner.shutdown();
        outer.shutdown();
        say("done");
      },
      short_timeout);
}

/// For longer than the timeout, rank 2's only thread in Cohort runs a handler. Ranks 0 and 1 wait
/// for it in a shutdown that it is not part of, and rank 3 in one that it is part of.
SCENARIO(long_handler_in_the_background) {
  return run_job(
      [](const Group& world) {
        std::atomic<bool> has_worked = false;
        rpc::Agent all(world);
        rpc::Agent inner(world.split(world.rank() < 2 ? 0 : 1));
        all.define(twice, [&](int value) {
          std::this_thread::sleep_for(3s);
          has_worked = true;
          return 2 * value;
        });
        inner.define(twice,
                     [&](int value) { return all.call(2, {.timeout = no_timeout}, twice, value); });
        all.start();
        inner.start();
        const Future<int> result = world.rank() == 0
                                       ? inner.call_async(1, {.timeout = no_timeout}, twice, 4)
                                       : Future<int>();
        while (world.rank() == 2 && !has_worked) std::this_thread::sleep_for(10ms);
        inner.shutdown();
        all.shutdown();
        CHECK(world.rank() != 0 || result.get() == 8);
        say("done");
      },
      short_timeout);
}

SCENARIO(no_room) {
  return run_job(
      [](const Group& world) {
        const Promise<int> answer;
        rpc::Agent agent(world, {.timeout = 500ms, .max_pending_calls = 1});
        agent.define(twice, [&](int) { return answer.future(); });
        agent.start();
        const Future<int> first = agent.call_async(0, {.timeout = no_timeout}, twice, 1);
        say(message_thrown_by<TimeoutError>([&] { agent.call(0, twice, 2); }));
        answer.set_value(2);
        agent.shutdown();
        say("done");
      },
      short_timeout);
}

/// The handler runs until the agent has warned. For that, standard error must be a file.
SCENARIO(destroyed_during_a_handler) {
  return run_job(
      [](const Group& world) {
        std::atomic<bool> has_begun = false;
        rpc::Agent agent(world);
        agent.define(twice, [&](int value) {
          const off_t printed = lseek(STDERR_FILENO, 0, SEEK_CUR);
          has_begun = true;
          while (lseek(STDERR_FILENO, 0, SEEK_CUR) == printed) std::this_thread::sleep_for(10ms);
          say("done");
          return value;
        });
        agent.start();
        (void)agent.call_async(0, {.timeout = no_timeout}, twice, 1);
        while (!has_begun) std::this_thread::sleep_for(1ms);
      },
      short_timeout);
}

/// Rank 1 asks for a call's array and then stops polling. Until it has, a handler keeps rank 0 from
/// sending the array.
SCENARIO(arguments_stuck_in_flight) {
  return run_job(
      [](const Group& world) {
        constexpr rpc::Function<void(std::vector<char>)> take{"take"};
        constexpr rpc::Function<void()> hold{"hold"};
        const std::vector<char> array(std::size_t{16} << 20);
        rpc::Agent agent(world);
        agent.define(take, [](const std::vector<char>&) {});
        agent.define(hold, [] {
          MPI_Barrier(MPI_COMM_WORLD);
          MPI_Recv(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        });
        agent.start();
        MPI_Barrier(MPI_COMM_WORLD);
        if (world.rank() == 1) (void)agent.call_async(0, hold);
        MPI_Barrier(MPI_COMM_WORLD);
        if (world.rank() == 0) agent.call(1, {.timeout = 500ms}, take, array);
        MPI_Barrier(MPI_COMM_WORLD);
        while (agent.statistics().calls_served == 0) poll();
        MPI_Send(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
        hang();
      },
      {.runtime = {.timeout = 2s, .warn_after = 400ms, .progress_thread = false}});
}

SCENARIO(timeouts) {
  return run_job([](const Group& world) {
    const Promise<int> never;
    rpc::Agent agent(world, {.timeout = 20ms});
    agent.define(twice, [&](int) { return never.future(); });
    agent.start();
    message_thrown_by<TimeoutError>([&] { agent.call(0, twice, 1); });
    message_thrown_by<TimeoutError>([&] { agent.call(0, {.timeout = 1ms}, twice, 1); });
    std::fputs("handled\n", stderr);
    agent.call(0, twice, 1);
  });
}

/// Touches only the far end of a frame that is much larger than the stack.
[[gnu::noinline]] int overflow(int index) {
  std::array<volatile char, std::size_t{20} << 20> work;
  work[index] = 1;
  return work[index];
}

void overflow_a_stack(const Group& world, rpc::Mode mode) {
  rpc::Agent agent(world, {.mode = mode, .stack_bytes = 1 << 20});
  agent.define(twice, overflow);
  agent.start();
  const Future<int> result = agent.call_async(0, twice, 0);
  if (mode == rpc::Mode::threaded) hang();
  result.wait();
}

SCENARIO(overflow_in_the_background) {
  return run_job([](const Group& world) { overflow_a_stack(world, rpc::Mode::threaded); });
}

SCENARIO(overflow_in_a_later_agent_of_a_runtime) {
  MPI_Init(nullptr, nullptr);
  const Runtime runtime(MPI_COMM_WORLD);
  rpc::Agent(runtime.world()).shutdown();
  overflow_a_stack(runtime.world(), rpc::Mode::polled);
  return 0;
}

/// The program's own SIGSEGV handler makes a page accessible when a handler first touches it.
SCENARIO(own_fault_handler) {
  return run_job([](const Group& world) {
    static void* const page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction action {};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int /*number*/, siginfo_t* info, void* /*context*/) {
      if (info->si_addr != page) _exit(2);
      mprotect(page, 1, PROT_READ);
    };
    sigaction(SIGSEGV, &action, nullptr);
    rpc::Agent agent(world);
    agent.define(twice, [](int value) { return value + *static_cast<volatile int*>(page); });
    agent.start();
    CHECK(agent.call(0, twice, 4) == 4);
    agent.shutdown();
    struct sigaction after {};
    sigaction(SIGSEGV, nullptr, &after);
    CHECK(after.sa_sigaction == action.sa_sigaction);
    say("done");
  });
}

SCENARIO(endless_recursion_in_little_address_space) {
  return run_job([](const Group& world) {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlim_t bytes = 2 * pages * sysconf(_SC_PAGESIZE) + (rlim_t{2} << 30);
    const rlimit limit{bytes, bytes};
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    rpc::Agent agent(world);
    agent.define(twice,
                 [&](int depth) { return depth == 0 ? 0 : agent.call(0, twice, depth - 1); });
    agent.start();
    say(message_thrown_by<RemoteError>([&] { agent.call(0, twice, -1); }));
    CHECK(agent.call(0, twice, 20) == 0);
    agent.shutdown();
    say("done");
  });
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
