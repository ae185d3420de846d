// A LibTorch model's data-parallel step, beside the same step with one MPI_Allreduce a tensor.

#include <ATen/Parallel.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <memory>
#include <optional>

#include <cohort/libtorch/data_parallel.hpp>
#include <cohort/optim/sgd.hpp>

#include "harness.hpp"
#include "networks.hpp"

namespace cohort::bench {
namespace {

enum class Way : std::uint8_t { alone, by_hand, replicated, sharded };

class TorchTrainer {
 public:
  TorchTrainer(const Network& network, Way way)
      : way_(way),
        model_(mlp(network.widths)),
        parameters_(model_->parameters()),
        optimizer_(parameters_, torch::optim::SGDOptions(sgd.lr).momentum(sgd.momentum)),
        inputs_(torch::randn({network.batch, network.widths.front()})),
        labels_(torch::randint(network.widths.back(), {network.batch}, torch::kLong)) {
    if (way == Way::replicated || way == Way::sharded) ddp_.emplace(world(), model_);
    if (way == Way::sharded) sharded_.emplace(*ddp_, sgd);
  }

  void step() {
    sharded_ ? sharded_->zero_grad() : optimizer_.zero_grad();
    torch::Tensor loss =
        torch::cross_entropy_loss(ddp_ ? (*ddp_)(inputs_) : model_->forward(inputs_), labels_);
    // Scaling the loss spares the peer a pass over the gradients.
    if (way_ == Way::by_hand) loss = loss / world().size();
    loss.backward();
    if (way_ == Way::by_hand) {
      for (const torch::Tensor& parameter : parameters_) {
        MPI_Allreduce(MPI_IN_PLACE, parameter.grad().data_ptr(),
                      static_cast<int>(parameter.numel()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      }
    }
    if (sharded_) {
      sharded_->step();
    } else {
      optimizer_.step();
    }
  }

 private:
  static constexpr optim::SgdOptions sgd{.lr = 1e-4, .momentum = 0.9};

  static torch::nn::Sequential mlp(const std::vector<int>& widths) {
    torch::nn::Sequential model;
    for (std::size_t i = 1; i < widths.size(); ++i) {
      if (i > 1) model->push_back(torch::nn::ReLU());
      model->push_back(torch::nn::Linear(widths[i - 1], widths[i]));
    }
    return model;
  }

  Way way_;
  torch::nn::Sequential model_;
  std::vector<torch::Tensor> parameters_;
  torch::optim::SGD optimizer_;
  torch::Tensor inputs_;
  torch::Tensor labels_;
  std::optional<libtorch::DistributedDataParallel> ddp_;
  std::optional<libtorch::ShardedOptimizer> sharded_;
};

[[maybe_unused]] const bool registered = [] {
  for (const StepRow& row : step_rows()) {
    const auto contender = [network = row.network](const char* name, Way way) -> Contender {
      return {name, [trainer = std::make_shared<TorchTrainer>(network, way)] { trainer->step(); }};
    };
    const auto workload = [contender]() -> std::vector<Contender> {
      at::set_num_threads(1);
      return {contender("cohort", Way::replicated), contender("sharded", Way::sharded),
              contender("mpi", Way::by_hand), contender("alone", Way::alone)};
    };
    add_comparison("libtorch_step/" + row.name, workload, row.samples);
  }
  return true;
}();

}  // namespace
}  // namespace cohort::bench
