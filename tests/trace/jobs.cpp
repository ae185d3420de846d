// The jobs whose timelines trace_test.py reads.

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <thread>

#include <fmt/core.h>

#include <cohort/autograd/ops.hpp>
#include <cohort/comm/save_trace.hpp>
#include <cohort/model_parallel/autograd_context.hpp>
#include <cohort/model_parallel/enable.hpp>
#include <cohort/rpc/rpc.hpp>

#include "jobs/scenario.hpp"
#include "trace/scarce_memory.hpp"

namespace {
bool hangs_in_duplicate = false;
}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): each MPI has its own names.
int MPI_Comm_idup(MPI_Comm comm, MPI_Comm* copy, MPI_Request* request) {
  if (hangs_in_duplicate) cohort::test::hang();
  return PMPI_Comm_idup(comm, copy, request);
}

namespace cohort::test {
namespace {

using namespace std::chrono_literals;

const RunOptions short_timeout{.runtime = {.timeout = 2s}};
constexpr rpc::Function<int(int)> relay{"relay"};

int next_rank(const Group& group) { return (group.rank() + 1) % group.size(); }

/// MPI belongs to the job itself.
template <class Body>
int host(Body body, int thread_level = MPI_THREAD_FUNNELED) {
  int level = 0;
  int rank = 0;
  MPI_Init_thread(nullptr, nullptr, thread_level, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  body(rank);
  return MPI_Finalize();
}

SCENARIO(collectives) {
  return run_job([](const Group& world) {
    const TraceRange outer("outer");
    std::vector<float> values(1000);
    std::vector<double> more(10);
    all_reduce(world, values);
    const Future<void> first = broadcast_async(world, values, 0);
    const Future<void> second = all_reduce_async(world, more);
    first.wait();
    second.wait();
    all_gather_object(world, std::string("word"));
    const Future<int> arrival = recv_async(world, more, any_source, -7);
    const std::vector<double> halo(10);
    send(world, halo, next_rank(world), -7);
    arrival.wait();
    message_thrown_by<MismatchError>([&] { reduce(world, values, world.rank()); });
  });
}

SCENARIO(ranges) {
  return run_job([](const Group&) {
    std::optional<TraceRange> early(std::in_place, "early");
    std::optional<TraceRange> late(std::in_place, "late");
    early.reset();
    std::thread([&] {
      const TraceRange range("elsewhere");
      late.reset();
    }).join();
    for (const char* name : {"a \"quoted\\\" line\n", "not \xff text", ""}) {
      const TraceRange range(name);
    }
    const TraceRange range(std::string(59, 'x') + "é and more");
  });
}

// Each handler waits for the next rank's, so they interleave. Both agents count their calls alike.
SCENARIO(calls) {
  return run_job([](const Group& world) {
    for (int round = 0; round < 2; ++round) {
      rpc::Agent agent(world);
      agent.define(relay, [&](int hops) {
        const TraceRange range("inside");
        if (hops < 0) throw std::runtime_error("backwards");
        return hops == 0 ? 0 : 1 + agent.call(next_rank(world), relay, hops - 1);
      });
      agent.start();
      std::vector<Future<int>> futures(5);
      for (Future<int>& future : futures) future = agent.call_async(next_rank(world), relay, 4);
      for (const Future<int>& future : futures) CHECK(future.get() == 4);
      message_thrown_by<RemoteError>([&] { agent.call(world.rank(), relay, -1); });
      agent.shutdown();
    }
  });
}

SCENARIO(distributed_backward) {
  return run_job([](const Group& world) {
    constexpr rpc::Function<Tensor(Tensor)> square{"square"};
    rpc::Agent agent(world);
    enable_model_parallel(agent);
    agent.define(square, [](const Tensor& x) { return x * x; });
    agent.start();
    if (world.rank() == 0) {
      const Tensor x = Tensor::zeros({3});
      x.set_requires_grad(true);
      const AutogradContext context(agent);
      context.backward(sum(agent.call(1, square, x)));
    }
    agent.shutdown();
  });
}

SCENARIO(barriers) {
  return run_job([](const Group& world) {
    for (int i = 0; i < 20; ++i) {
      std::this_thread::sleep_for(i % world.size() == world.rank() ? 25ms : 0ms);
      barrier(world);
    }
  });
}

SCENARIO(flood) {
  return run_job([](const Group&) {
    const TraceRange outer("outer");
    const std::size_t before = resident_bytes();
    for (int i = 0; i < 200'000; ++i) const TraceRange range(std::to_string(i));
    say(fmt::format("grew by {}", std::max(before, resident_bytes()) - before));
  });
}

SCENARIO(changes_directory) {
  return run_job([](const Group& world) {
    CHECK(chdir("/") == 0);
    barrier(world);
  });
}

SCENARIO(loses_its_directory) {
  return run_job([](const Group& world) {
    if (world.rank() == 0) CHECK(std::system(R"(rm -r "${COHORT_TRACE%/*}")") == 0);
  });
}

SCENARIO(one_after_another) {
  return host([](int rank) {
    for (const char* name : {"first", "second"}) {
      const Runtime runtime(MPI_COMM_WORLD);
      const TraceRange range(name);
    }
    MPI_Comm half = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &half);
    barrier(Runtime(half).world());
    MPI_Comm_free(&half);
  });
}

// The others reach MPI_Finalize, wait there for the timeout, and save what there is so far.
SCENARIO(one_rank_finishes_late) {
  return host([](int rank) {
    const Runtime runtime(MPI_COMM_WORLD, short_timeout.runtime);
    const TraceRange range("work");
    while (rank == 0 && std::filesystem::file_size(std::getenv("COHORT_TRACE")) < 100) {
      poll();
      std::this_thread::sleep_for(1ms);
    }
  });
}

SCENARIO(side_by_side) {
  return host([](int rank) {
    for (const int color : {rank / 2, rank % 2, rank % 2}) {
      MPI_Comm half = MPI_COMM_NULL;
      MPI_Comm_split(MPI_COMM_WORLD, color, 0, &half);
      barrier(Runtime(half).world());
      MPI_Comm_free(&half);
    }
  });
}

SCENARIO(started_by_threads) {
  const auto body = [](int rank) {
    std::vector<MPI_Comm> comms(4);
    for (MPI_Comm& comm : comms) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    std::vector<std::jthread> threads(comms.size());
    for (std::size_t i = 0; i < comms.size(); ++i) {
      threads[i] =
          std::jthread([comm = comms[(i + rank) % comms.size()]] { const Runtime runtime(comm); });
    }
    threads.clear();
    for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
    const TraceRange range("afterwards");
  };
  return host(body, MPI_THREAD_MULTIPLE);
}

SCENARIO(finalizes_at_exit) {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  std::atexit([] { MPI_Finalize(); });
  barrier(Runtime(MPI_COMM_WORLD).world());
  return 0;
}

// Rank 0 has no room for the events of rank 1.
SCENARIO(runs_out_of_memory) {
  return host([](int rank) {
    const Runtime runtime(MPI_COMM_WORLD);
    for (int i = 0; i < 20'000 && rank == 1; ++i) const TraceRange range("work");
    if (rank == 0) refuse_allocations_above(2 << 20);
  });
}

int save_without_room(int writer, int busy) {
  return host([&](int rank) {
    const Runtime runtime(MPI_COMM_WORLD);
    for (int i = 0; i < 20'000 && rank == busy; ++i) const TraceRange range("work");
    barrier(runtime.world());
    if (rank == writer) {
      refuse_allocations_above(2 << 20);
      save_trace();
    }
    barrier(runtime.world());
  });
}

SCENARIO(runs_out_of_memory_twice) { return save_without_room(0, 1); }
SCENARIO(rank_2_runs_out_of_memory) { return save_without_room(2, 0); }

SCENARIO(rank_1_cannot_copy_its_events) {
  return host([](int rank) {
    const Runtime runtime(MPI_COMM_WORLD);
    for (int i = 0; i < (rank == 1 ? 20'000 : 1); ++i) const TraceRange range("work");
    if (rank == 1) refuse_allocations_above(2 << 20);
  });
}

bool has_warned(const char* path) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("cohort: warning: COHORT_TRACE")) return true;
  }
  return false;
}

// Only rank 0 has a short timeout. Rank 3 stays until that has warned, in the file that WARNINGS
// names.
SCENARIO(runs_out_of_memory_while_a_rank_is_late) {
  return host([](int rank) {
    const Runtime runtime(MPI_COMM_WORLD, rank == 0 ? short_timeout.runtime : RuntimeOptions{});
    for (int i = 0; i < 20'000 && rank == 1; ++i) const TraceRange range("work");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) refuse_allocations_above(2 << 20);
    while (rank == 3 && !has_warned(std::getenv("WARNINGS"))) {
      poll();
      std::this_thread::sleep_for(1ms);
    }
  });
}

// The others answer the probe, and no more.
SCENARIO(ranks_fall_silent) {
  return host([](int rank) {
    const Runtime runtime(MPI_COMM_WORLD);
    const TraceRange range("work");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
      const double start = MPI_Wtime();
      save_trace();
      say(fmt::format("{}", MPI_Wtime() - start));
      MPI_Abort(MPI_COMM_WORLD, 3);
    }
    while (!poll()) std::this_thread::sleep_for(1ms);
    hang();
  });
}

SCENARIO(saves_and_aborts) {
  return run_job([](const Group& world) {
    const TraceRange range("doomed");
    barrier(world);
    if (world.rank() == 2) {
      save_trace();
      MPI_Abort(MPI_COMM_WORLD, 3);
    }
    barrier(world);
  });
}

SCENARIO(one_rank_throws) {
  return run_job([](const Group& world) {
    barrier(world);
    const TraceRange range("meshing");
    if (world.rank() == 2) throw std::runtime_error("the mesh is inside out");
    barrier(world);
  });
}

// Rank 0 waits in the wrong group.
SCENARIO(deadlock) {
  std::optional<Group> other;  // Outlives the errors, so rank 0 never sees its peer leave.
  return run_job(
      [&](const Group& world) {
        other = Runtime(MPI_COMM_WORLD).world();
        int value = 0;
        broadcast(world, value, 0);
        world.rank() == 0 ? void(recv(*other, value, 3, 5)) : all_reduce(world, value);
      },
      short_timeout);
}

// The others abort at once, which leaves no time after the error.
SCENARIO(rank_0_is_stuck) {
  return run_job(
      [](const Group& world) {
        barrier(world);
        const TraceRange range("reading input");
        if (world.rank() == 0) hang();
        message_thrown_by<TimeoutError>([&] { barrier(world); });
        MPI_Abort(MPI_COMM_WORLD, 3);
      },
      short_timeout);
}

SCENARIO(rank_0_is_stuck_inside_a_duplicate) {
  return run_job(
      [](const Group& world) {
        const TraceRange range("duplicating");
        hangs_in_duplicate = world.rank() == 0;
        message_thrown_by<TimeoutError>([&] { world.duplicate(); });
        MPI_Abort(MPI_COMM_WORLD, 3);
      },
      short_timeout);
}

SCENARIO(calls_time_out) {
  return run_job([](const Group& world) {
    rpc::Agent agent(world, {.timeout = 200ms});
    if (world.rank() == 0) agent.start();
    agent.define(relay, [](int) { return 0; });
    for (int i = 0; i < 3 && world.rank() == 0; ++i) {
      message_thrown_by<TimeoutError>([&] { agent.call(1, {.timeout = 10ms}, relay, 0); });
    }
    for (int i = 0; i < 2 && world.rank() == 0; ++i) {
      say(std::filesystem::file_size(std::getenv("COHORT_TRACE")) < 100 ? "unsaved" : "saved");
      message_thrown_by<TimeoutError>([&] { agent.call(2, relay, 0); });
    }
    barrier(world);
    agent.shutdown();
  });
}

}  // namespace
}  // namespace cohort::test
