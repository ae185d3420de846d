#include <cohort/tensor/tensor.hpp>

#include <array>
#include <complex>

#include "support/tensor_checks.hpp"
#include "tensor/access.hpp"

namespace cohort::test {
namespace {

TEST(Tensor, FactoriesGiveTheirValuesAndDtypes) {
  EXPECT_EQ(values_of(Tensor::zeros({2})), (Values{0, 0}));
  EXPECT_EQ(values_of(Tensor::full({1, 2}, -3, DType::int8)), (Values{-3, -3}));
  EXPECT_EQ(Tensor::ones({}).item(), 1);
  EXPECT_TRUE(is_near(Tensor::arange(3), Tensor::from<std::int64_t>({0, 1, 2})));
  EXPECT_TRUE(is_near(Tensor::arange(2, DType::float32), Tensor::from({0.F, 1.F})));
  EXPECT_EQ(Tensor::arange(0).shape(), Shape{0});
}

TEST(Tensor, PrintsItsLayoutAndValues) {
  EXPECT_EQ(to_string(Tensor()), "undefined");
  EXPECT_EQ(to_string(Tensor::from({1.F, 0.1F, 3.F, 4.5F}, {2, 2})),
            "float32[2, 2] [[1, 0.1], [3, 4.5]]");
  EXPECT_EQ(to_string(Tensor::from(std::int64_t{1} << 60)), "int64[] 1152921504606846976");
  EXPECT_EQ(to_string(Tensor::from({true, false})), "bool[2] [true, false]");
  EXPECT_EQ(to_string(Tensor::from({std::complex(1.F, -2.F)})), "complex64[1] [1-2i]");
  EXPECT_EQ(to_string(Tensor::zeros({1 << 30, 0})), "float32[1073741824, 0] []");
  EXPECT_EQ(to_string(Tensor::arange(1001)), "int64[1001] [0, 1, 2, ..., 998, 999, 1000]");
  std::array<double, 3> memory{0.5, 1, 2};
  EXPECT_EQ(testing::PrintToString(Tensor::wrap(View(&memory[2], {2}, {-2}))),
            "float64[2] [2, 0.5]");
}

TEST(Tensor, FromCopiesAndWrapDoesNot) {
  std::array<double, 6> memory{0, 1, 2, 3, 4, 5};
  const View backwards(&memory[5], {3}, {-2});
  const Tensor copy = Tensor::from(backwards);
  const Tensor wrapped = Tensor::wrap(backwards);
  memory[3] = 30;
  EXPECT_EQ(values_of(copy), (Values{5, 3, 1}));
  EXPECT_EQ(values_of(wrapped), (Values{5, 30, 1}));
  wrapped.fill(7);
  EXPECT_EQ(memory, (std::array<double, 6>{0, 7, 2, 7, 4, 7}));
}

TEST(Tensor, CopyFromBroadcastsConvertsAndAllowsOverlap) {
  const Tensor square = Tensor::empty({2, 2});
  square.copy_from(std::vector{1, 2});
  EXPECT_EQ(values_of(square), (Values{1, 2, 1, 2}));
  square.copy_from(transpose(square));
  EXPECT_EQ(values_of(square), (Values{1, 1, 2, 2}));
}

TEST(Tensor, OnlyWritesRaiseTheVersionThatViewsShare) {
  const Tensor tensor = Tensor::zeros({4});
  const std::uint64_t before = tensor.storage()->version();
  tensor.view();
  (tensor + tensor).clone();
  EXPECT_EQ(tensor.storage()->version(), before);
  slice(tensor, 0, 1, 2).fill(1);
  EXPECT_GT(tensor.storage()->version(), before);
}

TEST(Tensor, EveryHandleFollowsARelocation) {
  const Tensor tensor = Tensor::arange(4, DType::float64);
  const Tensor tail = slice(tensor, 0, 2, 4);
  const Block bucket = host_pool().allocate(128);
  tensor.storage()->relocate(bucket.slice(64, 64));
  EXPECT_EQ(tail.view().data(), bucket.data.get() + 80);
  EXPECT_EQ(values_of(tail), (Values{2, 3}));
  EXPECT_REFUSED(ArgumentError, tensor.storage()->relocate(bucket.slice(0, 8)), "32 bytes");

  double borrowed = 0;
  EXPECT_REFUSED(StateError, Tensor::wrap(as_view(borrowed)).storage()->relocate(bucket),
                 "borrowed");
}

TEST(Tensor, ViewsFollowARelocation) {
  const Tensor tensor = Tensor::zeros({4}, DType::float64);
  const View tail = slice(tensor, 0, 2, 4).mutable_view();
  const ConstView copy = tail.on(Device::cpu);
  const Tensor bystander = Tensor::zeros({4}, DType::float64);
  const View unmoved = bystander.mutable_view();
  Tensor wrapped;
  for (const double value : {1, 2}) {
    tensor.storage()->relocate(host_pool().allocate(32));
    if (!wrapped.defined()) wrapped = Tensor::wrap(tail);
    const Tensor successor = Tensor::zeros({4}, DType::float64);  // It gets the old memory.
    *static_cast<double*>(tail.data()) = value;
    EXPECT_EQ(values_of(tensor), (Values{0, 0, value, 0}));
    EXPECT_EQ(values_of(successor), Values(4));
    EXPECT_EQ(values_of(Tensor::from(copy)), (Values{value, 0}));
    EXPECT_EQ(values_of(wrapped), (Values{value, 0}));
    EXPECT_EQ(unmoved.data(), bystander.view().data());
  }
}

TEST(Tensor, KnowsWhenItIsTheSoleOwner) {
  const Tensor tensor = Tensor::zeros({2});
  EXPECT_TRUE(detail::tensor::TensorAccess::is_sole_owner(tensor));
  EXPECT_FALSE(detail::tensor::TensorAccess::is_sole_owner(Tensor(tensor)));
  EXPECT_FALSE(detail::tensor::TensorAccess::is_sole_owner(tensor.detach()));
  EXPECT_FALSE(detail::tensor::TensorAccess::is_sole_owner(Tensor::wrap(tensor.mutable_view())));
  const Block bucket = host_pool().allocate(64);
  tensor.storage()->relocate(bucket);
  EXPECT_FALSE(detail::tensor::TensorAccess::is_sole_owner(tensor));
}

TEST(Tensor, RefusesBadArguments) {
  const Tensor pair = Tensor::zeros({2});
  EXPECT_REFUSED(StateError, Tensor().shape(), "undefined");
  EXPECT_REFUSED(ArgumentError, Tensor::zeros({2, -1}), "negative");
  EXPECT_REFUSED(ArgumentError, Tensor::arange(-1), "count is -1");
  EXPECT_REFUSED(ArgumentError, Tensor::from(Values(5), {2, 3}),
                 "5 values do not fill shape [2, 3]");
  EXPECT_REFUSED(ArgumentError, Tensor(pair.storage(), pair.layout(), 4), "does not lie within");
  EXPECT_REFUSED(ArgumentError, pair.item(), "not a single value");
  EXPECT_REFUSED(ArgumentError, pair.size(1), "no dimension 1");
  EXPECT_REFUSED(ArgumentError, pair.copy_from(Values(3)), "does not broadcast");
  EXPECT_REFUSED(ArgumentError, Tensor::randn({2}, DType::int32), "not int32");
  EXPECT_REFUSED(ArgumentError, Tensor::uniform({2}, 1, 0), "bounds 1 and 0");
  EXPECT_REFUSED(ArgumentError, random_permutation(-1, default_generator()), "length is -1");
}

}  // namespace
}  // namespace cohort::test
