// Runs each workload on n things and on ten times as many, and prints by how much time and memory
// grew, as CSV. In proportion is 10. Run it on two ranks; an argument picks workloads by name.
// `--once` instead runs all of them once, and not for the best of three times.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include <cohort/cohort.hpp>

#include "heap_meter.hpp"

namespace {

using namespace cohort;
using rpc::RRef;

constexpr rpc::Function<Tensor()> make_weight{"make_weight"};
constexpr rpc::Function<Tensor(Tensor)> twice{"twice"};
constexpr rpc::Function<std::size_t(std::vector<RRef<Tensor>>)> count_references{"count"};

struct Job {
  Group group;
  rpc::Agent& agent;

  bool leads() const { return group.rank() == 0; }
  int other() const { return 1 - group.rank(); }
};

template <class Make>
auto many(int n, Make make) {
  std::vector<decltype(make(0))> all;
  all.reserve(n);
  for (int i = 0; i < n; ++i) all.push_back(make(i));
  return all;
}

Tensor weight(int /*index*/ = 0) { return Tensor::randn({8}).set_requires_grad(); }

nn::Module model_of(int n) {
  nn::Module model;
  for (int i = 0; i < n; ++i) model.register_parameter("p" + std::to_string(i), weight());
  return model;
}

Tensor total_of(const std::vector<Tensor>& terms) {
  Tensor total = Tensor::zeros({});
  for (const Tensor& term : terms) total = total + sum(term);
  return total;
}

void wait_for_all(const auto& futures) {
  for (const auto& future : futures) future.wait();
}

// Tensors.

void state_dict(const Job& /*job*/, int n) {
  const nn::Module model = model_of(n);
  model.load_state_dict(model.state_dict());
  optim::Adam optimizer(model.parameters(), {});
  total_of(model.parameters()).backward();
  optimizer.step();
  optimizer.load_state_dict(optimizer.state_dict());
}

void coalesced(const Job& job, int n) {
  const auto tensors = many(n, [](int) { return Tensor::zeros({8}); });
  broadcast_coalesced(job.group, many(n, [&](int i) { return tensors[i].mutable_view(); }), 0);
}

void train(const nn::Module& model, auto optimizer) {
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    total_of(model.parameters()).backward();
    optimizer.step();
  }
}

void data_parallel(const Job& job, int n) {
  const DistributedDataParallel ddp(job.group, model_of(n));
  train(ddp.module(), optim::Adam(ddp.module().parameters(), {}));
}

void sharded(const Job& job, int n) {
  const DistributedDataParallel ddp(job.group, model_of(n));
  train(ddp.module(), ShardedOptimizer(ddp, optim::AdamOptions{}));
}

// Objects and operations in flight.

void objects(const Job& job, int n) {
  all_gather_object(job.group,
                    many(n, [](int i) { return std::pair(std::to_string(i), weight()); }));
}

void shared_pointers(const Job& job, int n) {
  all_gather_object(job.group, many(n, [](int i) { return std::make_shared<int>(i); }));
}

/// One rank starts them all before the other starts any.
void pending_collectives(const Job& job, int n) {
  std::vector<double> values(n);
  int go = 0;
  if (!job.leads()) recv(job.group, go, 0);
  const auto sums = many(n, [&](int i) { return all_reduce_async(job.group, values[i]); });
  if (job.leads()) send(job.group, go, 1);
  wait_for_all(sums);
}

/// Every receive is posted before the first send, and the last is matched first.
void pending_receives(const Job& job, int n) {
  std::vector<double> values(n);
  std::vector<Future<int>> receives;
  if (job.leads())
    receives = many(n, [&](int i) { return recv_async(job.group, values[i], 1, i); });
  barrier(job.group);
  for (int i = n; i-- > 0 && !job.leads();) send(job.group, values[i], 0, i);
  wait_for_all(receives);
}

/// The other way round: every message waits for its receive.
void pending_sends(const Job& job, int n) {
  std::vector<double> values(n);
  std::vector<Future<void>> sends;
  if (!job.leads()) sends = many(n, [&](int i) { return send_async(job.group, values[i], 0, i); });
  for (int i = n; i-- > 0 && job.leads();) recv(job.group, values[i], 1, i);
  wait_for_all(sends);
}

// Calls and references.

std::vector<RRef<Tensor>> remote_weights(const Job& job, int n) {
  return many(n, [&](int) { return job.agent.remote(job.other(), make_weight); });
}

void pending_calls(const Job& job, int n) {
  wait_for_all(many(n, [&](int) { return job.agent.call_async(job.other(), make_weight); }));
}

void references(const Job& job, int n) {
  const auto weights = remote_weights(job, n);
  for (const RRef<Tensor>& remote : weights) remote.to_here();
  job.agent.call(job.other(), count_references, weights);
}

void distributed_step(const Job& job, int n) {
  const auto weights = remote_weights(job, n);
  DistributedOptimizer optimizer(job.agent, weights, optim::AdamOptions{});
  const AutogradContext context(job.agent);
  context.backward(total_of(many(n, [&](int i) { return weights[i].to_here(); })));
  optimizer.step(context);
}

// Graph nodes.

