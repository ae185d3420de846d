#include <cohort/nn/nn.hpp>

#include "autograd/leaf.hpp"
#include "support/tensor_checks.hpp"

namespace cohort::test {
namespace {

constexpr std::array bag_modes{nn::BagMode::sum, nn::BagMode::mean, nn::BagMode::max};

template <class Layer, class... Inputs>
::testing::AssertionResult has_right_gradients(const Layer& layer, const Inputs&... inputs) {
  layer.to(DType::float64);
  std::vector<Tensor> leaves = layer.parameters();
  for (const Tensor& parameter : leaves) parameter.copy_from(Tensor::randn(parameter.shape()));
  for (const Tensor& input : {inputs...}) {
    if (input.requires_grad()) leaves.push_back(input);
  }
  return matches_differences(leaves, [&] {
    manual_seed(1);  // Dropout must drop the same elements each time.
    return layer(inputs...);
  });
}

TEST(Layers, GradientsMatchFiniteDifferences) {
  for (const Tensor& x : {variable({5, 3}), variable({2, 3, 3})}) {
    EXPECT_TRUE(has_right_gradients(nn::Linear(3, 2), x));
    EXPECT_TRUE(has_right_gradients(nn::Dropout(0.3), x));
    EXPECT_TRUE(has_right_gradients(nn::LayerNorm(3), x));
    EXPECT_TRUE(has_right_gradients(nn::LayerNorm(x.shape(), {.elementwise_affine = false}), x));
    const nn::BatchNorm1d norm(3);
    EXPECT_TRUE(has_right_gradients(norm, x));
    norm.eval();
    EXPECT_TRUE(has_right_gradients(norm, x));
  }
  const Tensor indices = Tensor::from({4, 1, 4, 4, 0, 2});
  for (const bool sparse : {false, true}) {
    EXPECT_TRUE(has_right_gradients(nn::Embedding(5, 3, {.sparse = sparse}), indices));
    for (const nn::BagMode mode : bag_modes) {
      const nn::EmbeddingBag bag(5, 3, {.mode = mode, .sparse = sparse});
      EXPECT_TRUE(has_right_gradients(bag, indices, Tensor::from({0, 0, 4, 6})));
    }
  }
}

TEST(Layers, AnEmptyBatchGivesZeroGradientsAndLeavesBuffersAlone) {
  const Tensor none = Tensor::zeros({0, 2}, DType::int64);
  const auto check = [&](const auto& first) {
    const nn::BatchNorm1d norm(4);
    const nn::Sequential model(first, nn::Linear(4, 4), nn::ReLU(), norm, nn::Tanh(), nn::Dropout(),
                               nn::LayerNorm(4), nn::GELU(), nn::Sigmoid(), nn::Linear(4, 3));
    const Tensor y = model(none);
    ASSERT_EQ(y.shape(), (Shape{0, 3}));
    (cross_entropy(y, reshape(none, {0})) + mse_loss(softmax(y, 1), log_softmax(y, 0))).backward();
    for (const auto& [name, parameter] : model.named_parameters()) {
      EXPECT_TRUE(is_near(parameter.grad(), Tensor::zeros(parameter.shape()), 0)) << name;
    }
    EXPECT_EQ(values_of(norm.buffer("running_var")), Values(4, 1));
    EXPECT_EQ(norm.buffer("num_batches_tracked").item(), 0);
  };
  for (const bool sparse : {false, true}) {
    check(nn::Sequential(nn::Embedding(5, 4, {.sparse = sparse}),
                         [](const Tensor& x) { return mean(x, 1); }));
    for (const nn::BagMode mode : bag_modes)
      check(nn::EmbeddingBag(5, 4, {.mode = mode, .sparse = sparse}));
  }
}

TEST(Layers, ManySparseLookupsOfUnequalSizeAddUp) {
  for (const bool with_dense_use : {false, true}) {
    const nn::Embedding table(200, 1, {.sparse = true});
    std::vector<float> expected(200, with_dense_use ? 1 : 0);
    Tensor total = Tensor::zeros({});
    for (std::int64_t lookup = 0; lookup < 100; ++lookup) {
      std::vector<std::int64_t> rows(1 + lookup * lookup % 41 / 8 * (lookup % 9));
      for (std::int64_t i = 0; i < std::ssize(rows); ++i)
        ++expected[rows[i] = (lookup * 13 + i) % 200];
      total = total + sum(table(Tensor::from(rows)));
      if (with_dense_use && lookup == 50) total = total + sum(table.weight());
    }
    total.backward();
    EXPECT_EQ(gradient_of(table.weight()).is_sparse(), !with_dense_use);
    EXPECT_EQ(table.weight().grad().to_vector<float>(), expected);
  }
}

TEST(Layers, DenseLookupsCostTheirOwnRows) {
  constexpr std::int64_t rows = 20'000;
  constexpr std::int64_t lookups = 50;
  const nn::Embedding table(rows, 4);
  const auto loss_of = [&](std::int64_t i) {
    return sum(table(Tensor::from(std::vector<std::int64_t>{i, 100, i}))) * static_cast<double>(i);
  };
  const auto expect_passes = [&](double passes) {
    std::vector<double> expected(rows * 4);
    for (std::int64_t i = 0; i < lookups * 4; ++i) {
      const auto row = static_cast<int>(i / 4);
      expected[i] = passes * 2 * row;
      expected[400 + i % 4] += passes * row;
    }
    EXPECT_FALSE(gradient_of(table.weight()).is_sparse());
    EXPECT_EQ(values_of(table.weight().grad()), expected);
  };
  const auto allocated = [] { return memory_statistics().bytes_allocated; };
  const std::size_t limit = 3 * table.weight().layout().nbytes();

  std::size_t before = allocated();
  for (std::int64_t i = 0; i < lookups; ++i) loss_of(i).backward();
  EXPECT_LT(allocated() - before, limit);
  expect_passes(1);

  before = allocated();
  Tensor loss = Tensor::zeros({});
  for (std::int64_t i = 0; i < lookups; ++i) loss = loss + loss_of(i);
  loss.backward();
  EXPECT_LT(allocated() - before, limit);
  expect_passes(2);

  sum(table(Tensor::zeros({0}, DType::int64))).backward();
  expect_passes(2);
}

TEST(Layers, SparseGradientsHoldOnlyTheRowsUsed) {
  const nn::Embedding table(1000, 1, {.sparse = true});
  EXPECT_TRUE(detail::autograd::expects_sparse_gradient(table.weight()));
  EXPECT_FALSE(detail::autograd::expects_sparse_gradient(nn::Embedding(2, 1).weight()));
  (sum(table(Tensor::from({900, 7, 900}))) + sum(table(Tensor::from({7, 8})))).backward();
  sum(table(Tensor::from({3, 900}))).backward();
  EXPECT_EQ(values_of(gradient_of(table.weight()).rows), (Values{3, 7, 8, 900}));
  EXPECT_EQ(values_of(gradient_of(table.weight()).values), (Values{1, 2, 1, 3}));

  sum(table.weight()).backward();
  sum(table(Tensor::from({3}))).backward();
  EXPECT_FALSE(gradient_of(table.weight()).is_sparse());
  EXPECT_EQ(values_of(slice(table.weight().grad(), 0, 2, 4)), (Values{1, 3}));
}

TEST(Layers, DropoutDropsItsShareAndOnlyInTraining) {
  const Tensor ones = Tensor::ones({100'000});
  const nn::Dropout dropout(0.75);
  const Values y = values_of(dropout(ones));
  const auto kept = std::count(y.begin(), y.end(), 4);
  EXPECT_NEAR(kept, 25'000, 700);
  EXPECT_EQ(std::count(y.begin(), y.end(), 0), ones.numel() - kept);
  EXPECT_FALSE(values_of(dropout(ones)) == y);
  EXPECT_EQ(sum(nn::Dropout(1)(ones)).item(), 0);
  dropout.eval();
  EXPECT_TRUE(is_near(dropout(ones), ones));
}

TEST(Layers, InitialValuesFollowPyTorch) {
  for (const Tensor& parameter : nn::Linear(25, 4000).parameters()) {
    EXPECT_TRUE(is_near(clamp(parameter, -0.2, 0.2), parameter));
    EXPECT_NEAR(mean(parameter).item(), 0, 0.01);
    EXPECT_NEAR(mean(abs(parameter)).item(), 0.1, 0.005);
  }
  EXPECT_NEAR(mean(pow(nn::Embedding(1000, 50).weight(), 2)).item(), 1, 0.03);
  Values norms;
  for (const NamedTensor& entry :
       nn::Sequential(nn::BatchNorm1d(1), nn::LayerNorm(1)).state_dict()) {
    norms.push_back(entry.tensor.item());
  }
  EXPECT_EQ(norms, (Values{1, 0, 0, 1, 0, 1, 0}));
}

TEST(Layers, NormalizationSurvivesALargeMean) {
  const Tensor x = Tensor::from({10'000.F, 10'002.F}, {1, 2});
  EXPECT_TRUE(is_near(nn::LayerNorm(2)(x), Tensor::from({-1.F, 1.F}, {1, 2}), 1e-4));
}

TEST(Layers, SteadyTrainingLearnsAndTakesNoNewMemory) {
  const nn::Sequential model(nn::Linear(2, 16), nn::BatchNorm1d(16), nn::ReLU(), nn::Linear(16, 2));
  const Tensor x = Tensor::from({0.F, 0.F, 0.F, 1.F, 1.F, 0.F, 1.F, 1.F}, {4, 2});
  const Tensor labels = Tensor::from({0, 1, 1, 0});
  MemoryStatistics early;
  for (int step = 0; step < 100; ++step) {
    model.zero_grad();
    cross_entropy(model(x), labels).backward();
    const NoGrad no_grad;
    for (const Tensor& p : model.parameters()) p.copy_from(p - 0.2 * p.grad());
    if (step == 2) early = memory_statistics();
  }
  EXPECT_EQ(memory_statistics().system_allocations, early.system_allocations);
  EXPECT_EQ(memory_statistics().bytes_in_use, early.bytes_in_use);
  EXPECT_LT(cross_entropy(model(x), labels).item(), 0.05);
}

TEST(Layers, RefuseBadArguments) {
  const Tensor row = Tensor::ones({1, 3});
  const Tensor indices = Tensor::from({0, 1, 2});
  const nn::EmbeddingBag bag(3, 2);
  EXPECT_REFUSED(ArgumentError, nn::Linear(-1, 2), "Linear: the sizes -1 and 2");
  EXPECT_REFUSED(ArgumentError, nn::Linear(1, 2, {.dtype = DType::int8}), "Linear: needs float32");
  EXPECT_REFUSED(ArgumentError, nn::Dropout(1.5), "probability 1.5");
  EXPECT_REFUSED(ArgumentError, nn::BatchNorm1d(0), "at least one feature");
  EXPECT_REFUSED(ArgumentError, nn::BatchNorm1d(3, {.momentum = 2}), "momentum 2");
  EXPECT_REFUSED(ArgumentError, nn::BatchNorm1d(3)(row), "at least two samples");
  EXPECT_REFUSED(ArgumentError, nn::BatchNorm1d(2)(row), "must be [samples, 2]");
  EXPECT_REFUSED(ArgumentError, nn::BatchNorm1d(3)(cast(row, DType::float64)), "differ in dtype");
  EXPECT_REFUSED(ArgumentError, nn::LayerNorm(3, {.eps = -1}), "eps is -1");
  EXPECT_REFUSED(ArgumentError, nn::LayerNorm({2, 3})(row), "must end in [2, 3]");
  EXPECT_REFUSED(ArgumentError, nn::Embedding(2, 2)(indices), "Embedding: index 2 at position 2");
  EXPECT_REFUSED(ArgumentError, nn::Embedding(2, 2)(row), "must be an integer");
  EXPECT_REFUSED(ArgumentError, bag(indices), "without offsets");
  EXPECT_REFUSED(ArgumentError, bag(indices, Tensor::from({1})), "must start at 0");
  EXPECT_REFUSED(ArgumentError, bag(indices, Tensor::from({0, 2, 1})), "offset 1 follows 2");
  EXPECT_REFUSED(ArgumentError, bag(indices, Tensor::from({0, 4})), "offset 4 at position 1");
}

}  // namespace
}  // namespace cohort::test
