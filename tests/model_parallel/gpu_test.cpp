#include "support/gpu_test.hpp"

#include <cohort/nn/embedding.hpp>

#include "autograd/copy_on_write.hpp"
#include "gpu/gpu.hpp"
#include "model_parallel/cluster.hpp"
#include "model_parallel/random_graph.hpp"

namespace cohort::test {
namespace {

using testing::ElementsAre;

Tensor on_gpu(const Values& values) {
  return Tensor::from(values).to(Device::cuda).set_requires_grad();
}

IN_ALL_SETTINGS(OnGpu);

TEST_P(OnGpu, RandomGraphsGiveTheGradientsOfOneProcessOnTheHost) {
  expect_single_process_gradients(agent, 4, Device::cuda);
}

TEST_P(OnGpu, GradientsReturnToTheDeviceAndSurviveAStep) {
  constexpr Function<Tensor(TensorRef, Tensor)> scale_and_step{"scale_and_step"};
  agent.define(scale_and_step, [](const TensorRef& weight, const Tensor& x) {
    Tensor y = weight.local_value() * x;
    const auto locked = weight.write();
    detail::autograd::copy_before_write({&*locked, 1});
    locked->fill(0);
    return y;
  });
  agent.start();
  const TensorRef weight = share(on_gpu({2, 3}))[next];
  const detail::gpu::OwnedStream stream;
  const cuda::StreamGuard guard(stream.get());
  const Tensor x = on_gpu({5, 7});
  const AutogradContext context(agent);
  context.backward(sum(agent.call(next, scale_and_step, weight, x) * x));
  EXPECT_EQ(context.gradient(x).device(), Device::cuda);
  EXPECT_THAT(values_of(context.gradient(x)), ElementsAre(20, 42));
  EXPECT_THAT(values_of(context.gradient(weight)), ElementsAre(25, 49));
}

TEST_P(OnGpu, TablesGetSparseGradients) {
  constexpr Function<Tensor(Tensor)> look_up{"look_up"};
  constexpr Function<bool()> is_sparse_on_gpu{"is_sparse_on_gpu"};
  const nn::Embedding table(5, 1, {.sparse = true});
  table.to(Device::cuda);
  agent.define(look_up, [table](const Tensor& indices) { return table(indices.to(Device::cuda)); });
  agent.define(is_sparse_on_gpu, [table] {
    const Gradient gradient = context_gradient(table.weight());
    return gradient.is_sparse() && gradient.rows.device() == Device::cuda;
  });
  const auto tables = share(table.weight());
  agent.start();
  const AutogradContext context(agent);
  context.backward({sum(agent.call(next, look_up, Tensor::from({4, 1, 4}))),
                    sum(tables[next].to_here(rpc::rows({1, 0})))});
  EXPECT_TRUE(agent.call(next, is_sparse_on_gpu));
  EXPECT_THAT(values_of(context.gradient(tables[next])), ElementsAre(1, 2, 0, 0, 2));
}

}  // namespace
}  // namespace cohort::test
