// When training calls the simulated NCCL, and that it never waits for it.

#include <cohort/autograd/autograd.hpp>
#include <cohort/data_parallel/sharded_optimizer.hpp>
#include <cohort/data_parallel/sync_batch_norm.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/adam.hpp>

#include "core/async/progress.hpp"
#include "gpu/nccl_checks.hpp"
#include "simulator/nccl.hpp"
#include "simulator/simulator.hpp"
#include "support/gpu_test.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

namespace nccl = simulator::nccl;
using testing::HasSubstr;

template <class... Layers>
nn::Sequential on_gpu(const Layers&... layers) {
  nn::Sequential model(layers...);
  model.to(Device::cuda);
  return model;
}

Tensor batch() { return Tensor::randn({4, 8}).to(Device::cuda); }

/// With every NCCL kernel stalled, a step that waited for the GPU would never end.
template <class Optimizer, class Clip>
void expect_steps_never_wait(const DistributedDataParallel& ddp, Optimizer optimizer, Clip clip) {
  const auto step = [&] {
    optimizer.zero_grad();
    ddp.set_sample_count(4 + world().rank());
    mean(pow(ddp(Tensor::from(std::vector{1, 2, 3, world().rank()}).to(Device::cuda)), 2))
        .backward();
    clip(optimizer);
    optimizer.step();
  };
  const auto loads = simulator::lazy_loads();
  step();
  EXPECT_EQ(simulator::lazy_loads(), loads) << "a kernel was loaded while NCCL might have run";
  cuda::synchronize();
  barrier(world());
  nccl::set_stalled(true);
  const auto before = host_synchronizations();
  for (int i = 0; i < 3; ++i) step();
  EXPECT_EQ(host_synchronizations(), before);
  nccl::set_stalled(false);
  for (const auto& [name, tensor] : ddp.module().state_dict()) {
    std::vector<float> roots = tensor.template to_vector<float>();
    broadcast(world(), roots, 0);
    EXPECT_EQ(roots, tensor.template to_vector<float>()) << name;
  }
}

TEST(NcclTraining, AStepNeverWaitsForTheGpu) {
  for (int variant = 0; variant < 3; ++variant) {
    SCOPED_TRACE(variant);
    const auto model = on_gpu(nn::Embedding(9, 8, {.sparse = true}), nn::Linear(8, 8),
                              SyncBatchNorm(8), nn::ReLU(), nn::Linear(8, 8), nn::BatchNorm1d(8));
    const DistributedDataParallel ddp(
        world(), model,
        {.bucket_bytes = 64, .hook = variant == 2 ? bfloat16_compression : CommunicationHook()});
    if (variant == 0) {
      expect_steps_never_wait(ddp, ShardedOptimizer(ddp, optim::AdamOptions{}),
                              [](auto& optimizer) { optimizer.clip_grad_norm(1); });
    } else {
      expect_steps_never_wait(ddp, optim::Adam(model.parameters(), {}),
                              [&](auto&) { optim::clip_grad_norm(model.parameters(), 1); });
    }
  }
}

TEST(NcclTraining, BucketsAreLaunchedWhileBackwardRuns) {
  for (const bool with_norm : {false, true}) {
    std::int64_t midway = 0;
    const auto spy = [&](const Tensor& x) {
      return autograd::on_backward(x, [&] {
        // Any collective on the GPU comes after the buckets that are due.
        all_reduce(world(), Tensor::zeros({0}, DType::float32, Device::cuda));
        midway = nccl::calls_of("ncclAllReduce");
      });
    };
    const auto model = with_norm
                           ? on_gpu(nn::Linear(8, 8), spy, SyncBatchNorm(8, {.affine = false}),
                                    nn::Linear(8, 8), nn::Linear(8, 8))
                           : on_gpu(nn::Linear(8, 8), spy, nn::Linear(8, 8), nn::Linear(8, 8));
    const DistributedDataParallel ddp(world(), model, {.bucket_bytes = 288});
    const Tensor loss = sum(ddp(batch()));
    const auto before = nccl::calls_of("ncclAllReduce");
    loss.backward();
    const int norms = with_norm ? 1 : 0;
    EXPECT_EQ(midway - before, 2 + norms);
    EXPECT_EQ(nccl::calls_of("ncclAllReduce") - before, 3 + norms);
  }
}

TEST(NcclTraining, BucketsNeedNoRoundBetweenHosts) {
  constexpr std::size_t count = 5;
  Reducer reducer(world(), std::vector(count, GradientInfo{"", DType::float32, {16}}),
                  {.bucket_bytes = 64, .device = Device::cuda});
  const Tensor values = Tensor::ones({16}, DType::float32, Device::cuda);
  reducer.begin();
  reducer.submit(count - 1, values.view());
  all_reduce(world(), values, ReduceOp::average);  // Follows the first bucket, and so the opening.
  const auto before = nccl::calls_of("ncclAllReduce");
  // Rank 0 launches all the others while the rest are held up in a barrier.
  if (world().rank() != 0) barrier(world());
  for (std::size_t i = count - 1; i-- > 0;) reducer.submit(i, values.view());
  detail::wait_until([&] { return nccl::calls_of("ncclAllReduce") - before == count - 1; });
  if (world().rank() == 0) barrier(world());
  reducer.finish();
  EXPECT_THAT(reducer.gradient(0).to_vector<float>(), testing::Each(testing::FloatNear(1, 1e-6)));
}

TEST(NcclTraining, ShardingScattersAndGathersEachBucket) {
  const auto model = on_gpu(nn::Linear(8, 7), nn::Linear(7, 9));
  const DistributedDataParallel ddp(world(), model, {.bucket_bytes = 200});
  ShardedOptimizer optimizer(ddp, optim::AdamOptions{});
  const auto calls = [] {
    return std::array{nccl::calls_of("ncclReduceScatter"), nccl::calls_of("ncclAllGather"),
                      nccl::calls_of("ncclAllReduce")};
  };
  const auto before = calls();
  sum(ddp(batch())).backward();
  optimizer.step();
  EXPECT_EQ(calls(), (std::array{before[0] + 2, before[1] + 2, before[2]}));
}

TEST(NcclTraining, ARankThatStallsWithinBackwardIsNamed) {
  const Group group = Runtime(world().mpi_comm(), {.timeout = std::chrono::seconds(1)}).world();
  const auto stall = [](const Tensor& x) {
    return autograd::on_backward(x, [] {
      if (world().rank() == 1) barrier(world());
    });
  };
  const DistributedDataParallel ddp(group, on_gpu(nn::Linear(8, 8), stall, nn::Linear(8, 8)),
                                    {.bucket_bytes = 64});
  EXPECT_THAT(thrown_by<TimeoutError>([&] { sum(ddp(batch())).backward(); }),
              HasSubstr("for rank 1"));
  if (world().rank() != 1) barrier(world());
  thrown_by<Error>([&] { sum(ddp(batch())).backward(); });
  clear_aftermath("timed out");
}

}  // namespace
}  // namespace cohort::test
