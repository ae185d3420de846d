// Trains a multilayer perceptron on Fashion-MNIST. Every rank holds the whole model and takes a
// share of each batch, so the result is the same, up to rounding, on any number of ranks.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#include <fmt/core.h>
#include <cohort/cohort.hpp>

#include "dataset.hpp"
#include "options.hpp"
#include "progress.hpp"

namespace {

namespace nn = cohort::nn;
namespace optim = cohort::optim;

nn::Sequential make_model(std::int64_t inputs, const Options& options) {
  cohort::manual_seed(options.seed);
  nn::Sequential model;
  for (const std::int64_t width : options.hidden) {
    model.push_back(nn::Linear(inputs, width));
    model.push_back(nn::ReLU());
    inputs = width;
  }
  model.push_back(nn::Linear(inputs, Dataset::class_count));
  return model;
}

optim::Schedule make_schedule(std::int64_t steps, const Options& options) {
  if (options.schedule == "cosine") return optim::cosine_lr({.steps = steps});
  return [](std::int64_t /*step*/) { return 1.0; };
}

/// Returns the samples a second, over all ranks.
template <class Optimizer>
double train(const cohort::Group& world, const cohort::DistributedDataParallel& ddp,
             Optimizer optimizer, const Dataset& data, const Options& options) {
  cohort::DistributedSampler sampler(world, data.size(),
                                     {.batch_size = options.batch_size,
                                      .shuffle = !options.no_shuffle,
                                      .seed = static_cast<std::uint64_t>(options.seed)});
  const std::int64_t batches = sampler.batch_count();
  const std::int64_t steps = std::min(options.epochs * batches, options.steps.value_or(INT64_MAX));
  const std::int64_t epochs = (steps + batches - 1) / batches;
  if (steps == 0) return 0;

  optim::LrScheduler scheduler(optimizer, make_schedule(steps, options));
  Progress progress(
      world.rank() == 0 ? Progress::style_for(options.progress) : Progress::Style::silent, epochs,
      steps);

  double total_samples = 0;
  for (std::int64_t epoch = 0; epoch < epochs; ++epoch) {
    sampler.set_epoch(epoch);
    // Stays on the device: reading each loss would make the host wait for a GPU at every step.
    cohort::Tensor losses = cohort::Tensor::zeros({}, cohort::DType::float64, options.device);
    double sample_count = 0;
    for (std::int64_t batch = 0; batch < batches && scheduler.step_count() < steps; ++batch) {
      const auto samples = sampler.batch(batch);
      optimizer.zero_grad();
      // Shares differ in size, and may be empty; the count gives each its true weight.
      ddp.set_sample_count(std::ssize(samples));
      const cohort::Tensor loss = cohort::cross_entropy(
          ddp(data.images(samples).to(options.device)), data.labels(samples).to(options.device));
      loss.backward();
      optimizer.step();
      scheduler.step();

      if (!samples.empty())
        losses = losses + cast(loss.detach(), losses.dtype()) * std::ssize(samples);
      sample_count += std::ssize(samples);
      progress.finish_step([&] { return losses.item() / sample_count; });
    }
    double loss_sum = losses.item();
    cohort::all_reduce(world, loss_sum);
    cohort::all_reduce(world, sample_count);
    progress.finish_epoch(loss_sum / sample_count);
    total_samples += sample_count;
  }
  return total_samples / progress.seconds();
}

double train(const cohort::Group& world, const nn::Sequential& model, const Dataset& data,
             const Options& options) {
  const cohort::DistributedDataParallel ddp(world, model);
  const auto with = [&]<class Algorithm>(const Algorithm& algorithm) {
    using Local = typename Algorithm::Optimizer;
    return options.shard_optimizer
               ? train(world, ddp, cohort::ShardedOptimizer(ddp, algorithm), data, options)
               : train(world, ddp, Local(model.parameters(), algorithm), data, options);
  };
  if (options.optimizer == "adam") return with(optim::AdamOptions{.lr = options.lr});
  return with(optim::SgdOptions{.lr = options.lr, .momentum = options.momentum});
}

/// Counts the images that the model classifies correctly. Each rank takes a share.
std::int64_t count_correct(const cohort::Group& world, nn::Sequential& model, const Dataset& data,
                           cohort::Device device) {
  const cohort::NoGrad no_grad;
  cohort::DistributedSampler sampler(world, data.size(), {.batch_size = 2048, .shuffle = false});
  std::int64_t correct = 0;
  for (std::int64_t batch = 0; batch < sampler.batch_count(); ++batch) {
    const auto samples = sampler.batch(batch);
    const auto guesses =
        cohort::argmax(model(data.images(samples).to(device)), 1).to_vector<std::int64_t>();
    const auto labels = data.labels(samples).to_vector<std::int64_t>();
    for (std::size_t i = 0; i < labels.size(); ++i) correct += guesses[i] == labels[i] ? 1 : 0;
  }
  cohort::all_reduce(world, correct);
  return correct;
}

void load_weights(nn::Sequential& model, const std::string& path) {
  const cohort::NamedTensors weights = cohort::load_safetensors(path);
  try {
    model.load_state_dict(weights);
  } catch (const cohort::Error& error) {
    throw std::runtime_error(
        fmt::format("--init '{}' does not fit the model; check --hidden: {}", path, error.what()));
  }
}

/// Finds out before training whether the result can be kept, without touching an existing file.
void require_writable(const std::string& path) {
  const std::filesystem::file_status status = std::filesystem::status(path);
  if (path.empty() || (exists(status) && !is_regular_file(status))) {
    throw std::runtime_error(fmt::format("--save '{}' must name a regular file", path));
  }
  std::string probe = path + ".XXXXXX";
  const int descriptor = mkstemp(probe.data());
  if (descriptor < 0) {
    throw std::runtime_error(
        fmt::format("--save '{}' cannot be written: {}", path, std::strerror(errno)));
  }
  close(descriptor);
  unlink(probe.c_str());
}

void run_example(const cohort::Group& world, const Options& options) {
  const bool is_root = world.rank() == 0;
  if (options.help) {
    if (is_root) fmt::print("{}", *options.help);
    return;
  }
  if (is_root && options.save) require_writable(*options.save);

  const Dataset training(options.data, "train");
  const Dataset test(options.data, "t10k");
  if (test.pixel_count() != training.pixel_count()) {
    throw std::runtime_error(
        fmt::format("'{}' has training images of {} pixels and test images of {}", options.data,
                    training.pixel_count(), test.pixel_count()));
  }
  nn::Sequential model = make_model(training.pixel_count(), options);
  if (options.init) load_weights(model, *options.init);
  model.to(options.device);

  if (is_root) {
    fmt::print("Training on {} images with {} rank{}{}: {}, learning rate {} ({}), batch {}\n",
               training.size(), world.size(), world.size() == 1 ? "" : "s",
               options.device == cohort::Device::cpu ? "" : " on " + cohort::cuda::device_name(),
               options.optimizer, options.lr, options.schedule, options.batch_size);
    std::fflush(stdout);
  }
  const double speed = train(world, model, training, options);
  const std::int64_t correct = count_correct(world, model, test, options.device);
  if (!is_root) return;

  if (options.save) {
    cohort::save_safetensors(model.state_dict(), *options.save);
    fmt::print("saved the weights to {}\n", *options.save);
  }
  fmt::print("test accuracy: {:.2f}% ({} of {})\n", 100.0 * correct / test.size(), correct,
             test.size());
  if (speed > 0) fmt::print("training speed: {:.0f} samples/s\n", speed);
}

}  // namespace

int main(int argc, char** argv) {
  // Adam's averages decay toward denormal numbers, on which CPUs are many times slower.
  return cohort::run(
      argc, argv,
      [&](const cohort::Group& world) { run_example(world, parse_options(argc, argv)); },
      {.flush_denormals = true});
}
