// Checkpoints of what is on a GPU. The suites of resume_test.cpp run here too.

#include "checkpoint/scratch.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

[[maybe_unused]] const Device device = tested_device = Device::cuda;

using GpuCheckpoint = WithDirectory;

TEST_F(GpuCheckpoint, ArraysOfAnyStridesAndSizeMoveBetweenDevices) {
  const Tensor large = Tensor::arange(1'500'000);
  const Tensor matrix = reshape(Tensor::arange(6, DType::float32), {2, 3});
  Checkpointer saving(world(), directory);
  saving.add_array("large", placed(large), StateScope::per_rank);
  saving.add_array("strided", transpose(placed(matrix), 0, 1));
  saving.save("a");

  const Tensor on_host = Tensor::zeros(large.shape(), DType::int64);
  const Tensor on_gpu = placed(Tensor::zeros({2, 3}, DType::float64));
  Checkpointer loading(world(), directory);
  loading.add_array("large", on_host, StateScope::per_rank);
  loading.add_array("strided", transpose(on_gpu, 0, 1).mutable_view());
  loading.load("a");
  EXPECT_TRUE(is_near(on_host, large, 0));
  EXPECT_EQ(values_of(on_gpu), values_of(matrix));
}

}  // namespace
}  // namespace cohort::test
