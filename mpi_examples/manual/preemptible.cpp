// Fits a line, and can be stopped and run again: see docs/slurm.md.

#include <cstdio>
#include <string>

#include <cohort/checkpoint/checkpointer.hpp>
#include <cohort/cohort.hpp>

int main(int argc, char** argv) {
  const cohort::StopRequest stop({.signals = {SIGUSR1, SIGTERM}});
  return cohort::run(argc, argv, [&](const cohort::Group& world) {
    const bool named = argc == 3 && argv[1] == std::string("--checkpoint");
    const std::string directory = named ? argv[2] : "checkpoints";
    cohort::nn::Linear model(1, 1);
    cohort::DistributedDataParallel ddp(world, model);
    cohort::optim::Sgd optimizer(model.parameters(), {.lr = 0.1});
    cohort::manual_seed(world.rank());
    int step = 0;

    cohort::Checkpointer checkpoints(world, directory, {.keep_last = 2});
    checkpoints.add("model", ddp);
    checkpoints.add("optimizer", optimizer);
    checkpoints.add_array("step", step);
    checkpoints.load_latest();

    while (step < 100) {
      const cohort::Tensor x = cohort::Tensor::randn({16, 1});
      optimizer.zero_grad();
      cohort::mse_loss(ddp(x), 3 * x + 1).backward();
      optimizer.step();

      const bool stopping = ++step < 100 && stop.agree(world);
      if (stopping || step % 25 == 0) checkpoints.save("step-" + std::to_string(step));
      if (stopping) return cohort::StopRequest::exit_code;
    }
    if (world.rank() == 0) {
      std::printf("y = %.2fx + %.2f\n", model.weight().item(), model.bias().item());
    }
    return 0;
  });
}
