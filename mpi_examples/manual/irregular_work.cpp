// Each rank has a different number of batches, of different sizes, and all learn y = 3x + 1.

#include <cstdio>
#include <vector>

#include <cohort/cohort.hpp>

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    cohort::manual_seed(world.rank());
    std::vector<cohort::Tensor> my_batches(20 + 10 * world.rank());
    for (cohort::Tensor& x : my_batches) x = cohort::Tensor::randn({4 + world.rank(), 1});

    cohort::nn::Linear model(1, 1);
    cohort::DistributedDataParallel ddp(world, model);
    cohort::ShardedOptimizer optimizer(ddp, cohort::optim::SgdOptions{.lr = 0.1});
    for (int epoch = 0; epoch < 5; ++epoch) {
      for (const cohort::Tensor& x : my_batches) {
        optimizer.zero_grad();
        ddp.set_sample_count(x.size(0));
        cohort::mse_loss(ddp(x), 3 * x + 1).backward();
        optimizer.clip_grad_norm(1.0);
        optimizer.step();
      }
      ddp.join(optimizer);
    }

    if (world.rank() != 0) return;
    std::printf("y = %.2fx + %.2f\n", model.weight().item(), model.bias().item());
  });
}
