// What is particular to data parallelism on a GPU. The suites of tests/data_parallel run here too.

#include <cohort/autograd/autograd.hpp>
#include <cohort/data_parallel/sharded_optimizer.hpp>
#include <cohort/data_parallel/sync_params.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/sgd.hpp>

#include "gpu/copy.hpp"
#include "gpu/gpu.hpp"
#include "support/gpu_test.hpp"
#include "support/mpi_test.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

using testing::Each;
using testing::FloatNear;
using testing::HasSubstr;

[[maybe_unused]] const Device device = tested_device = Device::cuda;

float mean_rank() { return static_cast<float>(world().size() - 1) / 2; }

void backward(const DistributedDataParallel& ddp, double value) {
  sum(ddp(placed(Tensor::full({1, 4}, value)))).backward();
}

TEST(GpuTraining, AModelMaySpanTheHostAndTheGpu) {
  const nn::Linear first(4, 4, {.bias = false});
  const nn::Linear second(4, 1, {.bias = false});
  first.weight().detach().fill(1);
  second.weight().detach().fill(1);
  const nn::Sequential model(
      first, [](const Tensor& x) { return placed(x); }, placed(second));
  const DistributedDataParallel ddp(world(), model);
  sum(ddp(Tensor::full({1, 4}, me()))).backward();
  EXPECT_THAT(first.weight().grad().to_vector<float>(), Each(FloatNear(mean_rank(), 1e-6)));
  EXPECT_THAT(second.weight().grad().to_vector<float>(), Each(FloatNear(4 * mean_rank(), 1e-5)));
}

TEST(GpuTraining, ModelsMustBeOnTheSameDevices) {
  REQUIRE_RANKS(2);
  const nn::Linear other(4, 2);
  if (me() == 1) placed(other);
  EXPECT_THAT(thrown_by<MismatchError>([&] { sync_params(world(), other, 0); }),
              HasSubstr("'weight' float32[2, 4] on a GPU"));
}

TEST(GpuTraining, DriftShowsOnceASampleHasArrived) {
  REQUIRE_RANKS(2);
  const nn::Linear model(4, 2);
  const View kept = placed(model).bias().detach().mutable_view();
  const DistributedDataParallel ddp(world(), model);
  detail::gpu::fill(kept, me());
  const auto passes = [&] {
    for (int pass = 0; pass < 2; ++pass) {
      backward(ddp, 1);
      cuda::synchronize();
    }
  };
  EXPECT_THAT(thrown_by<MismatchError>(passes), HasSubstr("'bias' differs"));
  sync_params(world(), model, 0);
  passes();
}

TEST(GpuTraining, ACollectiveWithinBackwardHasOnePlaceAmongTheBuckets) {
  const Tensor count = placed(Tensor::ones({3}));
  const auto counting = [&](const Tensor& x) {
    return autograd::on_backward(x, [&] { all_reduce(world(), count); });
  };
  const nn::Sequential model(nn::Linear(4, 8), counting, nn::Linear(8, 8), nn::Linear(8, 8));
  const DistributedDataParallel ddp(world(), placed(model), {.bucket_bytes = 64});
  for (int pass = 0; pass < 3; ++pass) backward(ddp, 1);
  EXPECT_THAT(count.to_vector<double>(), Each(std::pow(world().size(), 3)));
  EXPECT_THAT(model.parameters().back().grad().to_vector<float>(), Each(FloatNear(3, 1e-5)));
}

TEST(GpuTraining, RunsOnTheCallersStreamAndKeepsItsMemorySteady) {
  const detail::gpu::OwnedStream own;
  const cuda::StreamGuard guard(own.get(), {.ordered = false});
  const nn::Linear model(4, 300);
  model.weight().detach().fill(0);
  const DistributedDataParallel ddp(world(), placed(model), {.bucket_bytes = 64});
  ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 1});
  std::size_t warm = 0;
  for (int step = 0; step < 6; ++step) {
    if (step == 3) warm = cuda::memory_statistics().bytes_in_use;
    optimizer.zero_grad();
    backward(ddp, me());
    optimizer.step();
  }
  EXPECT_EQ(cuda::memory_statistics().bytes_in_use, warm);
  EXPECT_THAT(model.weight().to_vector<float>(), Each(FloatNear(-6 * mean_rank(), 1e-5)));
}

}  // namespace
}  // namespace cohort::test
