// Counts what each operation costs a rank on 2, 4, 8... of the job's ranks, as CSV. Every rank is
// its own host, so that all traffic passes through MPI. Nothing is timed: any machine will do.

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <optional>
#include <thread>

#include <cohort/cohort.hpp>

#include "heap_meter.hpp"
#include "traffic.hpp"

namespace {

using namespace cohort;

void report(MPI_Comm comm, const char* operation, const std::function<void()>& body) {
  std::int64_t memory = 0;
  const bench::Traffic traffic = bench::traffic_of(comm, [&] {
    const bench::HeapMeter meter;
    body();
    memory = meter.peak_bytes();
  });
  MPI_Allreduce(MPI_IN_PLACE, &memory, 1, MPI_INT64_T, MPI_MAX, comm);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  if (rank != 0) return;
  std::printf("%s,%d,%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 "\n", operation,
              size, traffic.messages, traffic.rounds, traffic.collectives, traffic.bytes, memory);
}

void count_training(MPI_Comm comm, const Group& group) {
  const nn::Sequential model(nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                             nn::Linear(128, 10));
  std::optional<DistributedDataParallel> ddp;
  report(comm, "ddp_start", [&] { ddp.emplace(group, model); });
  const Tensor inputs = Tensor::randn({4, 784});
  const auto count_step = [&](const char* name, auto optimizer) {
    const auto step = [&] {
      optimizer.zero_grad();
      sum((*ddp)(inputs)).backward();
      optimizer.step();
    };
    step();  // The first pass lays the buckets out.
    step();
    report(comm, name, step);
  };
  count_step("ddp_step", optim::Sgd(model.parameters(), {.lr = 1e-3}));
  count_step("sharded_step", ShardedOptimizer(*ddp, optim::SgdOptions{.lr = 1e-3}));
}

void count_all(MPI_Comm comm) {
  std::optional<Runtime> runtime;
  report(comm, "start", [&] {
    runtime.emplace(comm, RuntimeOptions{.shared_memory = false, .progress_thread = false});
  });
  const Group group = runtime->world();

  double value = 1;
  report(comm, "all_reduce_8B", [&] { all_reduce(group, value); });
  std::vector<double> field(1 << 17);
  report(comm, "all_reduce_1MiB", [&] { all_reduce(group, field); });
  report(comm, "all_gather_object_20B", [&] { all_gather_object(group, std::string(20, 'x')); });
  // Too large to ride on the check from 8 ranks up, as 100 bytes are among thousands.
  report(comm, "all_gather_object_6KB", [&] { all_gather_object(group, std::string(6000, 'x')); });
  count_training(comm, group);

  std::optional<rpc::Agent> agent;
  report(comm, "agent_start", [&] { agent.emplace(group); });
  constexpr rpc::Function<void()> greet{"greet"};
  agent->define(greet, [] {});
  agent->start();
  agent->call((group.rank() + 1) % group.size(), greet);
  barrier(group);
  report(comm, "agent_shutdown", [&] { agent->shutdown(); });
}

/// A barrier that leaves the cores to the ranks that are still at work.
void rest_until_all_arrive() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [](const Group& world) {
    if (world.rank() == 0)
      std::puts("operation,ranks,messages,rounds,mpi_collectives,bytes,memory");
    for (int size = 2; size <= world.size(); size *= 2) {
      MPI_Comm comm = MPI_COMM_NULL;
      MPI_Comm_split(MPI_COMM_WORLD, world.rank() < size ? 0 : MPI_UNDEFINED, 0, &comm);
      if (comm != MPI_COMM_NULL) {
        count_all(comm);
        MPI_Comm_free(&comm);
      }
      rest_until_all_arrive();
    }
  });
}
