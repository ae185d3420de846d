// LibTorch's tensors as arrays and as objects.

#include <map>

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>

#include <cohort/autograd/ops.hpp>
#include <cohort/serial/serial.hpp>

#include "libtorch/checks.hpp"

namespace cohort::test {
namespace {

using libtorch::to_cohort;
using libtorch::to_torch;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class TorchTensor : public testing::Test, protected Ring {
 protected:
  const double ranks_sum = size * (size - 1) / 2.0;
};

at::Tensor counting(at::IntArrayRef shape) {
  return placed(at::arange(c10::multiply_integers(shape), at::kDouble).view(shape).clone());
}

at::Tensor round_trip(const at::Tensor& tensor) {
  return serial::decode<at::Tensor>(serial::encode(tensor));
}

TEST_F(TorchTensor, ConvertsEveryDtype) {
  for (int code = 0; code < detail::dtype_count; ++code) {
    const auto dtype = static_cast<DType>(code);
    const at::Tensor ones = placed(at::full({2}, 1).to(to_torch(dtype)));
    EXPECT_EQ(to_cohort(ones).dtype(), dtype);
    EXPECT_EQ(ones.element_size(), size_of(dtype));
    EXPECT_EQ(ones.is_floating_point(), is_floating(dtype));
    EXPECT_TRUE(round_trip(ones).view(at::kByte).equal(ones.view(at::kByte)));
    if (!is_complex(dtype)) {
      EXPECT_THAT(numbers_of(ones), ElementsAre(1, 1));
    }
  }
}

TEST_F(TorchTensor, SharesMemoryAndKeepsItAlive) {
  at::Tensor matrix = counting({2, 3});
  const Tensor column = to_cohort(matrix.select(1, 2));
  column.fill(7);
  EXPECT_THAT(numbers_of(matrix), ElementsAre(0, 1, 7, 3, 4, 7));
  const auto memory = matrix.storage().getWeakStorageImpl();
  matrix.reset();
  EXPECT_FALSE(memory.expired());

  Tensor ours = Tensor::zeros({3});
  const std::weak_ptr<std::byte> block = ours.storage()->block().data;
  at::Tensor theirs = to_torch(ours).add_(2);
  EXPECT_THAT(ours.to_vector<int>(), Each(2));
  ours = {};
  EXPECT_FALSE(block.expired());
  theirs.reset();
  EXPECT_TRUE(block.expired());

  Numbers plain{1, 2, 3, 4};
  to_torch(View(plain.data(), {2}, {2})).neg_();
  EXPECT_THAT(plain, ElementsAre(-1, 2, -3, 4));
  EXPECT_THAT(thrown_by<ArgumentError>([&] { to_torch(View(&plain[3], {4}, {-1})); }),
              HasSubstr("negative strides"));
}

TEST_F(TorchTensor, FollowsWhenCohortsStorageMoves) {
  const Tensor ours = Tensor::zeros({4});
  const at::Tensor of_tensor = to_torch(ours).slice(0, 1, 2);
  const at::Tensor of_view = to_torch(slice(ours, 0, 2, 4).mutable_view());
  for (int move = 0; move < 2; ++move) {
    ours.storage()->relocate(default_allocator(Device::cpu).allocate(ours.layout().nbytes()));
    of_tensor.add_(1);
    of_view.add_(2);
  }
  EXPECT_THAT(ours.to_vector<int>(), ElementsAre(0, 2, 4, 4));
}

TEST_F(TorchTensor, PassesToEveryCollective) {
  const auto mine = [&](std::int64_t count) {
    return placed(at::full({count}, rank, at::kDouble));
  };
  const at::Tensor ranks = counting({size});

  const at::Tensor matrix = placed(at::full({2, 3}, rank, at::kFloat));
  all_reduce(world(), matrix.select(1, 1));
  EXPECT_THAT(numbers_of(matrix), ElementsAre(rank, ranks_sum, rank, rank, ranks_sum, rank));

  at::Tensor data = mine(2);
  broadcast(world(), data, size - 1);
  EXPECT_THAT(numbers_of(data), Each(size - 1));
  data = mine(2);
  reduce(world(), data, 0);
  EXPECT_THAT(numbers_of(data), Each(rank == 0 ? ranks_sum : rank));

  data = mine(size);
  all_gather(world(), mine(1), data);
  EXPECT_TRUE(data.equal(ranks));
  data = mine(size);
  gather(world(), mine(1), data, 0);
  EXPECT_TRUE(data.equal(rank == 0 ? ranks : mine(size)));
  all_to_all(world(), mine(1).expand({size}), data);
  EXPECT_TRUE(data.equal(ranks));

  data = mine(1);
  scatter(world(), ranks * 2, data, 0);
  EXPECT_THAT(numbers_of(data), ElementsAre(2 * rank));
  reduce_scatter(world(), ranks, data);
  EXPECT_THAT(numbers_of(data), ElementsAre(size * rank));

  const at::Tensor letter = mine(3);
  const Future<void> sent = send_async(world(), letter, next);
  data = mine(3);
  EXPECT_EQ(recv(world(), data, previous), previous);
  sent.wait();
  EXPECT_THAT(numbers_of(data), Each(previous));

  const std::vector<at::Tensor> several{mine(2), mine(6).view({2, 3}).t().to(at::kBFloat16)};
  all_reduce_coalesced_async(world(), several).wait();
  EXPECT_THAT(numbers_of(several[1]), Each(ranks_sum));
  several[0].fill_(rank);
  broadcast_coalesced(world(), std::vector(several), 0);
  EXPECT_THAT(numbers_of(several[0]), Each(0));
}

TEST_F(TorchTensor, LivesUntilItsCollectiveEnds) {
  REQUIRE_RANKS(2);
  at::Tensor data = placed(at::full({100000}, 1.0));
  const auto memory = data.storage().getWeakStorageImpl();
  int go = 0;
  if (rank == 1) recv(world(), go, 0);
  const Future<void> done = all_reduce_async(world(), data);
  if (rank == 0) {
    data.reset();
    EXPECT_FALSE(memory.expired());
    send(world(), go, 1);
  }
  done.wait();
  if (rank != 0) {
    EXPECT_THAT(numbers_of(data), Each(size));
  }
}

TEST_F(TorchTensor, FollowsLibTorchsCurrentStream) {
  if (!on_gpu()) GTEST_SKIP() << "the host has no streams";
  const c10::StreamGuard guard(side_stream());
  for (int round = 1; round <= 3; ++round) {
    const at::Tensor values = torch_vector({1.0 * round * rank});
    const at::Tensor summed = late(values);
    all_reduce(world(), summed);
    EXPECT_EQ((summed + 1).item<double>(), round * ranks_sum + 1);
    EXPECT_EQ(all_gather_object(world(), late(values))[next].item<double>(), round * next);
    EXPECT_EQ(to_torch(to_cohort(late(values)).clone()).item<double>(), round * rank);
  }
}

TEST_F(TorchTensor, CountsOnlyWritesAsNewVersions) {
  const at::Tensor weight = torch_leaf({3});
  const at::Tensor square = weight * weight;
  all_gather(world(), weight, counting({size}));
  square.backward({}, /*retain_graph=*/true);
  EXPECT_THAT(numbers_of(weight.grad()), ElementsAre(6));
  all_reduce(world(), weight);
  EXPECT_THAT(thrown_by<c10::Error>([&] { square.backward(); }), HasSubstr("inplace operation"));

  const c10::InferenceMode inference;
  const at::Tensor unversioned = placed(at::full({1}, 1.0));
  all_reduce(world(), unversioned);
  EXPECT_THAT(numbers_of(unversioned), ElementsAre(size));
}

TEST_F(TorchTensor, IsRefusedOnAllRanksIfItIsNoPlainArray) {
  const at::Tensor plain = counting({2});
  const std::map<std::string, at::Tensor> unfit{
      {"undefined", at::Tensor()},
      {"to_dense", plain.to_sparse()},
      {"resolve_conj", plain.to(at::kComplexDouble).conj()},
      {"resolve_neg", plain._neg_view()},
      {"Float8_e5m2", plain.to(at::kFloat8_e5m2)},
      {"meta", at::empty({2}, at::TensorOptions(at::kMeta))},
      {"dimensions", plain.view({1, 1, 1, 1, 1, 1, 1, 1, 2})},
      {"overlap", counting({1}).expand({2})}};
  for (const auto& entry : unfit) {
    EXPECT_THAT(thrown_by<Error>([&] { all_reduce(world(), rank == 0 ? entry.second : plain); }),
                HasSubstr(entry.first));
  }
  EXPECT_THAT(numbers_of(plain), ElementsAre(0, 1));
}

struct Batch {
  at::Tensor large;
  std::map<std::string, std::vector<at::Tensor>> extras;
};

TEST_F(TorchTensor, TravelsInsideObjects) {
  const Batch mine{counting({300, 200}).t() + rank, {{"two", {torch_leaf({1.0 * rank}), {}}}}};
  const std::vector<Batch> all = all_gather_object(world(), mine);
  for (int from = 0; from < size; ++from) {
    EXPECT_TRUE(all[from].large.equal(counting({300, 200}).t() + from));
    const std::vector<at::Tensor>& two = all[from].extras.at("two");
    EXPECT_THAT(numbers_of(two[0]), ElementsAre(from));
    EXPECT_FALSE(two[0].requires_grad());
    EXPECT_FALSE(two[1].defined());
  }

  std::vector<at::Tensor> list(rank == 0 ? size : 0, counting({5000}));
  EXPECT_TRUE(scatter_object_list(world(), list, 0).equal(counting({5000})));
  broadcast_object_list(world(), list, 0);
  EXPECT_TRUE(list.at(size - 1).equal(counting({5000})));
  EXPECT_EQ(gather_object(world(), list[0], 0).size(), rank == 0 ? size : 0);
}

TEST_F(TorchTensor, KeepsItsValuesAsAnObjectInAnyForm) {
  const at::Tensor complex = counting({3}) * c10::complex<double>(1, 2);
  for (const at::Tensor& tensor :
       {complex.conj(), counting({3})._neg_view(), counting({1}).expand({4}), counting({0, 3}),
        counting({}), counting({1, 1, 2, 1, 1, 1, 1, 1, 3})}) {
    EXPECT_TRUE(round_trip(tensor).equal(tensor));
  }
  const at::Tensor sparse = counting({100, 100}).to_sparse();
  const at::Tensor arrived = all_gather_object(world(), sparse)[next];
  EXPECT_TRUE(arrived.is_sparse() && arrived.is_coalesced());
  EXPECT_FALSE(round_trip(sparse.t()).is_coalesced());
  EXPECT_TRUE(arrived.to_dense().equal(sparse.to_dense()));
  EXPECT_THAT(thrown_by<ArgumentError>([] { round_trip(counting({2}).to(at::kMeta)); }),
              HasSubstr("meta"));
}

TEST_F(TorchTensor, SurvivesDamageToItsBytes) {
  const std::vector<std::byte> bytes =
      serial::encode(std::vector{counting({2, 2}).to_sparse(), counting({3}) > 0});
  int refused = 0;
  for (std::size_t place = 0; place < bytes.size(); ++place) {
    for (const int change : {1, 4, 0x80}) {
      std::vector<std::byte> damaged = bytes;
      damaged[place] ^= static_cast<std::byte>(change);
      try {
        for (const at::Tensor& tensor : serial::decode<std::vector<at::Tensor>>(damaged)) {
          if (tensor.defined() && tensor.is_sparse()) {
            EXPECT_GE(tensor._indices().min().item<std::int64_t>(), 0);
            EXPECT_LT(tensor._indices().max().item<std::int64_t>(), 7);
          }
        }
      } catch (const DecodeError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace cohort::test
