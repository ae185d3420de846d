// Reads the server's weights, works on its own share of Fashion-MNIST and steps them, without
// waiting for the other trainers.

#include <cohort/autograd/autograd.hpp>
#include <cohort/data_parallel/distributed_sampler.hpp>
#include <cohort/model_parallel/model_parallel.hpp>
#include <cohort/optim/optim.hpp>

#include "dataset.hpp"
#include "protocol.hpp"

namespace {

using cohort::Tensor;
namespace optim = cohort::optim;
namespace rpc = cohort::rpc;

constexpr std::int64_t batch_size = 128;  // On each trainer.

/// The weights are read one-sided, and their gradients go back to the server.
Tensor forward(const Weights& weights, const Tensor& images) {
  const Tensor hidden = relu(linear(images, weights[0].to_here(), weights[1].to_here()));
  return linear(hidden, weights[2].to_here(), weights[3].to_here());
}

/// One epoch over all trainers. Returns this one's steps.
std::int64_t train(rpc::Agent& agent, const cohort::Group& trainers, const Weights& weights,
                   const Dataset& data) {
  const cohort::DistributedSampler sampler(trainers, data.size(),
                                           {.batch_size = batch_size * trainers.size()});
  cohort::DistributedOptimizer optimizer(agent, weights, optim::AdamOptions{.lr = 3e-3});
  optim::LrScheduler scheduler(optimizer, optim::cosine_lr({.steps = sampler.batch_count()}));
  for (std::int64_t batch = 0; batch < sampler.batch_count(); ++batch) {
    const auto samples = sampler.batch(batch);
    if (samples.empty()) continue;
    const cohort::AutogradContext context(agent);
    context.backward(cross_entropy(forward(weights, data.images(samples)), data.labels(samples)));
    optimizer.step(context);
    scheduler.step();
  }
  return scheduler.step_count();
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [&](const cohort::Group& world) {
    const cohort::Group trainers = join_as(Role::trainer, world);
    const Dataset data(data_folder({argv + 1, argv + argc}), "train");

    rpc::Agent agent(world);
    cohort::enable_model_parallel(agent);
    agent.start();

    std::int64_t steps = train(agent, trainers, agent.call(server_rank, get_weights), data);
    cohort::all_reduce(world, steps);
    agent.shutdown();
  };
  return cohort::run(argc, argv, body, {.flush_denormals = true});
}
