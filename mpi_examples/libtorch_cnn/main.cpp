// Trains a convolutional LibTorch network with batch norm on Fashion-MNIST.
//
//     mpirun -np 2 libtorch_cnn [EPOCHS [DATA_FOLDER [CHECKPOINT_FOLDER]]]
//
// With a checkpoint folder, it saves after each epoch, and a later run goes on from there.

#include <torch/torch.h>

#include <charconv>
#include <cmath>
#include <cstdio>
#include <optional>
#include <stdexcept>
#include <string>

#include <fmt/core.h>
#include <cohort/comm/comm.hpp>
#include <cohort/data_parallel/distributed_sampler.hpp>
#include <cohort/libtorch/libtorch.hpp>

#include "dataset.hpp"

namespace {

namespace libtorch = cohort::libtorch;
namespace nn = torch::nn;

struct Arguments {
  explicit Arguments(const std::vector<std::string>& words) {
    if (words.size() > 1) data = words[1];
    if (words.size() > 2) checkpoints = words[2];
    if (words.empty()) return;
    const char* const end = words[0].data() + words[0].size();
    const auto [stop, error] = std::from_chars(words[0].data(), end, epochs);
    if (error != std::errc() || stop != end || epochs < 1 || words.size() > 3) {
      throw std::runtime_error(
          "usage: libtorch_cnn [EPOCHS [DATA_FOLDER [CHECKPOINT_FOLDER]]], with EPOCHS above 0");
    }
  }

  std::int64_t epochs = 3;
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::optional<std::string> checkpoints;
};

std::int64_t side_of(const Dataset& data) {
  const auto side = std::llround(std::sqrt(data.pixel_count()));
  if (side < 4 || side * side != data.pixel_count()) {
    throw std::runtime_error(fmt::format(
        "the images have {} pixels, but must be squares of 4 by 4 or more", data.pixel_count()));
  }
  return side;
}

torch::Tensor images(const Dataset& data, std::span<const std::int64_t> samples) {
  const std::int64_t side = side_of(data);
  return libtorch::to_torch(data.images(samples)).view({std::ssize(samples), 1, side, side});
}

torch::Tensor labels(const Dataset& data, std::span<const std::int64_t> samples) {
  return libtorch::to_torch(data.labels(samples));
}

nn::Sequential make_model(std::int64_t side) {
  const auto convolution = [](std::int64_t from, std::int64_t to) {
    return nn::Conv2d(nn::Conv2dOptions(from, to, 3).padding(1).bias(false));
  };
  return nn::Sequential(convolution(1, 16), nn::BatchNorm2d(16), nn::ReLU(), nn::MaxPool2d(2),
                        convolution(16, 32), nn::BatchNorm2d(32), nn::ReLU(), nn::MaxPool2d(2),
                        nn::Flatten(), nn::Dropout(0.1),
                        nn::Linear(32 * (side / 4) * (side / 4), Dataset::class_count));
}

/// The share of the images that the model classifies correctly. Each rank takes some.
double accuracy(const cohort::Group& world, nn::Sequential& model, const Dataset& data) {
  const torch::NoGradGuard no_grad;
  model->eval();
  cohort::DistributedSampler sampler(world, data.size(), {.batch_size = 256, .shuffle = false});
  const torch::Tensor correct = torch::zeros({}, torch::kLong);
  for (; sampler.epoch() == 0; sampler.advance()) {
    const torch::Tensor guesses = model->forward(images(data, sampler.batch())).argmax(1);
    correct.add_(guesses.eq(labels(data, sampler.batch())).sum());
  }
  model->train();
  cohort::all_reduce(world, correct);
  return correct.item<double>() / static_cast<double>(data.size());
}

void train(const cohort::Group& world, const Arguments& arguments) {
  const Dataset training(arguments.data, "train");
  const Dataset test(arguments.data, "t10k");
  torch::manual_seed(world.rank());  // The weights will be rank 0's, and the dropout each rank's.
  nn::Sequential model = make_model(side_of(training));

  libtorch::DistributedDataParallel ddp(world, model);
  torch::optim::Adam optimizer(model->parameters(), 3e-3);
  torch::optim::StepLR schedule(optimizer, /*step_size=*/1, /*gamma=*/0.5);
  cohort::DistributedSampler sampler(world, training.size(), {.batch_size = 64});

  std::optional<cohort::Checkpointer> checkpoints;
  if (arguments.checkpoints) {
    checkpoints.emplace(world, *arguments.checkpoints, cohort::CheckpointerOptions{.keep_last = 2});
    checkpoints->add("model", ddp);
    checkpoints->add("optimizer", optimizer);
    checkpoints->add("schedule", schedule);
    checkpoints->add("sampler", sampler);
    libtorch::add_random_state(*checkpoints, "random");
    checkpoints->load_latest();
  }

  for (std::int64_t epoch = sampler.epoch(); epoch < arguments.epochs; ++epoch) {
    for (; sampler.epoch() == epoch; sampler.advance()) {
      const auto samples = sampler.batch();
      optimizer.zero_grad();
      ddp.set_sample_count(std::ssize(samples));
      const torch::Tensor scores = ddp(images(training, samples));
      nn::functional::cross_entropy(scores, labels(training, samples)).backward();
      optimizer.step();
    }
    schedule.step();
    if (checkpoints) checkpoints->save(fmt::format("epoch-{}", epoch + 1));

    const double share = accuracy(world, model, test);
    if (world.rank() == 0) fmt::print("epoch {}: test accuracy {:.2f}%\n", epoch + 1, 100 * share);
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [&](const cohort::Group& world) {
    train(world, Arguments({argv + 1, argv + argc}));
  };
  return cohort::run(argc, argv, body, {.flush_denormals = true});
}
