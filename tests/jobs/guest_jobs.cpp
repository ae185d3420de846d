// Programs that own MPI, and have Cohort as their guest.

#include <dlfcn.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <thread>
#include <vector>

#include <fmt/core.h>

#include <cohort/cohort.h>
#include <cohort/autograd/ops.hpp>

#include "jobs/scenario.hpp"

namespace cohort::test {
namespace {

/// Returns this process's rank.
int start_mpi(int level = MPI_THREAD_MULTIPLE) {
  int provided = 0;
  CHECK(MPI_Init_thread(nullptr, nullptr, level, &provided) == MPI_SUCCESS && provided == level);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int finish() {
  CHECK(MPI_Finalize() == MPI_SUCCESS);
  say("done");
  return 0;
}

void check_mpi_is_untouched() {
  int ended = 0;
  MPI_Finalized(&ended);
  CHECK(ended == 0);
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
  CHECK(handler == MPI_ERRORS_ARE_FATAL);
  MPI_Errhandler_free(&handler);
  CHECK(MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
}

int host_at(int level) {
  start_mpi(level);
  const auto work = [](const Group& world) {
    check_all_reduce(world);
    int ranks = 1;
    all_reduce_async(world, ranks).wait();
    CHECK(ranks == world.size());
    check_mpi_is_untouched();
  };
  for (int round = 0; round < 2; ++round) {
    CHECK(run_job(work) == 0);
    check_mpi_is_untouched();
    work(Runtime(MPI_COMM_WORLD).world());
    check_mpi_is_untouched();
  }
  if (level == MPI_THREAD_FUNNELED) {
    // The thread that drops this group may not withdraw its receives, so MPI_Finalize must.
    std::optional<Group> group = Runtime(MPI_COMM_WORLD).world();
    check_all_reduce(*group);
    std::thread([&] { group.reset(); }).join();
  }
  return finish();
}

SCENARIO(host_at_single) { return host_at(MPI_THREAD_SINGLE); }
SCENARIO(host_at_funneled) { return host_at(MPI_THREAD_FUNNELED); }
SCENARIO(host_at_serialized) { return host_at(MPI_THREAD_SERIALIZED); }
SCENARIO(host_at_multiple) { return host_at(MPI_THREAD_MULTIPLE); }

SCENARIO(runtime_outside_mpi) {
  const auto make = [] { const Runtime runtime(MPI_COMM_WORLD); };
  say(message_thrown_by<StateError>(make));
  start_mpi();
  make();
  MPI_Finalize();
  say(message_thrown_by<StateError>(make));
  CHECK(run_job([](const Group& /*world*/) {}) == 1);
  say("done");
  return 0;
}

SCENARIO(handles_outlive_mpi) {
  start_mpi();
  static const Runtime runtime(MPI_COMM_WORLD);  // Destroyed after `main` returns.
  const Group world = runtime.world();
  const Group half = world.split(world.rank() % 2);
  const Tensor shared = allocate_shared(world, {100'000});
  const Future<void> reduced = all_reduce_async(world, shared);
  reduced.wait();
  MPI_Finalize();

  CHECK(reduced.ready());
  CHECK(half.size() == 2 && half.rank() == world.rank() / 2);
  shared.copy_from(Tensor::ones({100'000}));
  CHECK(sum(shared).item() == 100'000);
  poll();
  say(message_thrown_by<StateError>([&] { barrier(half); }));
  say("done");
  return 0;
}

SCENARIO(future_pending_at_finalize) {
  start_mpi();
  const Group world = Runtime(MPI_COMM_WORLD, {.progress_thread = false}).world();
  std::vector<int> values(1 << 20, 1);
  const Future<void> pending = all_reduce_async(world, values);
  MPI_Finalize();
  pending.wait();
  CHECK(std::ranges::count(values, world.size()) == std::ssize(values));
  say("done");
  return 0;
}

SCENARIO(unmatched_future_pending_at_finalize) {
  const int rank = start_mpi();
  const Group world = Runtime(MPI_COMM_WORLD).world();
  std::vector<int> values(1 << 20, 1);
  Future<void> pending;
  if (rank == 1) pending = all_reduce_async(world, values);
  MPI_Finalize();
  if (rank == 1) say(message_thrown_by<TimeoutError>([&] { pending.wait(); }));
  CHECK(std::ranges::count(values, 1) == std::ssize(values));
  say("done");
  return 0;
}

bool flushes_denormals() {
  const volatile float smallest_normal = std::numeric_limits<float>::min();
  const volatile float half = smallest_normal / 2;
  return half == 0;
}

SCENARIO(floating_point_mode) {
  start_mpi();
  const Runtime runtime(MPI_COMM_WORLD);
  check_all_reduce(runtime.world());
  CHECK(!flushes_denormals());
  const auto flushes = [](const Group& /*world*/) { return flushes_denormals() ? 1 : 0; };
  CHECK(run_job(flushes) == 0);
  CHECK(run_job(flushes, {.flush_denormals = true}) == 1);
  setenv("COHORT_FLUSH_DENORMALS", "off", 1);
  CHECK(run_job(flushes, {.flush_denormals = true}) == 0);
  setenv("COHORT_FLUSH_DENORMALS", "on", 1);
  CHECK(run_job(flushes) == 1);
  CHECK(!flushes_denormals());
  return finish();
}

SCENARIO(own_communicators) {
  start_mpi();
  check_all_reduce(Runtime(MPI_COMM_SELF).world());
  check_all_reduce(Runtime(MPI_COMM_WORLD).world());
  return finish();
}

SCENARIO(started_from_c) {
  cohort_runtime* runtime = nullptr;
  const cohort_status status = cohort_runtime_start(nullptr, &runtime);
  say(status == COHORT_OK ? "done" : cohort_last_error());
  cohort_destroy(runtime);
  return status;
}

/// Stands for a rank of another job, whose child inherits the launcher's variables.
SCENARIO(starts_a_program) { return std::system("/proc/$PPID/exe healthy; exit $?") == 0 ? 0 : 1; }

SCENARIO(blas_threads) {
  void* const getter = dlsym(RTLD_DEFAULT, "openblas_get_num_threads");
  void* const setter = dlsym(RTLD_DEFAULT, "openblas_set_num_threads");
  start_mpi();
  if (getter == nullptr || setter == nullptr) {
    say("no OpenBLAS");
    return finish();
  }
  const auto threads = reinterpret_cast<int (*)()>(getter);
  reinterpret_cast<void (*)(int)>(setter)(3);
  const Runtime runtime(MPI_COMM_WORLD);
  CHECK(sum(matmul(Tensor::ones({2, 3}), Tensor::ones({3, 4}))).item() == 24);
  say(fmt::format("Runtime: {} threads", threads()));
  run_job([&](const Group& /*world*/) { say(fmt::format("run: {} threads", threads())); });
  return finish();
}

}  // namespace
}  // namespace cohort::test
