#include <cohort/core/cuda.hpp>
#include <cohort/nn/linear.hpp>
#include <cohort/optim/sgd.hpp>

#include "support/tensor_checks.hpp"

namespace cohort::test {
namespace {

TEST(NoGpu, AskingForOneIsAnErrorAndTheCpuStillTrains) {
  EXPECT_FALSE(cuda::is_available());
  EXPECT_EQ(cuda::device_count(), 0);
  const nn::Linear model(1, 1);
  EXPECT_REFUSED(DeviceError, model.to(Device::cuda), "Device::cuda: needs a GPU, but");
  EXPECT_REFUSED(DeviceError, Tensor::zeros({2}, DType::float32, Device::cuda), "needs a GPU, but");
  EXPECT_REFUSED(DeviceError, cuda::set_device(0), "cuda::set_device: needs a GPU, but");
  EXPECT_REFUSED(DeviceError, cuda::synchronize(), "needs a GPU, but");
  EXPECT_REFUSED(DeviceError, cuda::StreamGuard{Stream{}}, "needs a GPU, but");

  optim::Sgd optimizer(model.parameters(), {.lr = 0.2});
  const Tensor x = Tensor::from({-1.F, 1.F}, {2, 1});
  for (int step = 0; step < 50; ++step) {
    optimizer.zero_grad();
    mse_loss(model(x), 3 * x).backward();
    optimizer.step();
  }
  EXPECT_NEAR(model.weight().item(), 3, 1e-4);
}

}  // namespace
}  // namespace cohort::test
