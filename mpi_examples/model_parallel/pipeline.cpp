// A network with one stage on each rank. Rank 0 sends all of a batch's micro-batches down the
// pipeline before it waits for any, so the stages work at once. It also trains a copy by itself,
// and compares the weights.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <vector>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/run.hpp>
#include <cohort/model_parallel/model_parallel.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/sgd.hpp>

namespace {

using cohort::Tensor;
namespace nn = cohort::nn;
namespace optim = cohort::optim;
namespace rpc = cohort::rpc;

constexpr std::int64_t width = 32;
constexpr std::int64_t batch_size = 64;
constexpr std::int64_t micro_batch_size = 16;
constexpr int step_count = 50;
constexpr optim::SgdOptions sgd{.lr = 0.5, .momentum = 0.9};

struct Stage : nn::Module {
  nn::Linear layer = register_module("layer", nn::Linear(width, width));

  Tensor operator()(const Tensor& input) const { return tanh(layer(input)); }

  /// Takes its input straight from the stage before, as soon as that has made it.
  Tensor operator()(const rpc::RRef<Tensor>& input) const { return (*this)(input.to_here()); }
};

using RemoteStage = cohort::RemoteModule<Tensor(rpc::RRef<Tensor>)>;
constexpr rpc::Function<RemoteStage()> make_stage{"make_stage"};

Tensor run_pipeline(rpc::Agent& agent, const std::vector<RemoteStage>& stages,
                    const Tensor& batch) {
  std::vector<rpc::RRef<Tensor>> in_flight;
  for (std::int64_t first = 0; first < batch_size; first += micro_batch_size) {
    rpc::RRef<Tensor> x = agent.own(slice(batch, 0, first, first + micro_batch_size));
    for (const RemoteStage& stage : stages) x = stage.forward_remote(x);
    in_flight.push_back(x);
  }
  std::vector<Tensor> outputs;
  outputs.reserve(in_flight.size());
  for (const rpc::RRef<Tensor>& output : in_flight) outputs.push_back(output.to_here());
  return cohort::concatenate(outputs);
}

void train(rpc::Agent& agent) {
  std::vector<RemoteStage> stages;
  std::vector<rpc::RRef<Tensor>> parameters;
  const nn::Sequential alone;
  for (int rank = 0; rank < agent.size(); ++rank) {
    const RemoteStage& stage = stages.emplace_back(agent.call(rank, make_stage));
    std::ranges::copy(stage.parameters(), std::back_inserter(parameters));
    const Stage copy;
    copy.load_state_dict(stage.state_dict());
    alone.push_back(copy);
  }
  cohort::DistributedOptimizer optimizer(agent, parameters, sgd);
  optim::Sgd alone_optimizer(alone.parameters(), sgd);

  for (int step = 0; step < step_count; ++step) {
    const Tensor inputs = Tensor::randn({batch_size, width});
    const Tensor targets = tanh(0.5 * inputs);
    {
      const cohort::AutogradContext context(agent);
      const Tensor loss = mse_loss(run_pipeline(agent, stages, inputs), targets);
      context.backward(loss);
      optimizer.step(context);
      if (step == 0 || step == step_count - 1) std::cout << "loss: " << loss.item() << '\n';
    }
    alone_optimizer.zero_grad();
    mse_loss(alone(inputs), targets).backward();
    alone_optimizer.step();
  }

  double squares = 0;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    squares += sum(pow(parameters[i].to_here() - alone.parameters()[i], 2)).item();
  }
  std::cout << "distance from one process's weights: " << std::sqrt(squares) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    cohort::manual_seed(world.rank());
    rpc::Agent agent(world);
    cohort::enable_model_parallel(agent);
    agent.define(make_stage, [&agent] { return RemoteStage(agent, Stage()); });
    agent.start();
    if (world.rank() == 0) train(agent);
    agent.shutdown();
  });
}
