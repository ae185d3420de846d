#include <algorithm>
#include <limits>

#include "gpu/comparison.hpp"
#include "tensor/scatter.hpp"

namespace cohort::test {
namespace {

class Operations : public InBothPrecisions {
 protected:
  /// Compares a function of leaves with these shapes, and its gradients.
  static void compare(const std::vector<Shape>& shapes,
                      const std::function<Tensor(const Tensors&)>& function, double low = -2) {
    SCOPED_TRACE(to_string(shapes[0]));
    expect_same([&](Device device) {
      Tensors leaves;
      for (const Shape& shape : shapes) leaves.push_back(leaf(shape, device, low));
      return with_gradients(function(leaves), leaves);
    });
  }
};
RUN_IN_BOTH_PRECISIONS(Operations);

#define COMPARE(expression, low, ...)                                      \
  do {                                                                     \
    SCOPED_TRACE(#expression);                                             \
    compare(                                                               \
        {__VA_ARGS__}, [&](const Tensors& x) { return expression; }, low); \
  } while (false)

TEST_P(Operations, RandomNumbersHaveTheBitsOfTheCpu) {
  const auto draw = [](Device device) {
    Generator generator(11, 3);
    return values_of(concatenate({Tensor::randn({9000}, dtype(), device, generator),
                                  Tensor::rand({5}, dtype(), device, generator),
                                  Tensor::uniform({300}, -3, 5, dtype(), device, generator),
                                  Tensor::arange(300, dtype(), device)}));
  };
  EXPECT_EQ(draw(Device::cuda), draw(Device::cpu));
}

TEST_P(Operations, OfOneTensor) {
  for (const Shape& shape : {Shape{3, 100}, Shape{}, Shape{0, 2}}) {
    COMPARE(exp(x[0]), -2, shape);
    COMPARE(log(x[0]), 0.1, shape);
    COMPARE(sqrt(x[0]), 0.1, shape);
    COMPARE(abs(x[0]), -2, shape);
    COMPARE(relu(x[0]), -2, shape);
    COMPARE(tanh(x[0]), -2, shape);
    COMPARE(sigmoid(x[0]), -2, shape);
    COMPARE(gelu(x[0]), -2, shape);
    COMPARE(pow(x[0], 2), -2, shape);
    COMPARE(pow(x[0], 1.7), 0.1, shape);
    COMPARE(clamp(x[0], -1, 0.5), -2, shape);
    COMPARE(3 - (2 * -x[0] + 1) / 4 - 5, -2, shape);
    COMPARE(3 / x[0], 0.1, shape);
  }
}

TEST_P(Operations, OfTwoBroadcast) {
  for (const Shape& other : {Shape{4, 5, 30}, Shape{5, 1}, Shape{2, 1, 1, 30}, Shape{}}) {
    const Shape shape{4, 5, 30};
    COMPARE(x[0] + x[1], -2, shape, other);
    COMPARE(x[0] - x[1], -2, shape, other);
    COMPARE(x[0] * x[1], -2, shape, other);
    COMPARE(x[0] / x[1], 0.5, shape, other);
    COMPARE(pow(x[0], x[1]), 0.5, shape, other);
  }
}

TEST_P(Operations, Rearrangements) {
  const Shape shape{4, 6, 20};
  COMPARE(exp(slice(transpose(x[0], 0, 2), 1, 1, 6, 2)), -2, shape);
  COMPARE(reshape(transpose(x[0]), {-1, 3}), -2, shape);
  COMPARE(concatenate({x[0], x[1], x[0]}, 1), -2, shape, Shape{4, 1, 20});
  COMPARE(cast(cast(x[0], DType::float64) * 2, DType::float32), -2, shape);
}

// Short and long rows, few and many columns, and extents that are cut into parts.
TEST_P(Operations, Reductions) {
  for (const Shape& shape : {Shape{1, 1, 1}, Shape{70, 10, 1}, Shape{3, 257, 1}, Shape{2, 20011, 1},
                             Shape{2, 7, 33}, Shape{1, 700, 70}, Shape{3, 2500, 3}}) {
    COMPARE(sum(x[0]), -2, shape);
    COMPARE(sum(x[0], {1}), -2, shape);
    COMPARE(mean(x[0], {0, 2}, {.keepdim = true}), -2, shape);
    COMPARE(softmax(x[0], 1), -2, shape);
    COMPARE(log_softmax(x[0], 1), -2, shape);
    // With ties, of which the first wins.
    expect_same([&](Device device) {
      return Tensors{argmax(cast(random_indices(shape, 50, device), dtype()), 1)};
    });
  }
  COMPARE(sum(x[0], {0}), -2, Shape{0, 3});
  COMPARE(sum(x[0], {1}), -2, Shape{0, 3});
  const double nan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_EQ(argmax(cast(Tensor::from({1.0, nan, 5.0, nan}), dtype()).to(Device::cuda), 0).item(),
            1);
}

TEST_P(Operations, Products) {
  const std::vector<std::array<Shape, 2>> pairs{{{{5, 7}, {7, 3}}},    {{{7}, {7, 3}}},
                                                {{{5, 7}, {7}}},       {{{5, 1}, {1, 3}}},
                                                {{{5, 0}, {0, 3}}},    {{{4, 5, 7}, {4, 7, 3}}},
                                                {{{5, 7}, {4, 7, 3}}}, {{{2, 1, 5, 7}, {3, 7, 2}}}};
  for (const auto& pair : pairs) COMPARE(matmul(x[0], x[1]), -2, pair[0], pair[1]);
  COMPARE(matmul(transpose(x[0]), transpose(x[1])), -2, Shape{2, 7, 5}, Shape{2, 3, 7});
  COMPARE(matmul(slice(x[0], 1, 1, 4), slice(x[1], 1, 0, 8, 2)), -2, Shape{5, 7}, Shape{3, 8});
  COMPARE(linear(x[0], x[1], x[2]), -2, Shape{2, 5, 7}, Shape{3, 7}, Shape{3});
}

TEST_P(Operations, Losses) {
  for (const Reduction reduction : {Reduction::mean, Reduction::sum, Reduction::none}) {
    COMPARE(cross_entropy(x[0], random_indices({300}, 10, x[0].device()), {reduction}), -2,
            Shape{300, 10});
    COMPARE(mse_loss(x[0], x[1], {reduction}), -2, Shape{30, 2}, Shape{30, 2});
  }
  COMPARE(cross_entropy(x[0], random_indices({0}, 10, x[0].device()), {Reduction::sum}), -2,
          Shape{0, 10});
}

TEST_P(Operations, ScatterAddsInTheOrderOfTheCpu) {
  for (const int count : {0, 1, 64, 65, 1000, 4500}) {
    const auto scattered = [&](Device device) {
      manual_seed(count);
      const Tensor rows = cast(random_indices({count}, 40, device), DType::int64);
      const Tensor target = Tensor::ones({40, 3}, dtype(), device);
      kernels::scatter_add(target, exp(9 * Tensor::randn({count, 3}, dtype())).to(device),
                           {.to = rows});
      return values_of(target);
    };
    EXPECT_EQ(scattered(Device::cuda), scattered(Device::cpu)) << count;
  }
}

TEST(DistinctRows, ArePaddedToTheMostThatThereCouldBe) {
  for (const int count : {0, 1, 16, 17, 300, 4500}) {
    const Tensor rows = cast(random_indices({count}, 3000, Device::cpu), DType::int64);
    const auto expected = kernels::distinct_rows(rows, 3000);
    const auto actual = kernels::distinct_rows(rows.to(Device::cuda), 3000);
    Values padded = values_of(expected.rows);
    padded.resize(std::min(count, 3000), kernels::no_row);
    EXPECT_EQ(values_of(actual.rows), padded);
    EXPECT_EQ(values_of(actual.slots), values_of(expected.slots));
  }
}

TEST(Devices, GradientsFlowThroughAMove) {
  const Tensor x = Tensor::from({1.0, 2.0}).set_requires_grad();
  EXPECT_TRUE(x.to(Device::cpu).is(x));
  sum(pow(x.to(Device::cuda), 2).to(Device::cpu) * x).backward();
  EXPECT_EQ(x.grad().device(), Device::cpu);
  EXPECT_EQ(values_of(x.grad()), (Values{3, 12}));
}

TEST(Devices, MixingThemIsRefused) {
  const Tensor here = Tensor::ones({2, 2});
  const Tensor there = here.to(Device::cuda).set_requires_grad();
  EXPECT_REFUSED(ArgumentError, here + there,
                 "add: float32[2, 2] is on cpu and float32[2, 2] is on cuda; move one with to()");
  EXPECT_REFUSED(ArgumentError, matmul(there, here), "matmul: float32[2, 2] is on cuda and");
  EXPECT_REFUSED(ArgumentError, concatenate({there, here}),
                 "concatenate: float32[2, 2] is on cuda");
  EXPECT_REFUSED(ArgumentError, cross_entropy(there, Tensor::arange(2)), "int64[2] is on cpu");
  EXPECT_REFUSED(ArgumentError, (there * 2).backward(here), "backward: the gradient is on cpu");
  EXPECT_REFUSED(ArgumentError, set_gradient(there, {here}),
                 "set_gradient: the gradient is on cpu");
  const Tensor custom = autograd::record("custom", there.clone(), {there},
                                         [&](autograd::Backward& pass) { pass.give(0, here); });
  EXPECT_REFUSED(ArgumentError, sum(custom).backward(), "custom: the gradient is on cpu");
}

TEST(Faults, ABadLabelIsReportedOnceByTheNextRead) {
  const Tensor logits = Tensor::ones({4, 3}, DType::float32, Device::cuda).set_requires_grad();
  const Tensor labels = Tensor::from<std::int64_t>({0, 1LL << 40, 2, -1}).to(Device::cuda);
  const std::int64_t waits = host_synchronizations();
  const Tensor loss = cross_entropy(logits, labels);
  loss.backward();
  EXPECT_EQ(host_synchronizations(), waits);
  EXPECT_REFUSED(ArgumentError, loss.item(),
                 "cross_entropy: label 1099511627776 at position 1 is out of range: it must be at "
                 "least 0 and less than 3 (found on the GPU");
  EXPECT_NO_THROW(cuda::synchronize());
}

TEST(Faults, ALoopThatReadsNothingLearnsOfThemToo) {
  const Tensor logits = Tensor::ones({1, 3}, DType::float32, Device::cuda);
  const Tensor labels = Tensor::from({3}).to(Device::cuda);
  // A stream holds only so much, so the first check has run long before this ends.
  EXPECT_REFUSED(ArgumentError,
                 for (int step = 0; step < 10'000; ++step) cross_entropy(logits, labels),
                 "label 3");
  EXPECT_NO_THROW(cuda::synchronize());
}

TEST(Faults, BadSparseRowsTouchNothingOutside) {
  const Tensor values = Tensor::ones({2, 3}, DType::float32, Device::cuda);
  for (const auto& rows :
       std::vector<std::vector<std::int64_t>>{{1, 4000}, {2, 1}, {-1, 2}, {-7, 0}}) {
    const Gradient gradient{values, Tensor::from(rows).to(Device::cuda)};
    to_dense(add_gradients(gradient, gradient, {4, 3}), {4, 3});
    EXPECT_REFUSED(ArgumentError, cuda::synchronize(),
                   "add_gradients: a sparse gradient lists row");
  }
}

}  // namespace
}  // namespace cohort::test
