#include <cmath>
#include <limits>
#include <numbers>

#include "core/os/simd.hpp"
#include "support/tensor_checks.hpp"
#include "surrogate/cpu/program.hpp"

namespace cohort::test {
namespace {

using detail::surrogate::Array;
using detail::surrogate::Binary;
using detail::surrogate::Graph;
using detail::surrogate::Unary;

template <class T>
class Kernels : public testing::Test {};
using Reals = testing::Types<float, double>;
TYPED_TEST_SUITE(Kernels, Reals);

template <class T>
std::vector<T> normal_numbers(std::int64_t count) {
  return Tensor::randn({count}, dtype_of<T>).template to_vector<T>();
}

template <class T>
Graph layer_graph(const std::vector<T>& weights, const std::vector<T>& biases) {
  Graph graph;
  const auto add = [&](const std::vector<T>& values) {
    return graph.add_constant({Array(Values(values.begin(), values.end())), {}, {}});
  };
  const std::int64_t depth = std::ssize(weights) / std::ssize(biases);
  graph.outputs = {
      graph.linear(graph.input(depth), {add(weights), add(biases), depth, std::ssize(biases)})};
  return graph;
}

TYPED_TEST(Kernels, ProductsOfAnyShapeHaveTheBitsOfAPlainLoop) {
  using T = TypeParam;
#if defined(__aarch64__)
  const bool fuses = true;
#else
  const bool fuses = detail::simd_level() != detail::Simd::baseline;
#endif
  constexpr int depth = 5;
  const std::vector<T> in = normal_numbers<T>(17 * depth);
  for (int outputs = 1; outputs < 300; outputs += 7) {
    const std::vector<T> weights = normal_numbers<T>(outputs * depth);
    const std::vector<T> biases = normal_numbers<T>(outputs);
    for (const int rows : {1, 2, 5, 6, 15}) {
      const bool rectify = (rows + outputs) % 2 == 0;
      std::vector<T> expected(rows * outputs);
      for (int i = 0; i < rows * outputs; ++i) {
        T sum = biases[i % outputs];
        for (int k = 0; k < depth; ++k) {
          const T x = in[i / outputs * depth + k];
          const T product = x * weights[i % outputs * depth + k];
          sum = fuses ? std::fma(x, weights[i % outputs * depth + k], sum) : sum + product;
        }
        expected[i] = rectify ? std::max(sum, T{0}) : sum;
      }
      Graph graph = layer_graph(weights, biases);
      if (rectify) graph.outputs[0] = graph.apply(Unary::relu, graph.outputs[0]);
      std::vector<T> out(expected.size());
      detail::surrogate::evaluate<T>(graph, rows, {in.data()}, {out.data()});
      ASSERT_EQ(out, expected) << rows << " rows of " << outputs;
    }
  }
}

TYPED_TEST(Kernels, GradientsOfProductsKeepRowsApart) {
  using T = TypeParam;
  constexpr int depth = 7;
  constexpr int rows = 6;
  for (int outputs = 1; outputs < 150; outputs += 7) {
    const std::vector<T> weights = normal_numbers<T>(outputs * depth);
    std::vector<T> by_output = normal_numbers<T>(rows * outputs);
    by_output[(rows - 1) * outputs] = NAN;
    std::vector<T> by_input(rows * depth);
    std::vector<T> out(by_output.size());
    detail::surrogate::evaluate<T>(with_gradients(layer_graph(weights, std::vector<T>(outputs))),
                                   rows, {by_input.data(), by_output.data()},
                                   {out.data(), by_input.data()});
    for (int i = 0; i < (rows - 1) * depth; ++i) {
      double sum = 0;
      for (int j = 0; j < outputs; ++j)
        sum += by_output[i / depth * outputs + j] * weights[j * depth + i % depth];
      ASSERT_NEAR(by_input[i], sum, 200 * std::numeric_limits<T>::epsilon()) << outputs;
    }
  }
}

TYPED_TEST(Kernels, FunctionsAreAccurateToAFewPlacesEverywhere) {
  using T = TypeParam;
  using Limits = std::numeric_limits<T>;
  using Wide = long double;
  std::vector<T> points{0, Limits::quiet_NaN(), Limits::infinity(), Limits::max()};
  for (int i = 1; i <= 3000; ++i) points.push_back(static_cast<T>(i * 0.0123));
  for (int i = 1; i <= 800; ++i) points.push_back(static_cast<T>(i * 0.987));
  points.push_back(8 * Limits::denorm_min());
  while (points.back() < Limits::max() / 4) points.push_back(points.back() * T{1.7});
  for (std::size_t i = points.size(); i-- > 0;) points.push_back(-points[i]);

  struct Case {
    Unary function;
    Wide (*exact)(Wide);
  };
  for (const auto& [function, exact] : std::vector<Case>{
           {Unary::tanh, [](Wide x) { return std::tanh(x); }},
           {Unary::sigmoid, [](Wide x) { return 1 / (1 + std::exp(-x)); }},
           {Unary::exp, [](Wide x) { return std::exp(x); }},
           {Unary::log, [](Wide x) { return std::log(x); }},
           {Unary::erf, [](Wide x) { return std::erf(x); }},
           {Unary::sin, [](Wide x) { return std::sin(x); }},
           {Unary::cos, [](Wide x) { return std::cos(x); }},
           {Unary::softplus, [](Wide x) { return x > 99 ? x : std::log1p(std::exp(x)); }},
           {Unary::silu, [](Wide x) { return x < -1e4 ? 0 : x / (1 + std::exp(-x)); }},
           {Unary::gelu, [](Wide x) {
              return x < -99 ? 0 : std::erfc(-x / std::numbers::sqrt2_v<Wide>) / 2 * x;
            }}}) {
    Graph graph;
    graph.outputs = {graph.apply(function, graph.input(1))};
    std::vector<T> values(points.size());
    detail::surrogate::evaluate<T>(graph, std::ssize(points), {points.data()}, {values.data()});
    for (std::size_t i = 0; i < points.size(); ++i) {
      const Wide x = points[i];
      const Wide wanted = exact(x);
      const auto rounded = static_cast<T>(wanted);
      if (std::isnan(wanted) ? std::isnan(values[i]) : values[i] == rounded) continue;
      // Far below zero, GELU magnifies the rounding of x by its square.
      const Wide places = function == Unary::gelu && x < 0 ? 4 + x * x : 3;
      ASSERT_LE(std::abs(values[i] - wanted),
                places * Limits::epsilon() * std::abs(wanted) + Wide{1000} * Limits::denorm_min())
          << "function " << static_cast<int>(function) << " at " << x;
    }
  }
}

TYPED_TEST(Kernels, ReductionsOfAnyLengthPassNanOnWithinTheirRun) {
  using T = TypeParam;
  for (int length = 2; length < 70; ++length) {
    std::vector<T> in(3 * length);
    for (int i = 0; i < 3 * length; ++i) in[i] = static_cast<T>(i % length + 1);
    in[length + length % 3] = NAN;
    for (const auto& [function, expected] : {std::pair{Binary::add, length * (length + 1) / 2},
                                             {Binary::min, 1},
                                             {Binary::max, length}}) {
      Graph graph;
      graph.outputs = {graph.reduce(function, graph.input(length), 1)};
      std::vector<T> out(3);
      detail::surrogate::evaluate<T>(graph, 3, {in.data()}, {out.data()});
      EXPECT_EQ(out[0], expected);
      EXPECT_EQ(std::isnan(out[1]) + std::isnan(out[2]), 1);
    }
  }
}

}  // namespace
}  // namespace cohort::test
