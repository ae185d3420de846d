// What a threaded agent costs while it is idle, and how soon it answers while its rank computes, as
// lines of "name value". Run it on two ranks.

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <thread>

#include <cohort/comm/comm.hpp>
#include <cohort/rpc/agent.hpp>

namespace {

using namespace cohort;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr rpc::Function<void(bool)> ping{"ping"};

double milliseconds_since(Clock::time_point start) {
  return Duration(Clock::now() - start).count() * 1e3;
}

/// The process's CPU time during `body`, as a percentage of one core.
double load_during(const std::function<void()>& body) {
  const auto start = Clock::now();
  const std::clock_t before = std::clock();
  body();
  return 1e5 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC /
         milliseconds_since(start);
}

void time_calls(const char* name, rpc::Agent& agent, std::size_t count,
                std::chrono::milliseconds gap) {
  std::vector<double> times(count);
  for (std::size_t i = 0; i < count; ++i) {
    std::this_thread::sleep_for(gap + i % 18 * 100us);  // Meets the callee's thread in all phases.
    const auto start = Clock::now();
    agent.call(1, ping, false);
    times[i] = milliseconds_since(start);
  }
  std::ranges::sort(times);
  std::printf("%s %g\n%s_95 %g\n%s_most %g\n", name, times[count / 2], name,
              times[count * 95 / 100], name, times.back());
}

void measure(const Group& world) {
  if (world.size() != 2) throw ArgumentError("this needs two ranks");
  const bool serves = world.rank() == 1;
  std::atomic<bool> finished = false;
  rpc::Agent agent(world);
  agent.define(ping, [&](bool last) { finished = last; });
  agent.start();
  std::this_thread::sleep_for(100ms);  // The thread is more watchful at first.
  const double asleep = load_during([] { std::this_thread::sleep_for(2s); });
  if (!serves) {
    time_calls("frequent_answer", agent, 500, 1ms);
    time_calls("rare_answer", agent, 54, 60ms);
    agent.call(1, ping, true);
    std::this_thread::sleep_for(5s);
    return agent.shutdown();
  }
  while (!finished) {
  }
  const double waiting = load_during([&] { agent.shutdown(); });
  std::printf("idle_load %g\nshutdown_load %g\n", asleep, waiting);
}

}  // namespace

int main(int argc, char** argv) {
  int level = 0;
  int rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  const auto start = Clock::now();
  int code = run(argc, argv, [](const Group& world) { rpc::Agent(world).shutdown(); });
  if (rank == 0) std::printf("start_and_end %g\n", milliseconds_since(start));
  if (code == 0) code = run(argc, argv, measure);
  MPI_Finalize();
  return code;
}
