#include <unistd.h>

#include <filesystem>

#include <cohort/io/safetensors.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/optim.hpp>
#include <cohort/serial/serial.hpp>
#include <cohort/tensor/serial.hpp>

#include "gpu/comparison.hpp"
#include "gpu/copy.hpp"
#include "gpu/gpu.hpp"
#include "optim/access.hpp"

namespace cohort::test {
namespace {

using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(const Tensors&)>;

template <class Options>
MakeOptimizer with(const Options& options) {
  return [options](const Tensors& parameters) {
    return std::make_unique<typename Options::Optimizer>(parameters, options);
  };
}

std::vector<MakeOptimizer> all_optimizers() {
  return {with(optim::SgdOptions{.lr = 0.1, .weight_decay = 0.1}),
          with(optim::SgdOptions{.lr = 0.1, .momentum = 0.9, .nesterov = true}),
          with(optim::AdagradOptions{.lr = 0.1, .lr_decay = 0.1}),
          with(optim::AdamOptions{.lr = 0.1, .weight_decay = 0.1, .maximize = true}),
          with(optim::AdamWOptions{.lr = 0.1, .amsgrad = true})};
}

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <class Layer>
Layer placed(Layer layer, DType dtype, Device device) {
  layer.to(dtype);
  layer.to(device);
  return layer;
}

using Training = InBothPrecisions;
RUN_IN_BOTH_PRECISIONS(Training);

TEST_P(Training, DenseLayers) {
  expect_same([](Device device) {
    const auto model = placed(nn::Sequential(nn::Linear(6, 9), nn::LayerNorm({9}), nn::GELU(),
                                             nn::Dropout(0.3), nn::Linear(9, 2), nn::Tanh()),
                              dtype(), device);
    const Tensor x = leaf({50, 6}, device);
    return with_gradients(model(x), joined({x}, model.parameters()));
  });
}

TEST_P(Training, BatchNorm) {
  for (const std::optional<double> momentum : {std::optional(0.3), std::optional<double>()}) {
    for (const Shape& shape : {Shape{20, 4}, Shape{5, 4, 7}}) {
      expect_same([&](Device device) {
        const auto layer = placed(nn::BatchNorm1d(4, {.momentum = momentum}), dtype(), device);
        layer(leaf(shape, device));
        const Tensor x = leaf(shape, device);
        const Tensors trained = with_gradients(layer(x), joined({x}, layer.parameters()));
        layer.eval();
        return joined(joined(trained, layer.buffers()), {layer(x)});
      });
    }
  }
}

TEST_P(Training, Embeddings) {
  for (const bool sparse : {false, true}) {
    expect_same([&](Device device) {
      const auto layer = placed(nn::Embedding(90, 5, {.sparse = sparse}), dtype(), device);
      // Two uses and two passes, so that sparse gradients are added to each other.
      sum(layer(random_indices({7}, 90, device))).backward();
      const Tensor y =
          layer(random_indices({3, 50}, 90, device)) * layer(random_indices({50}, 20, device));
      Tensors results = with_gradients(y, layer.parameters());
      EXPECT_EQ(gradient_of(layer.weight()).is_sparse(), sparse);
      return results;
    });
    for (const auto mode : {nn::BagMode::sum, nn::BagMode::mean, nn::BagMode::max}) {
      expect_same([&](Device device) {
        const auto layer =
            placed(nn::EmbeddingBag(30, 5, {.mode = mode, .sparse = sparse}), dtype(), device);
        const Tensor offsets = Tensor::from({0, 0, 3, 3, 80, 100}).to(device);
        return with_gradients(concatenate({layer(random_indices({100}, 30, device), offsets),
                                           layer(random_indices({4, 6}, 30, device)),
                                           layer(random_indices({2, 0}, 30, device))}),
                              layer.parameters());
      });
    }
  }
}

TEST_P(Training, OptimizersOnDenseStridedAndSparseGradients) {
  for (const MakeOptimizer& make : all_optimizers()) {
    expect_same([&](Device device) {
      const auto random = [&](const Shape& shape) { return Tensor::randn(shape, dtype(), device); };
      const Tensors parameters{random({5000}),    random({}),
                               random({0}),       transpose(random({3, 4})),
                               random({6, 2, 3}), transpose(random({3, 6})),
                               random({7})};
      const auto optimizer = make(parameters);
      for (std::int64_t step = 0; step < 3; ++step) {
        const Tensor rows = Tensor::from<std::int64_t>({step, 4, 5}).to(device);
        optimizer->step({{random({5000})},
                         {random({})},
                         {random({0})},
                         {random({4, 3})},
                         {random({3, 2, 3}), rows},
                         {random({3, 3}), rows},
                         step == 1 ? Gradient{} : Gradient{random({7})}});
      }
      detail::optim::OptimizerAccess::step_in_parts(
          *optimizer, 0, 3000,
          [slopes = random({5000})](std::int64_t first, std::int64_t count) {
            return slice(slopes, 0, first, first + count).view();
          },
          [](const ConstView&) {});
      return parameters;
    });
  }
}

TEST_P(Training, Clipping) {
  for (const double p : {2.0, 1.0, 3.5, HUGE_VAL}) {
    for (const double max_norm : {0.5, 1e9}) {
      expect_same([&](Device device) {
        Tensors values{Tensor::randn({20'000}, dtype(), device),
                       Tensor::randn({0}, dtype(), device),
                       transpose(Tensor::randn({3, 5}, dtype(), device))};
        for (int i = 0; i < 170; ++i) values.push_back(Tensor::randn({2}, DType::float32, device));
        std::vector<Gradient> gradients{{}};
        for (const Tensor& each : values) gradients.push_back({each});
        return joined(values,
                      {optim::clip_grad_norm(gradients, max_norm, {.norm_type = p}).tensor()});
      });
    }
  }
}

TEST_P(Training, AWholeLoopOnAnotherStreamMatchesTheCpuAndNeverWaits) {
  expect_same([](Device device) {
    const detail::gpu::OwnedStream stream;
    const cuda::StreamGuard guard(stream.get());
    const auto table = placed(nn::EmbeddingBag(40, 8, {.sparse = true}), dtype(), device);
    const auto head = placed(nn::Sequential(nn::BatchNorm1d(8), nn::Linear(8, 16), nn::ReLU(),
                                            nn::Dropout(0.2), nn::Linear(16, 3)),
                             dtype(), device);
    const Tensors parameters = joined(table.parameters(), head.parameters());
    optim::Sgd optimizer(parameters, {.lr = 0.1, .momentum = 0.9});
    for (int step = 0; step < 5; ++step) {
      const Tensor indices = random_indices({12, 4}, 40, Device::cpu).to(device);
      const Tensor labels = random_indices({12}, 3, Device::cpu).to(device);
      optimizer.zero_grad();
      cross_entropy(head(table(indices)), labels).backward();
      optim::clip_grad_norm(parameters, 0.5);
      optimizer.step();
    }
    return joined(parameters, head.buffers());
  });
}

TEST(Optimizer, SharesLaunchesBetweenParameters) {
  Tensors parameters;
  for (int i = 0; i < 200; ++i) {
    parameters.push_back(Tensor::zeros({i + 1}, DType::float32, Device::cuda));
    set_gradient(parameters.back(), {Tensor::ones({i + 1}, DType::float32, Device::cuda)});
  }
  optim::Adam optimizer(parameters, {.lr = 0.5, .eps = 0});
  optimizer.step();
  const std::int64_t launches = kernel_launches();
  optimizer.step();
  EXPECT_LE(kernel_launches() - launches, 3);
  EXPECT_TRUE(is_near(concatenate(parameters), Tensor::full({200 * 201 / 2}, -1), 1e-4));
}

TEST(Optimizer, UpdatesViewsOnTheirOwnStream) {
  const detail::gpu::OwnedStream stream;
  const Block block = detail::gpu::allocate(8, stream.get());
  const View weights(block.data.get(), Layout(DType::float32, {2}), Device::cuda, stream.get());
  detail::gpu::fill(weights, 1);
  const Tensor gradient = Tensor::from({2.F, 4.F});
  optim::sgd_update(weights, gradient.to(Device::cuda).view(), {}, 1, {.lr = 0.5});
  EXPECT_EQ(values_of(Tensor::from(weights)), (Values{0, -1}));
  EXPECT_REFUSED(ArgumentError, optim::sgd_update(weights, gradient.view(), {}, 1, {}),
                 "sgd_update: the gradient is on cpu, but the parameter is on cuda");
}

TEST(Optimizer, AModelMayBeSplitBetweenDevices) {
  const Tensors parameters{Tensor::zeros({1}), Tensor::zeros({1}).to(Device::cuda)};
  set_gradient(parameters[0], {Tensor::from({3.F})});
  set_gradient(parameters[1], {Tensor::from({4.F}).to(Device::cuda)});
  EXPECT_EQ(optim::clip_grad_norm(parameters, 1), 5);
  optim::Sgd(parameters, {.lr = 1}).step();
  EXPECT_NEAR(parameters[0].item(), -0.6, 1e-6);
  EXPECT_NEAR(parameters[1].item(), -0.8, 1e-6);
}

TEST(Module, MovesWithItsGradientsAndItsOptimizersState) {
  const auto train = [](const std::vector<Device>& devices) {
    manual_seed(1);
    const nn::Embedding table(9, 2, {.sparse = true, .dtype = DType::float64});
    optim::Adam optimizer(table.parameters(), {.lr = 0.1});
    for (const Device device : devices) {
      optimizer.zero_grad();
      const Tensor indices = Tensor::from({4, 1, 4}).to(table.weight().device());
      sum(pow(table(indices), 2)).backward();
      table.to(device);
      optimizer.step();
    }
    EXPECT_EQ(values_of(gradient_of(table.weight()).rows), (Values{1, 4}));
    return table.weight();
  };
  EXPECT_TRUE(is_near(train({Device::cuda, Device::cuda, Device::cpu}),
                      train({Device::cpu, Device::cpu, Device::cpu})));
}

TEST(Module, BadIndicesAndOffsetsAreReportedLater) {
  const auto bags = placed(nn::EmbeddingBag(5, 2), DType::float32, Device::cuda);
  const auto run = [&](const std::vector<int>& indices, const std::vector<int>& offsets) {
    sum(bags(Tensor::from(indices).to(Device::cuda), Tensor::from(offsets).to(Device::cuda)))
        .backward();
    cuda::synchronize();
  };
  EXPECT_REFUSED(ArgumentError, run({1, 5}, {0}), "EmbeddingBag: index 5 at position 1");
  EXPECT_REFUSED(ArgumentError, run({1, 2}, {0, 3}), "EmbeddingBag: offset 3 at position 1");
  EXPECT_REFUSED(ArgumentError, run({1, 2}, {1}), "offset 1 at position 0 is out of order");
  EXPECT_REFUSED(ArgumentError, run({1, 2}, {0, 2, 1}), "offset 1 at position 2 is out of order");
  EXPECT_REFUSED(ArgumentError, run({1, 2}, {}), "the first 2 indices are in no bag");
  EXPECT_REFUSED(ArgumentError, bags(Tensor::zeros({1, 1}, DType::int64)), "int64[1, 1] is on cpu");
  EXPECT_NO_THROW(run({1, 4}, {0, 2}));
}

TEST(Module, StateGoesThroughFilesAndObjects) {
  const auto path =
      std::filesystem::temp_directory_path() / ("cohort-gpu-" + std::to_string(getpid()));
  const auto saved = placed(nn::Linear(3, 2), DType::float32, Device::cuda);
  const auto loaded = placed(nn::Linear(3, 2), DType::float32, Device::cuda);
  optim::Adam first(saved.parameters());
  optim::Adam second(loaded.parameters());
  sum(saved.weight()).backward();
  first.step();

  save_safetensors(saved.state_dict(), path);
  loaded.load_state_dict(load_safetensors(path));
  save_safetensors(first.state_dict(), path);
  second.load_state_dict(load_safetensors(path));
  std::filesystem::remove(path);
  EXPECT_EQ(loaded.weight().device(), Device::cuda);
  EXPECT_EQ(values_of(loaded.weight()), values_of(saved.weight()));
  EXPECT_EQ(second.state_dict().back().tensor.device(), Device::cuda);
  EXPECT_EQ(values_of(second.state_dict().back().tensor),
            values_of(first.state_dict().back().tensor));

  const Tensor sent = transpose(saved.weight());
  const auto received = serial::decode<Tensor>(serial::encode(sent));
  EXPECT_EQ(received.device(), Device::cpu);
  EXPECT_TRUE(is_near(received, sent, 0));
}

}  // namespace
}  // namespace cohort::test
