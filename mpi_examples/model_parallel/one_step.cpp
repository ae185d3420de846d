// The smallest training step across ranks: rank 0 trains two parameters that the last rank owns.

#include <iostream>

#include <cohort/autograd/ops.hpp>
#include <cohort/comm/run.hpp>
#include <cohort/model_parallel/model_parallel.hpp>
#include <cohort/optim/sgd.hpp>

using cohort::Tensor;
namespace rpc = cohort::rpc;

constexpr rpc::Function<Tensor(double)> make_parameter{"make_parameter"};

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    rpc::Agent agent(world);
    cohort::enable_model_parallel(agent);
    agent.define(make_parameter, [](double x) { return Tensor::full({1}, x).set_requires_grad(); });
    agent.start();

    if (world.rank() == 0) {
      const rpc::RRef<Tensor> a = agent.remote(world.size() - 1, make_parameter, 1.0);
      const rpc::RRef<Tensor> b = agent.remote(world.size() - 1, make_parameter, 2.0);
      cohort::DistributedOptimizer optimizer(agent, {a, b}, cohort::optim::SgdOptions{.lr = 0.25});

      const cohort::AutogradContext context(agent);
      context.backward(sum(a.to_here() + b.to_here()));
      optimizer.step(context);
      std::cout << "a = " << a.to_here().item() << ", b = " << b.to_here().item() << '\n';
    }
    agent.shutdown();
  });
}
