#include <ATen/ops/arange.h>

#include <cohort/libtorch/tensor.hpp>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

TEST(TorchCollectives, Reduce) {
  const at::Tensor values = at::arange(4);
  all_reduce(world(), values);
  EXPECT_EQ(libtorch::to_cohort(values).to_vector<int>()[1], world().size());
}

}  // namespace
}  // namespace cohort::test
