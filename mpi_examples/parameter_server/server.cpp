// Owns the weights of a small network, which the trainers read and step, and then tests it on
// Fashion-MNIST.

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <numeric>

#include <cohort/autograd/autograd.hpp>
#include <cohort/model_parallel/enable.hpp>
#include <cohort/nn/nn.hpp>

#include "dataset.hpp"
#include "protocol.hpp"

namespace {

namespace nn = cohort::nn;

constexpr std::int64_t hidden_width = 128;

double percent_correct(const nn::Sequential& model, const Dataset& data) {
  std::vector<std::int64_t> samples(data.size());
  std::iota(samples.begin(), samples.end(), 0);
  const auto guesses = argmax(model(data.images(samples)), 1).to_vector<int>();
  const auto labels = data.labels(samples).to_vector<int>();
  const auto correct =
      std::ranges::count_if(samples, [&](auto i) { return guesses[i] == labels[i]; });
  return 100.0 * correct / data.size();
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [&](const cohort::Group& world) {
    join_as(Role::server, world);
    const Dataset data(data_folder({argv + 1, argv + argc}), "t10k");
    const nn::Sequential model(nn::Linear(data.pixel_count(), hidden_width), nn::ReLU(),
                               nn::Linear(hidden_width, Dataset::class_count));

    cohort::rpc::Agent agent(world);
    cohort::enable_model_parallel(agent);
    Weights weights;
    for (const cohort::Tensor& weight : model.parameters()) weights.push_back(agent.own(weight));
    agent.define(get_weights, [weights] { return weights; });
    agent.start();

    std::int64_t steps = 0;
    cohort::all_reduce(world, steps);  // Serves the trainers while it waits for their counts.
    std::cout << "trainers: " << world.size() - 1 << ", steps: " << steps
              << ", test accuracy: " << std::fixed << std::setprecision(1)
              << percent_correct(model, data) << "%\n";
    agent.shutdown();
  };
  // Adam's averages decay toward denormal numbers, on which CPUs are many times slower.
  return cohort::run(argc, argv, body, {.flush_denormals = true});
}
