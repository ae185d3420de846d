// Fits y = 3x + 1. Each rank has one point, so the line is found only if the ranks cooperate.

#include <cstdio>

#include <cohort/cohort.hpp>

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    const auto x = static_cast<float>(world.rank());
    const cohort::Tensor input = cohort::Tensor::full({1, 1}, x);
    const cohort::Tensor target = cohort::Tensor::full({1, 1}, 3 * x + 1);

    const cohort::nn::Linear model(1, 1);
    cohort::DistributedDataParallel ddp(world, model);
    cohort::optim::Sgd optimizer(model.parameters(), {.lr = 0.3});
    for (int step = 0; step < 200; ++step) {
      optimizer.zero_grad();
      cohort::mse_loss(ddp(input), target).backward();
      optimizer.step();
    }

    if (world.rank() != 0) return;
    cohort::save_safetensors(model.state_dict(), "line.safetensors");
    for (const auto& [name, value] : cohort::load_safetensors("line.safetensors")) {
      std::printf("%s %.3f\n", name.c_str(), value.item());
    }
  });
}
