// Programs under `run` that go wrong. Unless one sets a timeout it has the default 30 minutes,
// so a job that ends soon did not wait for that.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <vector>

#include <cohort/cohort.h>
#include <cohort/rpc/agent.hpp>

#include "jobs/scenario.hpp"

namespace {
bool hangs_in_split = false;
int hangs_in_duplication = 0;  // Counted from 1.
bool misses_end_of_duplication = false;
}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): each MPI has its own names.
int MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm* part) {
  if (hangs_in_split) cohort::test::hang();
  return PMPI_Comm_split(comm, color, key, part);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): as above.
int MPI_Comm_idup(MPI_Comm comm, MPI_Comm* copy, MPI_Request* request) {
  if (--hangs_in_duplication == 0) cohort::test::hang();
  if (!misses_end_of_duplication) return PMPI_Comm_idup(comm, copy, request);
  static MPI_Request unseen = MPI_REQUEST_NULL;
  PMPI_Comm_idup(comm, copy, &unseen);
  return MPI_Irecv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, request);
}

namespace cohort::test {
namespace {

using namespace std::chrono_literals;

const RunOptions short_timeout{.runtime = {.timeout = 1s, .warn_after = 300ms}};

/// Start-up on a busy machine may take longer than the scenario's own timeout.
int run_with_short_timeout(void (*body)(const Group&)) {
  return run_job([&](const Group& world) {
    barrier(world);
    body(Runtime(MPI_COMM_WORLD, short_timeout.runtime).world());
  });
}

SCENARIO(one_rank_throws) {
  return run_job([](const Group& world) {
    if (world.rank() == 2) throw std::runtime_error("the mesh is inside out");
    check_all_reduce(world);
  });
}

SCENARIO(one_rank_throws_past_a_pending_future) {
  return run_job([](const Group& world) {
    if (world.rank() != 2) hang();
    std::vector<double> values(100'000);
    const Future<void> pending = all_reduce_async(world, values);
    throw std::runtime_error("the mesh is inside out");
  });
}

SCENARIO(all_ranks_throw) {
  return run_job([](const Group& world) {
    barrier(world);
    throw std::runtime_error("no such input file");
  });
}

SCENARIO(ranks_throw_different_things) {
  return run_job([](const Group& world) {
    barrier(world);
    if (world.rank() == 1) throw 42;
    if (world.rank() > 1) throw std::runtime_error("no such input file");
  });
}

SCENARIO(one_rank_skips_a_collective) {
  return run_job([](const Group& world) {
    if (world.rank() != 3) check_all_reduce(world);
  });
}

SCENARIO(one_rank_skips_a_send) {
  return run_job([](const Group& world) {
    int value = 0;
    if (world.rank() == 0) recv(world, value, 3, /*tag=*/5);
  });
}

SCENARIO(one_rank_never_comes) {
  return run_with_short_timeout([](const Group& group) {
    if (group.rank() == 3) hang();
    check_all_reduce(group);
  });
}

SCENARIO(one_rank_stops_during_a_transfer) {
  // Without a progress thread, the transfer moves only inside `ready`, so that it can be watched.
  return run_job([](const Group& world) {
    constexpr std::size_t stretch = 1 << 16;
    std::vector<int> values(128 * stretch, 1);
    barrier(world);
    const Group group = Runtime(MPI_COMM_WORLD, {.timeout = 1s, .progress_thread = false}).world();
    const Future<void> transfer = all_reduce_async(group, values);
    while (group.rank() == 2) {
      CHECK(!transfer.ready());
      for (std::size_t i = 0; i < values.size(); i += stretch) {
        if (values[i] == 1) continue;
        say("stopping midway");
        std::raise(SIGSTOP);
        hang();
      }
    }
    transfer.wait();
    barrier(group);
  });
}

SCENARIO(timeout_is_caught) {
  return run_job([](const Group& world) {
    barrier(world);
    const Group group = Runtime(MPI_COMM_WORLD, short_timeout.runtime).world();
    if (world.rank() != 3) say(message_thrown_by<TimeoutError>([&] { barrier(group); }));
    check_all_reduce(world);
    say("done");
  });
}

SCENARIO(timeout_is_caught_but_the_rank_never_comes) {
  const auto body = [](const Group& world) {
    if (world.rank() == 3) hang();
    say(message_thrown_by<TimeoutError>([&] { barrier(world); }));
  };
  return run_job(body, {.runtime = {.timeout = 2s}});
}

SCENARIO(all_ranks_return_a_code) {
  return run_job([](const Group& /*world*/) { return 7; });
}

SCENARIO(one_rank_stops_inside_a_split) {
  const auto body = [](const Group& world) {
    hangs_in_split = world.rank() == 3;
    world.split(world.rank() % 2, 0);
  };
  return run_job(body, {.runtime = {.timeout = std::chrono::seconds(1)}});
}

int stop_inside_a_duplicate(int duplication) {
  const auto body = [&](const Group& world) {
    if (world.rank() == 3) hangs_in_duplication = duplication;
    say(message_thrown_by<TimeoutError>([&] { world.duplicate(); }));
    CHECK(world.is_broken());
    say(message_thrown_by<TimeoutError>([&] { barrier(world); }));
  };
  return run_job(body, {.runtime = {.timeout = 2s}});
}

// A group has two communicators: the program's and its own.
SCENARIO(one_rank_stops_inside_a_duplicate) { return stop_inside_a_duplicate(1); }
SCENARIO(one_rank_stops_later_inside_a_duplicate) { return stop_inside_a_duplicate(2); }

// Ranks 0 and 2 get their group, and rank 1 waits for rank 3 in the other.
SCENARIO(one_rank_stops_after_the_mpi_part_of_a_split) {
  const auto body = [](const Group& world) {
    if (world.rank() == 3) hangs_in_duplication = 1;
    message_thrown_by<TimeoutError>([&] {
      world.split(world.rank() % 2, 0);
      while (!world.is_broken()) std::this_thread::sleep_for(10ms);
      barrier(world);
    });
    say(message_thrown_by<TimeoutError>([&] { barrier(world); }));
  };
  return run_job(body, {.runtime = {.timeout = 2s}});
}

// The others get past the duplication, and would wait for rank 3 for 30 minutes.
SCENARIO(one_rank_alone_times_out_inside_a_duplicate) {
  return run_job([](const Group& world) {
    const bool alone = world.rank() == 3;
    barrier(world);
    const Runtime runtime(MPI_COMM_WORLD, {.timeout = alone ? 2s : 30min});
    misses_end_of_duplication = alone;
    say(message_thrown_by<TimeoutError>([&] { const rpc::Agent agent(runtime.world()); }));
    barrier(world);  // Rank 3 must not tell them by leaving.
    say("done");
  });
}

// As a scheduler does it: one rank after another, for longer than the timeout.
SCENARIO(job_is_suspended) {
  return run_job([](const Group& world) {
    const Group messages = world.duplicate();
    const std::vector<int> processes = all_gather_object(world, static_cast<int>(getpid()));
    messages.set_timeout(3s);
    world.set_timeout(3s);
    int value = 0;
    const Future<void> reduced = world.rank() == 1 ? Future<void>() : barrier_async(world);
    if (world.rank() == 1) {
      const pid_t scheduler = fork();
      if (scheduler == 0) {
        for (const int signal : {SIGSTOP, SIGCONT}) {
          std::this_thread::sleep_for(signal == SIGSTOP ? 200ms : 4s);
          for (const int process : processes) {
            kill(process, signal);
            std::this_thread::sleep_for(50ms);
          }
        }
        _exit(0);
      }
      CHECK(waitpid(scheduler, nullptr, 0) == scheduler);
      send(messages, value, 0);
      barrier(world);
    } else {
      if (world.rank() == 0) recv(messages, value, 1);
      reduced.wait();
    }
    say("done");
  });
}

SCENARIO(one_rank_is_stopped_before_the_end) {
  const auto body = [&](const Group& world) {
    barrier(world);
    world.set_timeout(1s);
    if (world.rank() == 2) std::raise(SIGSTOP);
    say("done");
  };
  return run_job(body, {.runtime = {.warn_after = 2s}});
}

// Rank 2 waits for a child process, and rank 3 inside MPI.
SCENARIO(two_ranks_work_long_before_the_end) {
  const auto body = [&](const Group& world) {
    barrier(world);
    world.set_timeout(1s);
    if (world.rank() == 2) {
      CHECK(std::system("sleep 7") == 0);
      MPI_Send(nullptr, 0, MPI_BYTE, 3, 0, MPI_COMM_WORLD);
    }
    if (world.rank() == 3) MPI_Recv(nullptr, 0, MPI_BYTE, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    say("done");
  };
  return run_job(body, {.runtime = {.warn_after = 2s}});
}

SCENARIO(one_rank_is_stopped_inside_finalize) {
  const auto stop = [](MPI_Comm, int, void*, void*) { return std::raise(SIGSTOP); };
  const auto body = [&](const Group& world) {
    if (world.rank() != 2) return;
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, stop, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  };
  return run_job(body, {.runtime = {.timeout = 5s, .warn_after = 2s}});
}

// The handler is older than Cohort's own, so it runs after them.
SCENARIO(runtime_ends_in_an_exit_handler) {
  static cohort_runtime* runtime = nullptr;
  std::atexit([] { cohort_destroy(runtime); });
  CHECK(cohort_runtime_start(nullptr, &runtime) == COHORT_OK);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 2) std::this_thread::sleep_for(7s);
  say("done");
  return 0;
}

SCENARIO(one_rank_returns_a_code) {
  return run_job([](const Group& world) { return world.rank() == 3 ? 7 : 0; });
}

SCENARIO(failed_future_is_dropped) {
  return run_job([](const Group& world) {
    std::vector<float> values(world.rank() == 1 ? 5 : 6);
    message_thrown_by<MismatchError>([&] { all_reduce_async(world, values).wait(); });
    static_cast<void>(broadcast_async(world, values, 0));
    check_all_reduce(world);
    say("done");
  });
}

SCENARIO(only_two_ranks_communicate) {
  return run_job([](const Group& world) {
    const std::optional<Group> pair = world.subgroup({1, 3});
    if (pair) {
      // Asynchronous, so that the progress thread starts on these two ranks alone.
      std::vector<int> values(1 << 20, world.rank());
      all_reduce_async(*pair, values).wait();
      CHECK(std::ranges::count(values, 4) == std::ssize(values));

      const std::vector<int> mine(values.size(), world.rank());
      const int other = 4 - world.rank();
      const Future<void> sent = send_async(world, mine, other);
      recv(world, values, other);
      sent.wait();
      CHECK(std::ranges::count(values, other) == std::ssize(values));
    }
    say("done");
  });
}

}  // namespace
}  // namespace cohort::test
