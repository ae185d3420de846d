// A parameter server with a LibTorch model, on Fashion-MNIST. Rank 0 holds the network and runs its
// forward and backward passes. The other ranks bring samples, compute the loss, and have it step.
//
// It has the structure that PyTorch programs give this job, and the comments name what each line
// would be with torch.distributed.rpc.

#include <iomanip>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string>

#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/utils.h>

#include <cohort/comm/comm.hpp>
#include <cohort/data_parallel/distributed_sampler.hpp>
#include <cohort/libtorch/model_parallel.hpp>
#include <cohort/optim/sgd.hpp>

#include "dataset.hpp"

namespace rpc = cohort::rpc;
namespace libtorch = cohort::libtorch;

struct Net : torch::nn::Module {
  torch::nn::Conv2d conv1 = register_module("conv1", torch::nn::Conv2d(1, 8, 3));
  torch::nn::Conv2d conv2 = register_module("conv2", torch::nn::Conv2d(8, 16, 3));
  torch::nn::Dropout dropout = register_module("dropout", torch::nn::Dropout(0.1));
  torch::nn::Linear fc1 = register_module("fc1", torch::nn::Linear(16 * 5 * 5, 64));
  torch::nn::Linear fc2 = register_module("fc2", torch::nn::Linear(64, Dataset::class_count));

  torch::Tensor forward(torch::Tensor x) {
    x = torch::max_pool2d(conv1(x).relu(), 2);
    x = torch::max_pool2d(conv2(x).relu(), 2);
    return fc2(fc1(dropout(x.flatten(1))).relu()).log_softmax(1);
  }
};

using Server = std::shared_ptr<Net>;

template <>
inline constexpr bool cohort::rpc::stays_with_owner<Server> = true;

namespace {

constexpr int server_rank = 0;
constexpr std::int64_t batch_size = 32;  // On each trainer.

// Python sends a function by pickling it. Here both sides know its name and signature.
using ServerRef = rpc::RRef<Server>;
using Parameters = std::vector<rpc::RRef<torch::Tensor>>;
constexpr rpc::Function<Server()> get_server{"get_server"};
constexpr rpc::Function<torch::Tensor(ServerRef, torch::Tensor)> forward{"forward"};
constexpr rpc::Function<Parameters(ServerRef)> get_parameters{"get_parameters"};
constexpr rpc::Function<std::size_t()> count_gradients{"count_gradients"};

/// Handlers take turns, so the server needs no lock.
void define_server(rpc::Agent& agent, const Server& net) {
  agent.define(get_server, [net] { return net; });
  agent.define(forward, [](const ServerRef& server, const torch::Tensor& images) {
    return server.local_value()->forward(images);
  });
  agent.define(get_parameters, [&agent](const ServerRef& server) {
    Parameters references;
    for (const torch::Tensor& parameter : server.local_value()->parameters()) {
      references.push_back(agent.own(parameter));  // RRef(parameter)
    }
    return references;
  });
  // dist_autograd.get_gradients(context_id); the caller's context comes with the call.
  agent.define(count_gradients, [] { return libtorch::context_gradients().size(); });
}

torch::Tensor images_of(const Dataset& data, std::span<const std::int64_t> samples) {
  return (libtorch::to_torch(data.images(samples)).view({-1, 1, 28, 28}) - 0.286) / 0.353;
}

/// One epoch over all trainers.
void train(rpc::Agent& agent, const Dataset& data, const cohort::DistributedSampler& sampler) {
  const ServerRef server = agent.remote(server_rank, get_server);                 // rpc.remote
  const Parameters parameters = agent.call(server_rank, get_parameters, server);  // rpc.rpc_sync
  libtorch::DistributedOptimizer optimizer(agent, parameters,
                                           cohort::optim::SgdOptions{.lr = 0.03});
  for (std::int64_t batch = 0; batch < sampler.batch_count(); ++batch) {
    const auto samples = sampler.batch(batch);
    if (samples.empty()) continue;
    const libtorch::AutogradContext context(agent);  // with dist_autograd.context()
    const torch::Tensor output = agent.call(server_rank, forward, server, images_of(data, samples));
    const torch::Tensor loss = torch::nll_loss(output, libtorch::to_torch(data.labels(samples)));
    context.backward(loss);  // dist_autograd.backward(context_id, [loss])
    if (agent.call(server_rank, count_gradients) != parameters.size()) {
      throw std::logic_error("a parameter has no gradient");
    }
    optimizer.step(context);
  }
}

double percent_correct(Net& net, const Dataset& data) {
  const torch::NoGradGuard no_grad;
  net.eval();
  std::vector<std::int64_t> samples(data.size());
  std::iota(samples.begin(), samples.end(), 0);
  const torch::Tensor guesses = net.forward(images_of(data, samples)).argmax(1);
  const torch::Tensor right = guesses == libtorch::to_torch(data.labels(samples));
  return 100.0 * right.sum().item<double>() / static_cast<double>(data.size());
}

}  // namespace

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [&](const cohort::Group& world) {
    if (world.size() < 2 || argc > 2) {
      throw std::invalid_argument("usage, on 2 or more ranks: libtorch_parameter_server [DATA]");
    }
    const bool is_server = world.rank() == server_rank;
    const Dataset data(argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist",
                       is_server ? "t10k" : "train");
    const cohort::Group peers = world.split(is_server ? 0 : 1, world.rank());
    torch::manual_seed(0);
    const Server net = is_server ? std::make_shared<Net>() : nullptr;

    rpc::Agent agent(world);  // rpc.init_rpc
    cohort::enable_model_parallel(agent);
    if (is_server) define_server(agent, net);
    agent.start();
    if (!is_server) {
      const cohort::DistributedSampler sampler(peers, data.size(),
                                               {.batch_size = batch_size * peers.size()});
      train(agent, data, sampler);
    }
    agent.shutdown();  // rpc.shutdown, in which the server serves until the trainers have finished

    if (is_server) {
      std::cout << "trainers: " << world.size() - 1 << ", test accuracy: " << std::fixed
                << std::setprecision(1) << percent_correct(*net, data) << "%\n";
    }
  });
}
