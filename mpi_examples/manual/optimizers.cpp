// The code of docs/optimizers.md. It needs no MPI, and writes optimizer.safetensors.

#include <cstdio>

#include <cohort/io/safetensors.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/optim.hpp>

using namespace cohort;

namespace {

void save(const optim::Optimizer& optimizer, const optim::LrScheduler& scheduler) {
  save_safetensors(optimizer.state_dict(), "optimizer.safetensors",
                   {{"steps", std::to_string(scheduler.step_count())}});
}

void resume(optim::Optimizer& optimizer, optim::LrScheduler& scheduler) {
  optimizer.load_state_dict(load_safetensors("optimizer.safetensors"));
  const auto metadata = load_safetensors_metadata("optimizer.safetensors");
  scheduler.set_step_count(std::stoll(metadata.at("steps")));
}

void train(const nn::Linear& model, const Tensor& inputs, const Tensor& labels, int steps) {
  optim::AdamW optimizer(model.parameters(), {.lr = 0.1, .weight_decay = 0.1});
  optim::LrScheduler scheduler(optimizer, optim::cosine_lr({.steps = steps}));

  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    cross_entropy(model(inputs), labels).backward();
    optim::clip_grad_norm(model.parameters(), 1.0);
    optimizer.step();
    scheduler.step();
  }

  save(optimizer, scheduler);
  scheduler.set_step_count(0);
  resume(optimizer, scheduler);
  std::printf("loss: %.1f after %d steps\n", cross_entropy(model(inputs), labels).item(),
              static_cast<int>(scheduler.step_count()));
}

void use_groups(const std::vector<Tensor>& weights, const std::vector<Tensor>& biases, int total) {
  optim::AdamW optimizer(weights, {.lr = 1e-3});
  const std::size_t group = optimizer.add_group(biases, {.lr = 1e-3, .weight_decay = 0});
  optimizer.set_lr(group, 5e-4);  // set_lr(5e-4) sets all groups.

  const auto warm_up = optim::linear_lr({.steps = 500, .start_factor = 0.01});
  const auto decay = optim::cosine_lr({.steps = total - 500});
  optim::LrScheduler scheduler(optimizer, optim::sequential_lr(warm_up, 500, decay));

  scheduler.set_step_count(1000);
  std::printf("rates half-way down: %g and %g\n", optimizer.lr(0), optimizer.lr(group));
}

/// The gradient of the squared distance from 1.
void solve_adjoint(const std::vector<double>& x, std::vector<double>& gradient) {
  for (std::size_t i = 0; i < x.size(); ++i) gradient[i] = 2 * (x[i] - 1);
}

void use_own_arrays(std::size_t n, int steps) {
  std::vector<double> x(n), gradient(n), mean(n), square(n);
  for (int step = 1; step <= steps; ++step) {
    solve_adjoint(x, gradient);
    optim::adam_update(as_view(x), as_view(gradient), {as_view(mean), as_view(square)}, step,
                       {.lr = 0.01});
  }

  std::printf("minimum: %.2f\n", x[0]);
}

}  // namespace

int main() {
  const nn::Linear model(1, 2);
  train(model, Tensor::from(std::vector{-1.0F, 1.0F}, {2, 1}),
        Tensor::from(std::vector<std::int64_t>{0, 1}), 200);
  use_groups({model.weight()}, {model.bias()}, 1500);
  use_own_arrays(4, 1000);
}
