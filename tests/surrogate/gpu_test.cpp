#include <cuda_runtime_api.h>

#include "gpu/gpu.hpp"
#include "support/gpu_test.hpp"
#include "surrogate/trainers.hpp"

namespace cohort::test {
namespace {

Trainer trainer_on(Device device) {
  return Trainer::from_json(world(), described(fmt::format(R"("dtype": "float64", "device": "{}",
      "max_grad_norm": 0.5, "model": {{"hidden": [9], "activation": "silu"}})",
                                                           to_string(device))));
}

TEST(GpuSurrogate, TheModelAndTheArraysMayEachBeOnEitherDevice) {
  Trainer reference = trainer_on(Device::cpu);
  train_for(reference, 3);
  const Tensor expected = answers_of(reference);
  for (const Device model : {Device::cpu, Device::cuda}) {
    for (const Device arrays : {Device::cpu, Device::cuda}) {
      // With the samples last in memory.
      const auto moved = [&](const Tensor& x) {
        return transpose(transpose(x, 0, -1).clone().to(arrays), 0, -1);
      };
      Trainer trainer = trainer_on(model);
      for (int step = 0; step < 3; ++step)
        Batch::drawn(23, step).share().with(moved).train(trainer);
      const Batch batch = Batch::drawn(7, 1000).with(moved);
      trainer.predict({{batch.t, 0}, {batch.p, 0}}, {{batch.q, 0}, {batch.rain, 0}});
      EXPECT_TRUE(is_near(batch.outputs(), expected, 1e-9));
      EXPECT_TRUE(is_near(answers_of(Predictor(trainer)), expected, 1e-9));
    }
  }
}

TEST(GpuSurrogate, TheStatisticsFollowTheDataAsOnTheHost) {
  const auto answers_on = [](Device device) {
    Trainer trainer = trainer_on(device);
    for (int step = 0; step < 26; ++step) {
      // Once after the model has learnt something, which is then kept.
      const double amplitude = step < 13 ? 0.25 : 1;
      Batch::drawn(23, step).share().scaled(amplitude).train(trainer);
    }
    return answers_of(trainer);
  };
  EXPECT_TRUE(is_near(answers_on(Device::cuda), answers_on(Device::cpu), 1e-9));
}

TEST(GpuSurrogate, SavesMoveBetweenDevicesAndBadValuesAreFound) {
  const SharedDirectory directory;
  Trainer gpu = trainer_on(Device::cuda);
  train_for(gpu, 2);
  gpu.save(directory / "a");
  Trainer cpu = trainer_on(Device::cpu);
  cpu.load(directory / "a");
  train_for(cpu, 2);
  cpu.save(directory / "a");
  gpu.load(directory / "a");

  const Batch batch = Batch::drawn(4, 1).with([](const Tensor& x) { return x.to(Device::cuda); });
  if (is_last_rank()) batch.rain.fill(NAN);
  expect_last_rank_fails<ArgumentError>("target 'rain' has nan", [&] { batch.train(gpu); });
  train_for(cpu, 1);
  train_for(gpu, 1);
  EXPECT_TRUE(is_near(answers_of(gpu), answers_of(cpu), 1e-9));
  EXPECT_REFUSED(ArgumentError, batch.predicted_by(Predictor(directory / "a")), "is on a GPU");
}

TEST(GpuSurrogate, FollowsTheStreamsOfTheArrays) {
  Trainer trainer = trainer_on(Device::cuda);
  train_for(trainer, 1);
  const Tensor expected = answers_of(trainer);
  detail::gpu::bind();
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  {
    const Batch source = Batch::drawn(7, 1000);
    const Batch batch = source.with(
        [](const Tensor& x) { return Tensor::zeros(x.shape(), x.dtype(), Device::cuda); });
    cuda::synchronize();
    std::array<View, 4> views;
    {
      const cuda::StreamGuard guard({stream}, {.ordered = false});
      batch.t.copy_from(source.t);
      batch.p.copy_from(source.p);
      views = {batch.t.mutable_view(), batch.p.mutable_view(), batch.q.mutable_view(),
               batch.rain.mutable_view()};
    }
    trainer.predict({{views[0], 0}, {views[1], 0}}, {{views[2], 0}, {views[3], 0}});
    const cuda::StreamGuard guard({stream}, {.ordered = false});
    EXPECT_TRUE(is_near(batch.outputs(), expected));
  }
  EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
}

}  // namespace
}  // namespace cohort::test
