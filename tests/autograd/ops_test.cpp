#include <limits>

#include "support/tensor_checks.hpp"

#define EXPECT_GRADIENTS(expression, ...) \
  EXPECT_TRUE(matches_differences({__VA_ARGS__}, [&] { return expression; }))

namespace cohort::test {
namespace {

/// The same values in each arrangement that a kernel or BLAS treats differently.
std::vector<Tensor> arrangements(const Tensor& matrix) {
  const std::int64_t rows = matrix.size(0);
  const std::int64_t columns = matrix.size(1);
  const auto room = [&](const Shape& shape) { return Tensor::zeros(shape, matrix.dtype()); };
  const auto last = static_cast<std::int64_t>(matrix.layout().nbytes() - size_of(matrix.dtype()));
  std::vector<Tensor> all{room({rows, columns}),
                          transpose(room({columns, rows})),
                          slice(room({rows, columns + 3}), 1, 3, columns + 3),
                          transpose(slice(room({columns, rows + 1}), 1, 0, rows)),
                          slice(room({rows, 2 * columns}), 1, 0, 2 * columns, 2),
                          Tensor(room({rows, columns}).storage(),
                                 {matrix.dtype(), matrix.shape(), {-columns, -1}}, last)};
  for (const Tensor& tensor : all) tensor.copy_from(matrix);
  return all;
}

TEST(Values, ArithmeticBroadcastsLikePlainLoops) {
  const Tensor a = Tensor::randn({3, 300}, DType::float64);
  const Tensor b = Tensor::randn({2, 3, 1}, DType::float64);
  const Values x = values_of(a);
  const Values y = values_of(b);
  Values expected;
  for (std::size_t i = 0; i < 1800; ++i) {
    const double p = x[i % 900];
    const double q = y[i / 300];
    expected.push_back((p + q) * (q - p) / q + (2 - p) * (3 / q) - (-p + 1) / 4 + 5 * (q - 6));
  }
  for (const Tensor& p : arrangements(a)) {
    const Tensor result = (p + b) * (b - p) / b + (2 - p) * (3 / b) - (-p + 1) / 4 + 5 * (b - 6);
    EXPECT_TRUE(is_near(result, Tensor::from(expected, {2, 3, 300})));
  }
}

TEST(Values, FunctionsAreTheCLibrarys) {
  const Tensor x = Tensor::from({1.7});
  EXPECT_DOUBLE_EQ(exp(x).item(), std::exp(1.7));
  EXPECT_DOUBLE_EQ(log(x).item(), std::log(1.7));
  EXPECT_DOUBLE_EQ(sqrt(x).item(), std::sqrt(1.7));
  EXPECT_DOUBLE_EQ(tanh(x).item(), std::tanh(1.7));
  EXPECT_DOUBLE_EQ(pow(x, -2.5).item(), std::pow(1.7, -2.5));
  EXPECT_DOUBLE_EQ(gelu(x).item(), 1.7 * (1 + std::erf(1.7 / std::sqrt(2))) / 2);
}

TEST(Values, MatmulIsThePlainLoopInEveryArrangement) {
  for (const auto& [m, k, n] : {std::array{3, 5, 4}, {1, 5, 4}, {3, 1, 4}, {3, 5, 1}, {1, 1, 1}}) {
    const Tensor a = Tensor::randn({m, k}, DType::float64);
    const Tensor b = Tensor::randn({k, n}, DType::float64);
    const Values x = values_of(a);
    const Values y = values_of(b);
    Values product(m * n);
    for (int i = 0; i < m * n; ++i) {
      for (int j = 0; j < k; ++j) product[i] += x[i / n * k + j] * y[j * n + i % n];
    }
    for (const Tensor& left : arrangements(a)) {
      for (const Tensor& right : arrangements(b)) {
        EXPECT_TRUE(is_near(matmul(left, right), Tensor::from(product, {m, n})));
        EXPECT_TRUE(is_near(linear(left, transpose(right)), Tensor::from(product, {m, n})));
      }
    }
  }
}

TEST(Values, MatmulTakesVectorsAndEmptyMatrices) {
  const auto product = [](const Shape& a, const Shape& b) {
    return matmul(Tensor::ones(a), Tensor::ones(b));
  };
  EXPECT_TRUE(is_near(product({3}, {3}), Tensor::full({}, 3)));
  EXPECT_TRUE(is_near(product({3}, {3, 2}), Tensor::full({2}, 3)));
  EXPECT_TRUE(is_near(product({3}, {4, 3, 2}), Tensor::full({4, 2}, 3)));
  EXPECT_TRUE(is_near(product({4, 2, 3}, {3}), Tensor::full({4, 2}, 3)));
  EXPECT_TRUE(is_near(product({2, 0}, {0, 3}), Tensor::zeros({2, 3})));
  EXPECT_TRUE(is_near(product({0, 2, 3}, {1, 3, 4}), Tensor::zeros({0, 2, 4})));
}

TEST(Values, ReductionsAreThePlainLoops) {
  // Long enough for the vector paths, with a remainder.
  const Tensor matrix = Tensor::randn({67, 261}, DType::float64);
  const Values x = values_of(matrix);
  Values rows(67);
  Values columns(261);
  Values middle(3);
  std::vector<std::int64_t> best(67);
  for (int i = 0; i < 67 * 261; ++i) {
    rows[i / 261] += x[i];
    columns[i % 261] += x[i] / 67;
    middle[i / 87 % 3] += x[i];
    if (x[i] > x[i - i % 261 + best[i / 261]]) best[i / 261] = i % 261;
  }
  for (const Tensor& a : arrangements(matrix)) {
    EXPECT_TRUE(is_near(sum(a, -1), Tensor::from(rows)));
    EXPECT_TRUE(is_near(mean(a, 0, {.keepdim = true}), Tensor::from(columns, {1, 261})));
    EXPECT_TRUE(is_near(sum(reshape(a, {67, 3, -1}), {2, 0}), Tensor::from(middle)));
    EXPECT_TRUE(is_near(sum(a), Tensor::from(middle[0] + middle[1] + middle[2])));
    EXPECT_TRUE(is_near(argmax(a, 1), Tensor::from(best)));
    EXPECT_TRUE(is_near(argmax(transpose(a), 0), Tensor::from(best)));
  }
}

TEST(Values, ReductionsAtTheEdges) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  EXPECT_EQ(values_of(sum(Tensor::zeros({0, 2}), 0)), (Values{0, 0}));
  EXPECT_TRUE(std::isnan(mean(Tensor::zeros({0})).item()));
  EXPECT_EQ(mean(Tensor::full({}, 4)).item(), 4);
  EXPECT_EQ(argmax(Tensor::full({100}, -infinity), 0).item(), 0);
  EXPECT_EQ(argmax(Tensor::from({1., 3., 3.}), 0).item(), 1);
  EXPECT_EQ(argmax(Tensor::from({1., std::nan(""), infinity, std::nan("")}), 0).item(), 1);
  EXPECT_EQ(values_of(softmax(Tensor::from({1e4, -infinity, 1e4}), 0)), (Values{0.5, 0, 0.5}));
  EXPECT_EQ(
      cross_entropy(Tensor::from({1e4, -1e4}, {1, 2}), Tensor::from<std::uint8_t>({1})).item(),
      2e4);
}

TEST(Values, RearrangingTakesAnyDtypeAndSharesStorage) {
  const Tensor x = reshape(Tensor::arange(6), {2, -1});
  EXPECT_EQ(values_of(transpose(x)), (Values{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(values_of(slice(x, 1, -2, 99)), (Values{1, 2, 4, 5}));
  EXPECT_EQ(values_of(slice(x, -1, 0, 3, 2)), (Values{0, 2, 3, 5}));
  EXPECT_EQ(slice(x, 0, 2, 1).shape(), (Shape{0, 3}));
  EXPECT_EQ(values_of(concatenate({slice(x, 1, 2, 3), slice(x, 1, 0, 0), x}, 1)),
            (Values{2, 0, 1, 2, 5, 3, 4, 5}));
  EXPECT_EQ(slice(transpose(reshape(x, {3, 2})), 0, 1, 2).storage(), x.storage());
  EXPECT_TRUE(is_near(cast(Tensor::from({-1.9, 2.9}), DType::int32), Tensor::from({-1, 2})));
}

TEST(Gradients, Arithmetic) {
  const Tensor a = variable({2, 1, 3}, 0.5, 2);
  for (const Shape& shape : {Shape{2, 1, 3}, Shape{4, 1}, Shape{3}, Shape{}}) {
    const Tensor b = variable(shape, 0.5, 2);
    EXPECT_GRADIENTS(a + b, a, b);
    EXPECT_GRADIENTS(b - a, a, b);
    EXPECT_GRADIENTS(a * b, a, b);
    EXPECT_GRADIENTS(a / b, a, b);
    EXPECT_GRADIENTS(pow(a, b), a, b);
    EXPECT_GRADIENTS(a.detach() / b * a.detach(), b);
  }
  EXPECT_GRADIENTS((a + 2) * (3 + a) * (a - 4) * (5 - a), a);
  EXPECT_GRADIENTS(a * 2 + 3 * a + a / 4 + 5 / a + -a, a);
  EXPECT_GRADIENTS(a * a + a, a);
}

TEST(Gradients, Functions) {
  const Tensor x = variable({3, 4});
  const Tensor positive = variable({5}, 0.1, 3);
  for (const auto function : {exp, abs, relu, tanh, sigmoid, gelu}) {
    EXPECT_GRADIENTS(function(x), x);
    EXPECT_GRADIENTS(sum(function(transpose(x)), 0), x);
  }
  EXPECT_GRADIENTS(log(positive), positive);
  EXPECT_GRADIENTS(sqrt(positive), positive);
  for (const double exponent : {-1.5, 0., 1., 2., 3.})
    EXPECT_GRADIENTS(pow(positive, exponent), positive);
  EXPECT_GRADIENTS(clamp(x, -1, 0.5), x);
}

TEST(Gradients, Products) {
  for (const auto& shapes : {std::array<Shape, 2>{Shape{2, 3}, {3, 4}},
                             {Shape{3}, {3}},
                             {Shape{3}, {3, 2}},
                             {Shape{2, 3}, {3}},
                             {Shape{3}, {2, 3, 2}},
                             {Shape{2, 2, 3}, {3, 4}},
                             {Shape{2, 3}, {4, 3, 2}},
                             {Shape{2, 1, 2, 3}, {3, 3, 2}},
                             {Shape{0, 3}, {3, 2}}}) {
    const Tensor a = variable(shapes[0]);
    const Tensor b = variable(shapes[1]);
    EXPECT_GRADIENTS(matmul(a, b), a, b);
    EXPECT_GRADIENTS(sum(matmul(a, b)), a, b);
  }
  const Tensor square = variable({3, 3});
  const Tensor weight = variable({2, 3});
  const Tensor bias = variable({2});
  EXPECT_GRADIENTS(matmul(square, transpose(matmul(square, square))), square);
  for (const Shape& shape : {Shape{3}, Shape{1, 3}, Shape{4, 3}, Shape{2, 4, 3}}) {
    const Tensor x = variable(shape);
    EXPECT_GRADIENTS(linear(x, weight, bias), x, weight, bias);
    EXPECT_GRADIENTS(linear(x, weight), x, weight);
  }
}

TEST(Gradients, ReductionsAndLosses) {
  const Tensor x = variable({2, 3, 4});
  EXPECT_GRADIENTS(sum(x), x);
  EXPECT_GRADIENTS(mean(x), x);
  EXPECT_GRADIENTS(mean(x, {0, 2}), x);
  for (const int dim : {0, 1, -1}) {
    EXPECT_GRADIENTS(sum(x, dim), x);
    EXPECT_GRADIENTS(mean(x, dim, {.keepdim = true}), x);
    EXPECT_GRADIENTS(softmax(x, dim), x);
    EXPECT_GRADIENTS(log_softmax(x, dim), x);
  }
  const Tensor scores = variable({3, 4});
  const Tensor target = variable({3, 4});
  for (const Reduction reduction : {Reduction::mean, Reduction::sum, Reduction::none}) {
    EXPECT_GRADIENTS(cross_entropy(scores, Tensor::from({3, 0, 3}), {reduction}), scores);
    EXPECT_GRADIENTS(cross_entropy(transpose(scores), Tensor::from({2, 0, 1, 1}), {reduction}),
                     scores);
    EXPECT_GRADIENTS(mse_loss(scores, target, {reduction}), scores, target);
  }
}

TEST(Gradients, Rearranging) {
  const Tensor x = variable({2, 5, 3});
  const Tensor y = variable({2, 1, 3});
  EXPECT_GRADIENTS(reshape(x, {-1, 2}), x);
  EXPECT_GRADIENTS(reshape(x, x.shape()), x);
  EXPECT_GRADIENTS(reshape(transpose(x, 0, 2), {30}), x);
  EXPECT_GRADIENTS(slice(x, 1, 1, 5, 2), x);
  EXPECT_GRADIENTS(concatenate({y, x, Tensor::ones({2, 2, 3}, x.dtype()), y}, 1), x, y);

  const Tensor narrow = Tensor::from({1.F, 2.F}).set_requires_grad();
  sum(pow(cast(narrow, DType::float64), 2)).backward();
  EXPECT_TRUE(is_near(narrow.grad(), Tensor::from({2.F, 4.F})));
  EXPECT_FALSE(cast(narrow, DType::int32).requires_grad());
}

TEST(Operations, RefuseBadArguments) {
  const Tensor x = Tensor::ones({2, 3});
  const Tensor integers = Tensor::from({0, 3});
  EXPECT_REFUSED(ArgumentError, x + transpose(x), "add: shapes [2, 3] and [3, 2] do not broadcast");
  EXPECT_REFUSED(ArgumentError, x * cast(x, DType::float64), "multiply: float32[2, 3] and float64");
  EXPECT_REFUSED(ArgumentError, integers / 2, "divide: needs float32 or float64, not int32");
  EXPECT_REFUSED(ArgumentError, relu(integers), "relu: needs float32");
  EXPECT_REFUSED(ArgumentError, clamp(x, 1, 0), "clamp: the bounds 1 and 0");
  EXPECT_REFUSED(ArgumentError, matmul(x, x), "matmul: shapes [2, 3] and [2, 3]");
  EXPECT_REFUSED(ArgumentError, matmul(sum(x), x), "matmul: shapes [] and [2, 3]");
  EXPECT_REFUSED(ArgumentError, linear(x, transpose(x)), "linear: input [2, 3] and weight [3, 2]");
  EXPECT_REFUSED(ArgumentError, linear(x, x, Tensor::ones({3})), "bias has shape [3]");
  EXPECT_REFUSED(ArgumentError, sum(x, 2), "sum: shape [2, 3] has no dimension 2");
  EXPECT_REFUSED(ArgumentError, mean(x, {1, -1}), "dimension 1 twice");
  EXPECT_REFUSED(ArgumentError, argmax(Tensor::ones({2, 0}), 1), "is empty");
  EXPECT_REFUSED(ArgumentError, reshape(x, {4, -1}), "do not fill shape [4, -1]");
  EXPECT_REFUSED(ArgumentError, reshape(x, {-1, -1}), "one extent may be -1");
  EXPECT_REFUSED(ArgumentError, reshape(Tensor::ones({0}), {0, -1}), "cannot be inferred");
  EXPECT_REFUSED(ArgumentError, slice(x, 0, 0, 1, 0), "step is 0");
  EXPECT_REFUSED(ArgumentError, concatenate({}), "empty");
  EXPECT_REFUSED(ArgumentError, concatenate({x, transpose(x)}), "tensor 1 is float32[3, 2]");
  EXPECT_REFUSED(ArgumentError, cast(variable({1}), DType::float16), "detach()");
  EXPECT_REFUSED(ArgumentError, cross_entropy(x, integers), "label 3 at position 1");
  EXPECT_REFUSED(ArgumentError, cross_entropy(x, Tensor::from({-1, 0})), "label -1 at position 0");
  EXPECT_REFUSED(ArgumentError, cross_entropy(x, Tensor::ones({2})), "must be an integer");
  EXPECT_REFUSED(ArgumentError, cross_entropy(x, Tensor::from({0})), "labels [1]");
  EXPECT_REFUSED(ArgumentError, mse_loss(x, Tensor::ones({3})), "differ in shape");

  float one = 1;
  const Tensor endless = Tensor::wrap(View(&one, {1, std::int64_t{1} << 31}, {0, 0}));
  EXPECT_REFUSED(ArgumentError, matmul(endless, transpose(endless)), "BLAS takes extents up to");
}

}  // namespace
}  // namespace cohort::test
