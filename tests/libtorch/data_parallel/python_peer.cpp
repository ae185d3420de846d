// Cohort's side of like_python_test.py, which writes the inputs and compares the results.

#include <torch/csrc/jit/serialization/import.h>

#include <cstdlib>

#include <cohort/io/safetensors.hpp>

#include "libtorch/data_parallel/module_access.hpp"
#include "models.hpp"

namespace cohort::test {
namespace {

std::filesystem::path exchange(const std::string& name) {
  const char* const folder = std::getenv("EXCHANGE_FOLDER");
  return std::filesystem::path(folder != nullptr ? folder : ".") / name;
}

/// Each step accumulates two batches.
template <class Optimizer>
void train_like_python(const Ddp& ddp, Optimizer& optimizer, const std::string& result) {
  const auto mine = [](const char* file) {
    return libtorch::to_torch(load_safetensors(exchange(file)).front().tensor)[my_rank()];
  };
  const torch::Tensor images = mine("images.safetensors");
  const torch::Tensor labels = mine("labels.safetensors");
  const auto backward = [&](std::int64_t batch) {
    torch::cross_entropy_loss(ddp(images[batch]), labels[batch]).backward();
  };
  for (std::int64_t batch = 0; batch < images.size(0); batch += 2) {
    optimizer.zero_grad();
    {
      const auto local = ddp.no_sync();
      backward(batch);
    }
    backward(batch + 1);
    optimizer.step();
  }
  const auto [parameters, buffers] = detail::libtorch::ModuleAccess::contents(ddp.module());
  const auto names = detail::libtorch::ModuleAccess::names(ddp.module());
  NamedTensors state;
  for (std::size_t i = 0; i < parameters.size(); ++i)
    state.push_back({names.parameters[i], libtorch::to_cohort(parameters[i])});
  for (std::size_t i = 0; i < buffers.size(); ++i)
    state.push_back({names.buffers[i], libtorch::to_cohort(buffers[i])});
  save_safetensors(state, exchange(result + std::to_string(my_rank()) + ".safetensors"));
}

// These two run only when that script asks for them.

TEST(DISABLED_LikePython, ModuleWithSgd) {
  namespace nn = torch::nn;
  nn::Sequential model(nn::Conv2d(nn::Conv2dOptions(1, 4, 3).bias(false)), nn::BatchNorm2d(4),
                       nn::ReLU(), nn::Flatten(), nn::Linear(64, 3));
  if (my_rank() == 0) torch::load(model, exchange("model.pt").string());
  const Ddp ddp(world(), model, small_buckets);
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.05).momentum(0.9));
  train_like_python(ddp, optimizer, "sgd");
}

TEST(DISABLED_LikePython, TorchScriptWithShardedAdam) {
  const Ddp ddp(world(), torch::jit::load(exchange("model.pt").string()));
  libtorch::ShardedOptimizer optimizer(ddp, optim::AdamOptions{.lr = 0.01});
  train_like_python(ddp, optimizer, "adam");
}

}  // namespace
}  // namespace cohort::test
