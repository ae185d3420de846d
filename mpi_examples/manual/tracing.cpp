// The code of docs/tracing.md.

#include <cohort/cohort.hpp>

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    cohort::nn::Sequential model(cohort::nn::Linear(512, 1024), cohort::nn::ReLU(),
                                 cohort::nn::Linear(1024, 512));
    cohort::DistributedDataParallel ddp(world, model, {.bucket_bytes = 1 << 20});
    cohort::optim::Sgd optimizer(model.parameters(), {.lr = 0.01});
    const cohort::Tensor x = cohort::Tensor::randn({32, 512});

    for (int step = 0; step < 5; ++step) {
      const cohort::TraceRange range("step " + std::to_string(step));
      optimizer.zero_grad();
      cohort::mse_loss(ddp(x), x).backward();
      optimizer.step();
    }
  });
}
