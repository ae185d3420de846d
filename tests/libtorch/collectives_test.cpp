// Collectives on LibTorch's tensors that have a history, and the tensors that a model may not have.

#include <functional>

#include <ATen/Functions.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/linear.h>

#include <cohort/libtorch/collectives.hpp>
#include <cohort/libtorch/data_parallel.hpp>

#include "libtorch/checks.hpp"

namespace cohort::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using TorchTensors = std::vector<at::Tensor>;

class TorchCollective : public testing::Test, protected Ring {
 protected:
  /// The same on every rank.
  static at::Tensor waves(at::IntArrayRef shape, int phase) {
    return placed((at::arange(c10::multiply_integers(shape), at::kDouble) + 7 * phase)
                      .sin()
                      .view(shape)
                      .clone());
  }

  /// Compares values, and first and second derivatives, with those of one process.
  void expect_like_serial(const std::function<at::Tensor(const at::Tensor&)>& collective,
                          const std::function<at::Tensor(const TorchTensors&, int)>& serial) const {
    const auto loss_of = [](const at::Tensor& result, int of) {
      return (result.pow(3) * waves(result.sizes(), of)).sum();
    };
    TorchTensors inputs(size);
    for (int of = 0; of < size; ++of) inputs[of] = waves({size, 2}, of).requires_grad_();
    at::Tensor total = 0 * at::stack(inputs).pow(2).sum();
    for (int of = 0; of < size; ++of) total = total + loss_of(serial(inputs, of), of);
    const TorchTensors slopes = torch::autograd::grad({total}, inputs, {}, true, true);
    at::stack(slopes).pow(2).sum().backward();

    const at::Tensor x = waves({size, 2}, rank).requires_grad_();
    const at::Tensor result = collective(x);
    EXPECT_TRUE(result.allclose(serial(inputs, rank)));
    const at::Tensor slope = torch::autograd::grad({loss_of(result, rank)}, {x}, {}, true, true)[0];
    EXPECT_TRUE(slope.allclose(slopes[rank]));
    slope.pow(2).sum().backward();
    EXPECT_TRUE(x.grad().allclose(inputs[rank].grad()));
  }

  static void expect_refusal(const at::Tensor& result) {
    EXPECT_THAT(thrown_by<StateError>([&] { result.sum().backward(); }),
                HasSubstr("autograd::all_reduce, all_gather"));
  }
};

TEST_F(TorchCollective, HasTheDerivativesOfOneProcess) {
  using T = const at::Tensor&;
  using All = const TorchTensors&;
  expect_like_serial([](T x) { return autograd::all_reduce(world(), x); },
                     [](All all, int) { return at::stack(all).sum(0); });
  expect_like_serial([&](T x) { return autograd::all_gather(world(), x.slice(0, rank)); },
                     [&](TorchTensors all, int) {
                       for (int of = 0; of < size; ++of) all[of] = all[of].slice(0, of);
                       return at::cat(all);
                     });
  expect_like_serial([](T x) { return autograd::reduce_scatter(world(), x, ReduceOp::average); },
                     [](All all, int of) { return at::stack(all).mean(0).slice(0, of, of + 1); });
  expect_like_serial([](T x) { return autograd::all_to_all(world(), x); },
                     [](All all, int of) { return at::stack(all).select(1, of); });
  expect_like_serial([](T x) { return autograd::broadcast(world(), x, 0); },
                     [](All all, int) { return all[0]; });
}

TEST_F(TorchCollective, BringsInRanksThatNeedNoGradient) {
  const at::Tensor x = torch_vector({1, 2}).to(at::kBFloat16).requires_grad_(rank == 0);
  autograd::broadcast(world(), x, 0).sum().backward();
  EXPECT_EQ(numbers_of(x.grad()), rank == 0 ? Numbers(2, size) : Numbers());
}

