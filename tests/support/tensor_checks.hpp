#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <vector>

#include <cohort/autograd/autograd.hpp>

/// Expects `statement` to throw `Type` with `text` in its message.
#define EXPECT_REFUSED(Type, statement, text) \
  EXPECT_THAT([&] { statement; }, ::testing::ThrowsMessage<Type>(::testing::HasSubstr(text)))

namespace cohort::test {

using Values = std::vector<double>;

inline Values values_of(const Tensor& tensor) { return tensor.to_vector<double>(); }

/// A float64 leaf that requires a gradient.
inline Tensor variable(const Shape& shape, double low = -2, double high = 2) {
  return Tensor::uniform(shape, low, high, DType::float64).set_requires_grad();
}

/// The same dtype and shape, and values within `tolerance`, which is relative for those above 1.
inline ::testing::AssertionResult is_near(const Tensor& actual, const Tensor& expected,
                                          double tolerance = 1e-12) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure()
           << to_string(actual.layout()) << " instead of " << to_string(expected.layout());
  }
  const Values got = values_of(actual);
  const Values wanted = values_of(expected);
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (!(std::abs(got[i] - wanted[i]) <= tolerance * std::max(1.0, std::abs(wanted[i])))) {
      return ::testing::AssertionFailure() << got[i] << " instead of " << wanted[i] << " at " << i;
    }
  }
  return ::testing::AssertionSuccess();
}

/// Compares what backward gives each float64 leaf with central differences of `function`, whose
/// results are weighed at random so that errors cannot cancel.
inline ::testing::AssertionResult matches_differences(const std::vector<Tensor>& leaves,
                                                      const std::function<Tensor()>& function) {
  for (const Tensor& leaf : leaves) set_gradient(leaf, {});
  const Tensor result = function();
  const Tensor weights = Tensor::randn(result.shape(), result.dtype());
  result.backward(weights);

  const NoGrad no_grad;
  for (std::size_t number = 0; number < leaves.size(); ++number) {
    const Tensor& leaf = leaves[number];
    const Tensor original = leaf.clone();
    const auto shifted = [&](std::size_t element, double step) {
      Values values = values_of(original);
      values[element] += step;
      leaf.copy_from(Tensor::from(values, leaf.shape()));
      return sum(function() * weights).item();
    };
    Values slopes(static_cast<std::size_t>(leaf.numel()));
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      slopes[i] = (shifted(i, 1e-6) - shifted(i, -1e-6)) / 2e-6;
    }
    leaf.copy_from(original);
    if (auto near = is_near(leaf.grad(), Tensor::from(slopes, leaf.shape()), 1e-6); !near) {
      return near << " in the gradient of leaf " << number;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace cohort::test
