// Usage: soak SECONDS SEED DIRECTORY
//
// Runs five activities at once, a thread each, and checks every result. All ranks must see
// DIRECTORY. Once all is under way, rank R writes its process number to DIRECTORY/running.R.

#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <future>
#include <thread>

#include <cohort/comm/comm.hpp>
#include <cohort/model_parallel/model_parallel.hpp>

#include "comm/transport/mpi/process.hpp"
#include "rpc/engine.hpp"
#include "soak.hpp"

namespace cohort::soak {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

struct Kind {
  const char* name;
  Round (*set_up)(Activity&);
};

constexpr std::array kinds{Kind{"training", training}, Kind{"collectives", collectives},
                           Kind{"calls", calls}, Kind{"references", references},
                           Kind{"backward", distributed_backward}};

std::atomic<std::int64_t> checks = 0;

long peak_kibibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

void soak(const Group& world, Duration length, std::uint64_t seed,
          const std::filesystem::path& directory) {
  rpc::Agent agent(world);
  enable_model_parallel(agent);
  define_functions(agent);
  // Delays and reorders the messages. Odd seeds leave the fast path on.
  if (seed % 2 == 0) engine_of(agent)->scramble(seed + world.rank(), 200us);
  agent.start();

  std::vector<Activity> activities;
  activities.reserve(kinds.size());
  for (std::uint64_t index = 0; index < kinds.size(); ++index) {
    activities.push_back({world.duplicate(), agent, directory, Dice{seed, index},
                          Dice{seed, index, static_cast<std::uint64_t>(world.rank())}});
  }
  const auto start = Clock::now();
  std::atomic<std::size_t> under_way = 0;
  std::atomic<long> peak_halfway = 0;
  const auto keep_going = [&](std::size_t index) {
    Activity& activity = activities[index];
    const Round round = kinds[index].set_up(activity);
    std::int64_t rounds = 0;
    for (bool more = true; more; all_reduce(activity.group, more, ReduceOp::logical_and)) {
      round();
      if (++rounds == 1 && ++under_way == kinds.size()) {
        std::ofstream(directory / fmt::format("running.{}", world.rank())) << getpid() << '\n';
      }
      if (Clock::now() - start < length / 2 || peak_halfway == 0) peak_halfway = peak_kibibytes();
      more = Clock::now() - start < length;
    }
    return rounds;
  };
  // The first error speaks at once, before the other threads' timeouts can bury it.
  const auto guarded = [&](std::size_t index) {
    try {
      return keep_going(index);
    } catch (const std::exception& error) {
      fmt::print(stderr, "soak: {} failed on rank {}: {}\n", kinds[index].name, world.rank(),
                 error.what());
      detail::comm::abort_job("", 1);
    }
  };
  std::vector<std::future<std::int64_t>> threads;
  threads.reserve(kinds.size());
  for (std::size_t index = 0; index < kinds.size(); ++index) {
    threads.push_back(std::async(std::launch::async, guarded, index));
  }
  std::string summary;
  for (std::size_t index = 0; index < kinds.size(); ++index) {
    summary += fmt::format("{} {}, ", kinds[index].name, threads[index].get());
  }

  // Contexts and references are let go in the background.
  const auto deadline = Clock::now() + 20s;
  const auto holds_any = [&] {
    return autograd_statistics(agent).live_contexts + agent.reference_statistics().live_values > 0;
  };
  barrier(world);
  while (holds_any() && Clock::now() < deadline) std::this_thread::sleep_for(1ms);
  check(!holds_any());
  agent.shutdown({.timeout = 60s});

  std::int64_t total = checks;
  std::array peaks{peak_halfway.load(), peak_kibibytes()};
  all_reduce(world, total);
  all_reduce(world, peaks, ReduceOp::max);
  if (world.rank() != 0) return;
  fmt::print("rounds: {}{} results right; peak memory {} MiB halfway, {} MiB at the end\n", summary,
             total, peaks[0] >> 10, peaks[1] >> 10);
  // A steady leak would double it. A short run may not have met its largest arrays by halfway.
  if (length >= 5min) check(peaks[1] < peaks[0] * 3 / 2);
}

std::mt19937_64 engine_for(std::initializer_list<std::uint64_t> seeds) {
  std::seed_seq sequence(seeds);
  return std::mt19937_64(sequence);
}

}  // namespace

Dice::Dice(std::initializer_list<std::uint64_t> seeds) : engine_(engine_for(seeds)) {}

void Activity::dawdle() {
  if (own.one_in(4)) std::this_thread::yield();
  if (own.one_in(16)) std::this_thread::sleep_for(own.size(13) * 1us);
}

void check(bool right, std::source_location where) {
  ++checks;
  if (right) return;
  fmt::print(stderr, "WRONG RESULT at {}:{}\n", where.file_name(), where.line());
  detail::comm::abort_job("", 3);
}

}  // namespace cohort::soak

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [&](const cohort::Group& world) {
    if (argc != 4) throw cohort::ArgumentError("usage: soak SECONDS SEED DIRECTORY");
    cohort::soak::soak(world, cohort::Duration(std::stod(argv[1])), std::stoull(argv[2]), argv[3]);
  });
}
