#pragma once

#include "support/gpu_test.hpp"
#include "support/tensor_checks.hpp"

namespace cohort::test {

using Tensors = std::vector<Tensor>;

/// A GPU sums in another order, and has its own math library.
inline double tolerance_for(DType dtype) { return dtype == DType::float32 ? 1e-4 : 1e-11; }

/// Runs `compute` on each device, from the same random seed, and compares the results. Computing
/// them on the GPU must not make the host wait.
inline void expect_same(const std::function<Tensors(Device)>& compute) {
  manual_seed(7);
  const Tensors expected = compute(Device::cpu);
  manual_seed(7);
  const std::int64_t waits = host_synchronizations();
  const Tensors actual = compute(Device::cuda);
  EXPECT_EQ(host_synchronizations(), waits) << "the host waited for the GPU";
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    EXPECT_EQ(actual[i].device(), Device::cuda) << "result " << i;
    EXPECT_TRUE(is_near(actual[i], expected[i], tolerance_for(expected[i].dtype())))
        << "result " << i;
  }
}

/// `result`, and the gradients that a random weighing of it gives the leaves.
inline Tensors with_gradients(const Tensor& result, const Tensors& leaves) {
  result.backward(Tensor::randn(result.shape(), result.dtype(), result.device()));
  Tensors all{result};
  for (const Tensor& leaf : leaves) all.push_back(leaf.grad());
  return all;
}

/// Integers from 0 to `bound` - 1.
inline Tensor random_indices(const Shape& shape, double bound, Device device) {
  return cast(Tensor::uniform(shape, 0, bound, DType::float64, device), DType::int32);
}

/// Runs each test in float32 and in float64.
class InBothPrecisions : public ::testing::TestWithParam<DType> {
 protected:
  static DType dtype() { return GetParam(); }

  static Tensor leaf(const Shape& shape, Device device, double low = -2) {
    return Tensor::uniform(shape, low, 2, dtype(), device).set_requires_grad();
  }
};

#define RUN_IN_BOTH_PRECISIONS(Suite)                                                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(DType::float32, DType::float64), \
                           [](const auto& test) { return to_string(test.param); })

}  // namespace cohort::test