TEST_F(TorchCollective, TrainsUnderDataParallelismAsOneProcessDoes) {
  torch::nn::Linear model(3, 2);
  model->to(torch_device(), at::kDouble);
  const libtorch::DistributedDataParallel ddp(world(), model);
  const auto contrast = [](const at::Tensor& own, const at::Tensor& all) {
    return own.mm(all.t()).tanh().sum(1).mean();
  };
  TorchTensors batches(size);
  for (int of = 0; of < size; ++of) batches[of] = waves({2 * of + 1, 3}, of);
  const at::Tensor all = model(at::cat(batches));
  const at::Tensor expected = torch::autograd::grad({contrast(all, all)}, {model->weight})[0];

  ddp.set_sample_count(2 * rank + 1);
  const at::Tensor own = ddp(batches[rank]);
  contrast(own, autograd::all_gather(world(), own)).backward();
  EXPECT_TRUE(model->weight.grad().allclose(expected));
}

TEST_F(TorchCollective, APlainOneStopsABackwardPass) {
  const at::Tensor x = torch_leaf({1});
  const at::Tensor y = 2 * x;
  all_reduce(world(), y);
  expect_refusal(y);

  const at::Tensor field = x * torch_vector({1, 2, 3});
  const at::Tensor earlier_view = field.slice(0, 0, 2);
  broadcast(world(), field.slice(0, 0, 1), 0);
  expect_refusal(earlier_view);

  const at::Tensor all = torch_vector(Numbers(size));
  all_gather(world(), x, all);
  expect_refusal(all + x);
  EXPECT_THROW(torch::autograd::grad({(all + x).sum()}, {x}), StateError);

  const auto [result, parameter] = all_gather_object(world(), std::pair(2 * x, x)).back();
  expect_refusal(result + x);
  EXPECT_FALSE(parameter.requires_grad());
}

TEST_F(TorchCollective, APlainOneLeavesLoggingAndConstants) {
  const at::Tensor x = torch_leaf({1});
  for (const at::Tensor& loss : {(3 * x).sum(), (3 * x).squeeze()}) {
    all_reduce(world(), loss);
    loss.backward();
    all_reduce(world(), loss, ReduceOp::average);
    EXPECT_THAT(numbers_of(loss), ElementsAre(3 * size));
  }
  EXPECT_THAT(numbers_of(x.grad()), ElementsAre(6));

  broadcast(world(), x, 0);
  EXPECT_TRUE(x.is_leaf());
  const at::Tensor all = torch_vector(Numbers(size));
  all_gather(world(), x, all);
  all_gather(world(), x.detach(), all);
  EXPECT_FALSE(all.requires_grad());
  const at::NoGradGuard no_grad;
  all_gather(world(), x, all);
  EXPECT_FALSE(all.requires_grad());
  EXPECT_THAT(numbers_of(all), Each(1));
}

TEST_F(TorchCollective, NamesATensorThatItCannotTake) {
  const auto refusal = [](const at::Tensor& tensor, bool is_parameter) {
    torch::nn::Linear model(2, 2);
    model->to(torch_device());
    is_parameter ? model->register_parameter("odd", tensor, tensor.requires_grad())
                 : model->register_buffer("odd", tensor);
    return thrown_by<ArgumentError>([&] { libtorch::DistributedDataParallel(world(), model); });
  };
  const at::Tensor narrow = torch_vector({1, 2}).to(at::kFloat8_e4m3fn);
  const at::Tensor expanded = torch_vector({1, 2}).expand({3, -1});
  EXPECT_THAT(refusal(narrow, true), AllOf(HasSubstr("parameter 'odd'"), HasSubstr("convert")));
  EXPECT_THAT(refusal(narrow, false), AllOf(HasSubstr("buffer 'odd'"), HasSubstr("convert")));
  EXPECT_THAT(refusal(expanded, false), AllOf(HasSubstr("buffer 'odd'"), HasSubstr("clone()")));
  EXPECT_THAT(refusal(expanded.detach().requires_grad_(), true), HasSubstr("parameter 'odd'"));
  EXPECT_THAT(thrown_by<ArgumentError>([&] {
                all_reduce_coalesced(world(), TorchTensors{torch_vector({1}), narrow});
              }),
              HasSubstr("array 1 of the list"));
}

}  // namespace
}  // namespace cohort::test
