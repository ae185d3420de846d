#include <limits>
#include <map>
#include <numbers>

#include "core/os/hash.hpp"
#include "support/tensor_checks.hpp"
#include "tensor/philox.hpp"

namespace cohort::test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// The largest error of a float32 function, in units of the exact result's last place.
double worst_error(Tensor (*function)(const Tensor&), double (*exact)(double), double low,
                   double high) {
  const Tensor points = Tensor::uniform({100'000}, low, high);
  const Values x = values_of(points);
  const Values y = values_of(function(points));
  double worst = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const float size = std::abs(static_cast<float>(exact(x[i])));
    const double error = std::abs(y[i] - exact(x[i])) / (std::nextafter(size, infinity) - size);
    if (std::isnan(error)) return infinity;
    worst = std::max(worst, error);
  }
  return worst;
}

TEST(Math, Float32FunctionsAgreeWithTheCLibrary) {
  const auto exact_sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const auto exact_gelu = [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; };
  EXPECT_LT(worst_error(exp, std::exp, -110, 88.7), 2);
  EXPECT_LT(worst_error(tanh, std::tanh, -12, 12), 4);
  EXPECT_LT(worst_error(tanh, std::tanh, -1e-3, 1e-3), 4);
  EXPECT_LT(worst_error(sigmoid, exact_sigmoid, -80, 30), 4);
  EXPECT_LT(worst_error(gelu, exact_gelu, -2, 20), 8);
  // Far below zero, the rounding of x squared is magnified by the exponential.
  EXPECT_LT(worst_error(gelu, exact_gelu, -12, -2), 100);
}

TEST(Math, Float32FunctionsHandleExtremes) {
  const Tensor x = Tensor::from({-infinity, -1e30F, 0.F, 1e30F, infinity});
  EXPECT_EQ(values_of(exp(x)), (Values{0, 0, 1, infinity, infinity}));
  EXPECT_EQ(values_of(tanh(x)), (Values{-1, -1, 0, 1, 1}));
  EXPECT_EQ(values_of(sigmoid(x)), (Values{0, 0, 0.5, 1, 1}));
  EXPECT_EQ(values_of(gelu(slice(x, 0, 1, 5))), (Values{0, 0, 1e30F, infinity}));
  for (const auto function : {exp, tanh, sigmoid, gelu, relu}) {
    EXPECT_TRUE(std::isnan(function(Tensor::from({not_a_number})).item()));
  }
}

TEST(Math, LongFloat32SumsDoNotDrift) {
  const Tensor tenths = Tensor::full({1'000'000, 2}, 0.1);
  EXPECT_EQ(mean(tenths).item<float>(), 0.1F);
  EXPECT_EQ(mean(tenths, 0).to_vector<float>(), (std::vector{0.1F, 0.1F}));
}

// CTest runs this once for each instruction set.
TEST(Math, BitsAreTheSameOnEveryMachine) {
  Generator generator(7, 3);
  const Tensor x = Tensor::randn({37, 301}, DType::float32, generator) * 3;
  const Tensor wide = Tensor::randn({37, 301}, DType::float64, generator);
  detail::Hash hash;
  for (const Tensor& result :
       {exp(x), tanh(x), sigmoid(x), gelu(x), softmax(x, 1), sum(wide), sum(wide, 0), mean(wide, 1),
        Tensor::rand({99}, x.dtype(), generator)}) {
    for (const double value : values_of(result)) hash.add(std::bit_cast<std::uint64_t>(value));
  }
  for (const std::int64_t index : random_permutation(50, generator)) hash.add(index);
  EXPECT_EQ(hash.value(), 11474155581255816500U);
}

TEST(Random, PhiloxGivesItsKnownAnswers) {
  const kernels::RandomBits zeros = kernels::philox({});
  EXPECT_EQ(zeros.low, 0xe169c58d6627e8d5U);
  EXPECT_EQ(zeros.high, 0x9b00dbd8bc57ac4cU);
  const kernels::RandomBits pi = kernels::philox({.seed = 0x299f31d0a4093822U,
                                                  .stream = 0x0370734413198a2eU,
                                                  .position = 0x85a308d3243f6a88U});
  EXPECT_EQ(pi.low, 0x94fdccebd16cfe09U);
  EXPECT_EQ(pi.high, 0x24126ea15001e420U);
}

TEST(Random, StateDecidesWhatFollows) {
  manual_seed(5);
  const Tensor first = Tensor::randn({10'000});
  const Generator::State middle = default_generator().state();
  const Tensor second = Tensor::randn({3});
  default_generator().set_state(middle);
  EXPECT_EQ(values_of(Tensor::randn({3})), values_of(second));

  Generator same(5);
  EXPECT_TRUE(is_near(Tensor::randn({10'003}, DType::float32, same), concatenate({first, second})));
  EXPECT_NE(Generator(5, 1).next(), Generator(5).next());
  EXPECT_NE(Generator(6).next(), Generator(5).next());
}

TEST(Random, NormalNumbersAreBoxMullerToFullPrecision) {
  Generator generator(1);
  const Values drawn = values_of(Tensor::randn({10'000}, DType::float64, generator));
  for (std::uint64_t i = 0; i < drawn.size(); ++i) {
    const kernels::RandomBits bits = kernels::philox({.seed = 1, .position = i});
    const double u = std::ldexp(static_cast<double>(bits.low >> 12), -52);
    const double v = std::ldexp(static_cast<double>(bits.high >> 12), -52);
    ASSERT_NEAR(drawn[i], std::sqrt(-2 * std::log(1 - u)) * std::sin(std::numbers::pi * (v - 0.5)),
                1e-14);
  }
}

TEST(Random, DistributionsHaveTheirMoments) {
  manual_seed(2);
  const Tensor normal = Tensor::randn({200'000});
  EXPECT_NEAR(mean(normal).item(), 0, 0.01);
  EXPECT_NEAR(mean(pow(normal, 2)).item(), 1, 0.015);
  EXPECT_NEAR(mean(pow(normal, 4)).item(), 3, 0.1);
  const Tensor uniform = Tensor::uniform({200'000}, 1, 7);
  EXPECT_TRUE(is_near(clamp(uniform, 1, 7), uniform));
  EXPECT_NEAR(mean(uniform).item(), 4, 0.02);
  EXPECT_NEAR(mean(pow(uniform - 4, 2)).item(), 3, 0.03);
}

TEST(Random, PermutationsAreEquallyLikely) {
  Generator generator(3);
  std::map<std::vector<std::int64_t>, int> counts;
  for (int i = 0; i < 24'000; ++i) ++counts[random_permutation(3, generator)];
  EXPECT_EQ(counts.size(), 6U);
  for (const auto& [order, count] : counts) {
    EXPECT_THAT(order, ::testing::UnorderedElementsAre(0, 1, 2));
    EXPECT_NEAR(count, 4000, 250);
  }
  EXPECT_TRUE(random_permutation(0, generator).empty());
}

}  // namespace
}  // namespace cohort::test
