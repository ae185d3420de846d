// What training, collectives and remote work take in memory, as lines of "name value". Run it on
// two ranks. A value is the larger of theirs.

#include <unistd.h>

#include <cstdio>
#include <fstream>

#include <cohort/cohort.hpp>

#include "scale/heap_meter.hpp"

namespace {

using namespace cohort;

constexpr double mebibyte = 1 << 20;
constexpr rpc::Function<Tensor(Tensor)> twice{"twice"};

void report(const Group& group, const char* name, double value) {
  all_reduce(group, value, ReduceOp::max);
  if (group.rank() == 0) std::printf("%s %g\n", name, value);
}

double bytes_of(const NamedTensors& tensors) {
  double total = 0;
  for (const auto& [name, tensor] : tensors) total += tensor.numel() * sizeof(float);
  return total;
}

void measure_training(const Group& group) {
  // Large beside the 1.6 MiB of scratch that a reducer holds whatever the model.
  const nn::Sequential model(nn::Linear(784, 2048), nn::ReLU(), nn::Linear(2048, 2048), nn::ReLU(),
                             nn::Linear(2048, 10));
  const double parameter_bytes = bytes_of(model.state_dict());
  const Tensor inputs = Tensor::randn({4, 784});
  const std::size_t held_before = memory_statistics().bytes_in_use;
  const DistributedDataParallel ddp(group, model);
  const auto train = [&](auto& optimizer, int steps) {
    for (int step = 0; step < steps; ++step) {
      optimizer.zero_grad();
      sum(ddp(inputs)).backward();
      optimizer.step();
    }
  };

  optim::Sgd stateless(model.parameters(), {.lr = 1e-6});
  train(stateless, 3);
  // The pool keeps what is freed, so after a fresh start this includes what a step held in passing.
  release_cached_memory();
  train(stateless, 3);
  const MemoryStatistics warm = memory_statistics();
  const std::size_t most = warm.bytes_in_use + warm.bytes_cached;
  report(group, "gradient_copies", (most - held_before) / parameter_bytes);
  train(stateless, 20);
  report(group, "late_allocations",
         memory_statistics().system_allocations - warm.system_allocations);

  ShardedOptimizer sharded(ddp, optim::SgdOptions{.lr = 1e-6, .momentum = 0.9});
  train(sharded, 2);
  report(group, "sharded_state", bytes_of(sharded.state_dict()) * group.size() / parameter_bytes);
}

void measure_collectives(const Group& group) {
  using Span = std::span<float>;
  const std::vector<std::function<void(Span, Span)>> collectives{
      [&](Span all, Span) { all_reduce(group, all); },
      [&](Span all, Span) { reduce(group, all, 0); },
      [&](Span all, Span) { broadcast(group, all, 0); },
      [&](Span all, Span other) { reduce_scatter(group, all, other.first(all.size() / 2)); },
      [&](Span all, Span other) { scatter(group, all, other.first(all.size() / 2), 0); },
      [&](Span all, Span other) { all_gather(group, other.first(all.size() / 2), all); },
      [&](Span all, Span other) { gather(group, other.first(all.size() / 2), all, 0); },
      [&](Span all, Span other) { all_to_all(group, all, other); }};
  std::vector<float> first(64 << 20);
  std::vector<float> second(first.size());
  double growth = 0;
  for (const auto& collective : collectives) {
    const auto scratch_for = [&](std::size_t count) {
      const bench::HeapMeter meter;
      collective(Span(first).first(count), Span(second).first(count));
      return meter.peak_bytes() / mebibyte;
    };
    const double smaller = scratch_for(first.size() / 4);
    growth = std::max(growth, scratch_for(first.size()) - smaller);
  }
  report(group, "scratch_growth", growth);

  // Short strings are encoded rather than sent from where they lie, and need no memory of their
  // own.
  const std::vector<std::string> words(group.rank() == 0 ? 1 << 20 : 1, "fifteen letters");
  double encoded = serial::encode(words).size();
  all_reduce(group, encoded);
  const bench::HeapMeter meter;
  double results = 0;
  for (const auto& list : all_gather_object(group, words)) {
    results += list.capacity() * sizeof(std::string);
  }
  report(group, "encoded_copies", (meter.peak_bytes() - results) / encoded);
}

double resident_mebibytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE) / mebibyte;
}

void measure_remote_work(const Group& group) {
  rpc::Agent agent(group);
  enable_model_parallel(agent);
  agent.define(twice, [](const Tensor& x) { return 2 * x; });
  agent.start();
  const auto measure = [&](const char* name, const std::function<void()>& work) {
    const auto resident_after = [&](int repeats) {
      for (int i = 0; i < repeats && group.rank() == 0; ++i) work();
      barrier(group);
      return resident_mebibytes();
    };
    const double warm = resident_after(50'000);
    report(group, name, std::max(0.0, resident_after(1'000'000) - warm));
  };
  const Tensor x = Tensor::ones({1}).set_requires_grad();
  measure("growth_in_calls", [&] { agent.call(1, twice, x); });
  measure("growth_in_references", [&] { agent.remote(1, twice, x).to_here(); });
  measure("growth_in_contexts", [&] {
    const AutogradContext context(agent);
    context.backward(agent.call(1, twice, x));
  });
  agent.shutdown();
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [](const Group& world) {
    if (world.size() != 2) throw ArgumentError("this needs two ranks");
    // Without shared memory, buckets and scratch come from the pool, which counts them.
    const Runtime counted(MPI_COMM_WORLD, {.shared_memory = false});
    measure_training(counted.world());
    measure_collectives(counted.world());
    measure_remote_work(world);
  };
  return run(argc, argv, body, {.thread_level = ThreadLevel::single});
}
