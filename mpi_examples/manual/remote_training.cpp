// The code of docs/distributed-autograd.md. Run on 2 ranks.

#include <cstdio>

#include <cohort/comm/run.hpp>
#include <cohort/model_parallel/model_parallel.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/optim.hpp>

using namespace cohort;

namespace {

constexpr rpc::Function<Tensor()> make_weight{"make_weight"};
constexpr rpc::Function<Tensor(rpc::RRef<Tensor>, Tensor)> project{"project"};
constexpr rpc::Function<RemoteModule<>(int, int)> make_layer{"make_layer"};

void differentiate(rpc::Agent& agent, const rpc::RRef<Tensor>& weight, const Tensor& x) {
  AutogradContext context(agent);
  Tensor loss = sum(agent.call(1, project, weight, x));
  context.backward(loss);                       // Returns when every rank has finished.
  Tensor of_x = context.gradient(x);            // A leaf on this rank.
  Tensor of_weight = context.gradient(weight);  // A copy from the owner of a reference.

  std::printf("gradients: %g and %g\n", of_x.item(), of_weight.item());
}

void train(rpc::Agent& agent, const Tensor& inputs, const Tensor& labels, int steps) {
  RemoteModule<> model = agent.call(1, make_layer, 1, 2);
  std::vector<rpc::RRef<Tensor>> weights = model.parameters();
  Tensor scores = model(inputs);

  DistributedOptimizer optimizer(agent, weights, optim::AdamWOptions{.lr = 0.1});
  optim::LrScheduler scheduler(optimizer, optim::cosine_lr({.steps = steps}));

  for (int step = 0; step < steps; ++step) {
    AutogradContext context(agent);
    context.backward(cross_entropy(model(inputs), labels));
    optimizer.clip_grad_norm(context, 1.0);
    optimizer.step(context);
    scheduler.step();
  }

  std::printf("loss: from %.2f to %.2f\n", cross_entropy(scores, labels).item(),
              cross_entropy(model(inputs), labels).item());
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [](const Group& world) {
    rpc::Agent agent(world);
    enable_model_parallel(agent);  // On every rank, before start.
    agent.define(project, [](rpc::RRef<Tensor> w, Tensor x) { return matmul(x, w.local_value()); });

    agent.define(make_layer,
                 [&](int in, int out) { return RemoteModule(agent, nn::Linear(in, out)); });
    agent.define(make_weight, [] { return Tensor::full({1, 1}, 2).set_requires_grad(); });
    agent.start();

    if (world.rank() == 0) {
      differentiate(agent, agent.remote(1, make_weight),
                    Tensor::full({1, 1}, 3).set_requires_grad());
      train(agent, Tensor::from(std::vector{-1.0F, 1.0F}, {2, 1}),
            Tensor::from(std::vector<std::int64_t>{0, 1}), 1000);
    }
    agent.shutdown();
  });
}
