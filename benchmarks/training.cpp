// A data-parallel training step, beside the same step alone and its matrix products alone.

#include <memory>

#include <cohort/cohort.hpp>

#include "harness.hpp"
#include "networks.hpp"
#include "tensor/cblas.hpp"

namespace cohort::bench {
namespace {

enum class Mode : std::uint8_t { alone, replicated, sharded, no_overlap };

class Trainer {
 public:
  Trainer(const Network& network, Mode mode)
      : model_(mlp(network.widths)),
        optimizer_(model_.parameters(), sgd),
        inputs_(Tensor::randn({network.batch, network.widths.front()})),
        labels_(argmax(Tensor::randn({network.batch, network.widths.back()}), 1)) {
    if (mode == Mode::alone) return;
    ddp_.emplace(world(), model_,
                 DataParallelOptions{.bucket_bytes = network.bucket_bytes,
                                     .overlap = mode != Mode::no_overlap});
    if (mode == Mode::sharded) sharded_.emplace(*ddp_, sgd);
  }

  void step() {
    optimizer_.zero_grad();
    cross_entropy(ddp_ ? (*ddp_)(inputs_) : model_(inputs_), labels_).backward();
    sharded_ ? sharded_->step() : optimizer_.step();
  }

 private:
  static constexpr optim::SgdOptions sgd{.lr = 1e-4, .momentum = 0.9};

  nn::Sequential model_;
  optim::Sgd optimizer_;
  Tensor inputs_;
  Tensor labels_;
  std::optional<DistributedDataParallel> ddp_;
  std::optional<ShardedOptimizer> sharded_;
};

/// The step's matrix products: one a layer forward, and two backward for all but the first.
class Products {
 public:
  explicit Products(const Network& network) : network_(network) {
    for (std::size_t i = 0; i < network.widths.size(); ++i) {
      const int width = network.widths[i];
      const int before = network.widths[i == 0 ? 0 : i - 1];
      layers_.push_back({Tensor::zeros({width, before}), Tensor::zeros({width, before}),
                         Tensor::zeros({network.batch, width}),
                         Tensor::zeros({network.batch, width})});
    }
  }

  void step() const {
    const int batch = network_.batch;
    const std::vector<int>& widths = network_.widths;
    for (std::size_t i = 1; i < layers_.size(); ++i) {
      multiply(CblasNoTrans, CblasTrans, batch, widths[i], widths[i - 1], layers_[i - 1].output,
               layers_[i].weight, layers_[i].output);
    }
    for (std::size_t i = layers_.size() - 1; i > 0; --i) {
      const Layer& layer = layers_[i];
      multiply(CblasTrans, CblasNoTrans, widths[i], widths[i - 1], batch, layer.output_gradient,
               layers_[i - 1].output, layer.weight_gradient);
      if (i == 1) break;
      multiply(CblasNoTrans, CblasNoTrans, batch, widths[i - 1], widths[i], layer.output_gradient,
               layer.weight, layers_[i - 1].output_gradient);
    }
  }

 private:
  struct Layer {
    Tensor weight;
    Tensor weight_gradient;
    Tensor output;
    Tensor output_gradient;
  };

  static void multiply(CBLAS_TRANSPOSE turn_a, CBLAS_TRANSPOSE turn_b, int m, int n, int k,
                       const Tensor& a, const Tensor& b, const Tensor& c) {
    cblas_sgemm(CblasRowMajor, turn_a, turn_b, m, n, k, 1,
                static_cast<const float*>(a.view().data()), turn_a == CblasTrans ? m : k,
                static_cast<const float*>(b.view().data()), turn_b == CblasTrans ? k : n, 0,
                static_cast<float*>(c.mutable_view().data()), n);
  }

  Network network_;
  std::vector<Layer> layers_;
};

Contender training(const char* name, const Network& network, Mode mode) {
  return {name, [trainer = std::make_shared<Trainer>(network, mode)] { trainer->step(); }};
}

void add(const std::string& name, const Network& network, int samples) {
  const auto workload = [=]() -> std::vector<Contender> {
    return {training("cohort", network, Mode::sharded),
            training("unsharded", network, Mode::replicated),
            training("alone", network, Mode::alone),
            {"floor", [products = Products(network)] { products.step(); }}};
  };
  add_comparison("step/" + name, workload, samples);
}

/// Many equal buckets, and enough arithmetic to hide a slow link behind.
std::vector<Contender> overlap() {
  const Network network{std::vector(17, 512), 256, std::size_t{1} << 20};
  return {training("cohort", network, Mode::replicated),
          training("no_overlap", network, Mode::no_overlap),
          training("alone", network, Mode::alone)};
}

[[maybe_unused]] const bool registered = [] {
  for (const StepRow& row : step_rows()) add(row.name, row.network, row.samples);
  add_comparison("overlap", overlap, 10);
  return true;
}();

}  // namespace
}  // namespace cohort::bench
