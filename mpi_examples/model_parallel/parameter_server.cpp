// Trains a small network on Fashion-MNIST with a parameter server. Rank 0 owns the weights. Every
// other rank reads them, works on its own samples and steps them, without waiting for the others.

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/comm.hpp>
#include <cohort/data_parallel/distributed_sampler.hpp>
#include <cohort/model_parallel/model_parallel.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/optim.hpp>

#include "dataset.hpp"

namespace {

using cohort::Tensor;
namespace nn = cohort::nn;
namespace optim = cohort::optim;
namespace rpc = cohort::rpc;
using Weights = std::vector<rpc::RRef<Tensor>>;

constexpr int server = 0;
constexpr std::int64_t hidden_width = 128;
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

double percent_correct(const Weights& weights, const Dataset& data) {
  std::vector<std::int64_t> samples(data.size());
  std::iota(samples.begin(), samples.end(), 0);
  const auto guesses = argmax(forward(weights, data.images(samples)), 1).to_vector<int>();
  const auto labels = data.labels(samples).to_vector<int>();
  const auto correct =
      std::ranges::count_if(samples, [&](auto i) { return guesses[i] == labels[i]; });
  return 100.0 * correct / data.size();
}

std::string data_folder(const std::vector<std::string>& arguments) {
  if (arguments.empty()) return "/usr/share/datasets/fashion-mnist";
  if (arguments.size() == 2 && arguments[0] == "--data") return arguments[1];
  throw std::invalid_argument("usage: model_parallel_parameter_server [--data FOLDER]");
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [&](const cohort::Group& world) {
    if (world.size() < 2) throw std::invalid_argument("run a server and at least one trainer");
    const bool is_server = world.rank() == server;
    const Dataset data(data_folder({argv + 1, argv + argc}), is_server ? "t10k" : "train");
    const cohort::Group peers = world.split(is_server ? 0 : 1, world.rank());

    rpc::Agent agent(world);
    cohort::enable_model_parallel(agent);
    agent.start();

    Weights weights;
    if (is_server) {
      const nn::Sequential layers(nn::Linear(data.pixel_count(), hidden_width),
                                  nn::Linear(hidden_width, Dataset::class_count));
      for (const Tensor& weight : layers.parameters()) weights.push_back(agent.own(weight));
    }
    cohort::broadcast_object(world, weights, server);

    std::int64_t steps = is_server ? 0 : train(agent, peers, weights, data);
    cohort::all_reduce(world, steps);  // The server serves the trainers while it waits here.
    if (is_server) {
      std::cout << "trainers: " << world.size() - 1 << ", steps: " << steps
                << ", test accuracy: " << std::fixed << std::setprecision(1)
                << percent_correct(weights, data) << "%\n";
    }
    agent.shutdown();
  };
  // Adam's averages decay toward denormal numbers, on which CPUs are many times slower.
  return cohort::run(argc, argv, body, {.flush_denormals = true});
}
