// Rank 0 trains parameters that the last rank owns: forward, backward and step.

#include <memory>

#include <cohort/autograd/ops.hpp>
#include <cohort/model_parallel/model_parallel.hpp>
#include <cohort/nn/embedding.hpp>
#include <cohort/optim/optim.hpp>

#include "harness.hpp"

namespace cohort::bench {
namespace {

constexpr rpc::Function<Tensor()> make_weight{"make_weight"};
constexpr rpc::Function<Tensor(rpc::RRef<Tensor>, Tensor)> project{"project"};
constexpr rpc::Function<RemoteModule<>(std::int64_t)> make_table{"make_table"};
constexpr optim::SgdOptions sgd{.lr = 1e-6};

/// Made and destroyed on all ranks together.
struct Job {
  Job() {
    enable_model_parallel(agent);
    agent.define(make_weight, [] { return Tensor::randn({64, 64}).set_requires_grad(); });
    agent.define(project, [](const rpc::RRef<Tensor>& weight, const Tensor& inputs) {
      return matmul(inputs, weight.local_value());
    });
    agent.define(make_table, [this](std::int64_t rows) {
      return RemoteModule(agent, nn::Embedding(rows, 16, {.sparse = true}));
    });
    agent.start();
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { agent.shutdown(); }

  rpc::Agent agent{world()};
  const int owner = world().size() - 1;
};

using Step = std::function<void()>;

/// Sets a step up on rank 0. The others serve it from a barrier.
Step on_rank_0(const std::shared_ptr<Job>& job, const std::function<Step(Job&)>& set_up) {
  Step step = world().rank() == 0 ? set_up(*job) : Step();
  barrier(world());
  return [job, step = std::move(step)] {
    if (step) step();
    barrier(world());
  };
}

Step dense_step(Job& job) {
  const rpc::RRef<Tensor> weight = job.agent.remote(job.owner, make_weight);
  return [&job, weight, inputs = Tensor::randn({32, 64}),
          optimizer = DistributedOptimizer(job.agent, {weight}, sgd)]() mutable {
    const AutogradContext context(job.agent);
    context.backward(sum(job.agent.call(job.owner, project, weight, inputs)));
    optimizer.step(context);
  };
}

/// The same arithmetic in one process.
Step local_step(Job& /*job*/) {
  const Tensor weight = Tensor::randn({64, 64}).set_requires_grad();
  return [weight, inputs = Tensor::randn({32, 64}),
          optimizer = std::make_shared<optim::Sgd>(std::vector{weight}, sgd)] {
    optimizer->zero_grad();
    sum(matmul(inputs, weight)).backward();
    optimizer->step();
  };
}

/// Adam on 256 rows from all over a table.
Step sparse_step(Job& job, std::int64_t rows) {
  const RemoteModule<> table = job.agent.call(job.owner, make_table, rows);
  std::vector<std::int64_t> indices(256);
  for (std::int64_t& index : indices) index = default_generator().next() % rows;
  return [&job, table, indices = Tensor::from(indices),
          optimizer =
              DistributedOptimizer(job.agent, table.parameters(), optim::AdamOptions{})]() mutable {
    const AutogradContext context(job.agent);
    context.backward(sum(table(indices)));
    optimizer.step(context);
  };
}

std::vector<Contender> dense() {
  const auto job = std::make_shared<Job>();
  return {{"cohort", on_rank_0(job, dense_step)}, {"floor", on_rank_0(job, local_step)}};
}

std::vector<Contender> sparse() {
  const auto job = std::make_shared<Job>();
  return {{"cohort", on_rank_0(job, [](Job& on) { return sparse_step(on, 1'000'000); })},
          {"small_table", on_rank_0(job, [](Job& on) { return sparse_step(on, 100'000); })}};
}

[[maybe_unused]] const bool registered = [] {
  add_comparison("remote_step/dense", dense);
  add_comparison("remote_step/sparse", sparse);
  return true;
}();

}  // namespace
}  // namespace cohort::bench