void deep_graph(const Job& /*job*/, int n) {
  Tensor x = weight();
  for (int i = 0; i < n; ++i) x = tanh(x);
  sum(x).backward();
}

void wide_graph(const Job& /*job*/, int n) {
  const Tensor x = weight();
  sum(concatenate(many(n, [&](int) { return tanh(x); }))).backward();
}

void sparse_lookups(const Job& /*job*/, int n) {
  const nn::Embedding table(n, 8, {.sparse = true});
  total_of(many(n, [&](std::int64_t row) { return table(Tensor::from({row})); })).backward();
}

void deep_distributed_graph(const Job& job, int n) {
  const AutogradContext context(job.agent);
  Tensor x = weight();
  for (int i = 0; i < n; ++i) x = job.agent.call(job.other(), twice, x) / 2;
  context.backward(sum(x));
}

void wide_distributed_graph(const Job& job, int n) {
  const AutogradContext context(job.agent);
  const Tensor x = weight();
  context.backward(total_of(many(n, [&](int) { return job.agent.call(job.other(), twice, x); })));
}

void remote_rows(const Job& job, int n) {
  const RRef<Tensor> mine = job.agent.own(Tensor::randn({n, 8}).set_requires_grad());
  const RRef<Tensor> table = all_gather_object(job.group, mine)[job.other()];
  const AutogradContext context(job.agent);
  context.backward(
      total_of(many(n, [&](int row) { return table.to_here(rpc::slice(row, row + 1)); })));
}

struct Workload {
  const char* name;
  int usual;
  void (*run)(const Job&, int);
};

constexpr std::array workloads{
    Workload{"state_dict", 2000, state_dict},
    Workload{"broadcast_coalesced", 2000, coalesced},
    Workload{"data_parallel", 2000, data_parallel},
    Workload{"sharded", 2000, sharded},
    Workload{"objects", 2000, objects},
    Workload{"shared_pointers", 10'000, shared_pointers},
    Workload{"pending_collectives", 2000, pending_collectives},
    Workload{"pending_receives", 2000, pending_receives},
    Workload{"pending_sends", 2000, pending_sends},
    Workload{"pending_calls", 10'000, pending_calls},
    Workload{"references", 10'000, references},
    Workload{"distributed_step", 2000, distributed_step},
    Workload{"deep_graph", 10'000, deep_graph},
    Workload{"wide_graph", 10'000, wide_graph},
    Workload{"sparse_lookups", 2000, sparse_lookups},
    Workload{"deep_distributed_graph", 1000, deep_distributed_graph},
    Workload{"wide_distributed_graph", 2000, wide_distributed_graph},
    Workload{"remote_rows", 2000, remote_rows},
};

struct Cost {
  double seconds;
  double bytes;
};

/// The longer time and the more memory of the two ranks.
Cost cost_of_one_run(const Group& world, const Workload& workload, int n) {
  // An agent frees references and contexts late, which would offset what the next run takes.
  rpc::Agent agent(world);
  enable_model_parallel(agent);
  agent.define(make_weight, [] { return weight(); });
  agent.define(twice, [](const Tensor& x) { return 2 * x; });
  agent.define(count_references, [](const std::vector<RRef<Tensor>>& all) { return all.size(); });
  agent.start();
  const bench::HeapMeter meter;
  barrier(world);
  const auto start = std::chrono::steady_clock::now();
  workload.run({world, agent}, n);
  barrier(world);
  std::array both{Duration(std::chrono::steady_clock::now() - start).count(),
                  static_cast<double>(meter.peak_bytes())};
  agent.shutdown();
  all_reduce(world, both, ReduceOp::max);
  return {both[0], both[1]};
}

/// The best time of up to so many rounds, and the most memory.
Cost cost_of(const Group& world, const Workload& workload, int n, int rounds) {
  Cost cost = cost_of_one_run(world, workload, n);
  for (int round = 1; round < rounds && cost.seconds < 1; ++round) {
    const Cost next = cost_of_one_run(world, workload, n);
    cost = {std::min(cost.seconds, next.seconds), std::max(cost.bytes, next.bytes)};
  }
  return cost;
}

void measure(const Group& world, std::string_view filter, int rounds) {
  if (world.size() != 2) throw ArgumentError("this needs two ranks");
  if (world.rank() == 0) std::puts("workload,n,milliseconds,bytes,time_growth,memory_growth");
  for (const Workload& workload : workloads) {
    if (std::string_view(workload.name).find(filter) == std::string_view::npos) continue;
    const Cost usual = cost_of(world, workload, workload.usual, rounds);
    const Cost tenfold = cost_of(world, workload, 10 * workload.usual, rounds);
    if (world.rank() != 0) continue;
    std::printf("%s,%d,%.2f,%.0f,%.1f,%.1f\n", workload.name, workload.usual, 1e3 * usual.seconds,
                usual.bytes, tenfold.seconds / usual.seconds, tenfold.bytes / usual.bytes);
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view argument = argc > 1 ? argv[1] : "";
  const bool once = argument == "--once";
  return run(argc, argv,
             [&](const Group& world) { measure(world, once ? "" : argument, once ? 1 : 3); });
}
