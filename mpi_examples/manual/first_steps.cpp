// Learns the line y = 3x + 1 on any number of ranks.

#include <cstdio>

#include <cohort/cohort.hpp>

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    cohort::nn::Linear model(1, 1);
    cohort::DistributedDataParallel ddp(world, model);
    cohort::optim::Sgd optimizer(model.parameters(), {.lr = 0.1});

    cohort::manual_seed(world.rank());  // Each rank draws its own samples.
    int samples = 0;
    for (int step = 0; step < 100; ++step, samples += 16) {
      const cohort::Tensor x = cohort::Tensor::randn({16, 1});
      optimizer.zero_grad();
      cohort::mse_loss(ddp(x), 3 * x + 1).backward();  // Averages the ranks' gradients.
      optimizer.step();
    }

    cohort::all_reduce(world, samples);
    if (world.rank() != 0) return;
    std::printf("y = %.2fx + %.2f, from %d samples\n", model.weight().item(), model.bias().item(),
                samples);
  });
}
