// Plain collectives on tensors that have a history.

#include <functional>
#include <map>

#include "support/mpi_test.hpp"
#include "support/placement.hpp"
#include "support/tensor_checks.hpp"

namespace cohort::test {
namespace {

Tensor ones_leaf(std::int64_t count) { return placed(Tensor::ones({count})).set_requires_grad(); }
Tensor buffer_of(std::int64_t count) { return placed(Tensor::zeros({count})); }

void expect_refusal(const Tensor& result, const std::string& operation) {
  EXPECT_THAT(thrown_by<StateError>([&] { sum(result).backward(); }),
              testing::AllOf(testing::HasSubstr("result of " + operation),
                             testing::HasSubstr("autograd::all_reduce, all_gather")));
}

TEST(PlainCollective, InPlaceStopsABackwardPass) {
  using T = const Tensor&;
  const std::map<std::string, std::function<void(T)>> writers{
      {"all_reduce", [](T y) { all_reduce_async(world(), y).wait(); }},
      {"reduce", [](T y) { reduce(world(), y, 0); }},
      {"broadcast", [](T y) { broadcast(world(), y, 0); }},
      {"a coalesced", [](T y) { all_reduce_coalesced(world(), {y}); }},
      {"recv", [](T y) {
         const Tensor edge = buffer_of(y.numel());
         const Future<void> sent = send_async(world(), edge, (me() + 1) % world().size());
         recv(world(), y, any_source);
       }}};
  for (const auto& [name, write] : writers) {
    const Tensor whole = 2 * ones_leaf(1);
    write(whole);
    expect_refusal(whole, name);

    const Tensor field = 2 * ones_leaf(4);
    write(slice(field, 0, 0, 2));
    expect_refusal(field, name);
  }
}

TEST(PlainCollective, FromAnInputWithAHistoryStopsABackwardPass) {
  const int size = world().size();
  const Tensor x = ones_leaf(size);
  const Tensor all = buffer_of(std::int64_t{size} * size);
  all_gather(world(), x, all);
  expect_refusal(sum(all) + sum(x), "all_gather");

  const Tensor part = buffer_of(1);
  reduce_scatter(world(), x * 1, part);
  EXPECT_REFUSED(StateError, part.backward(), "result of reduce_scatter");

  const Tensor padded = buffer_of(size + 1);
  all_to_all(world(), x, slice(padded, 0, 0, size));
  expect_refusal(padded, "all_to_all");
}

TEST(PlainCollective, OfObjectsStopsABackwardPassAtWhatHadAHistory) {
  const Tensor x = ones_leaf(me() + 1);
  const auto gathered = all_gather_object(world(), std::pair(2 * x, x));
  for (const auto& [result, parameter] : gathered) {
    expect_refusal(sum(placed(result)) + sum(x), "all_gather_object");
    EXPECT_FALSE(parameter.requires_grad());
  }
  EXPECT_FALSE(all_gather_object(world(), (2 * x).detach()).front().requires_grad());
}

TEST(PlainCollective, LeavesALossThatIsReducedForLogging) {
  const Tensor x = ones_leaf(2);
  const Tensor term = sum(3 * x);
  const Tensor loss = term + 1;
  all_reduce_coalesced(world(), {term});
  all_reduce(world(), loss, ReduceOp::average);
  loss.backward();
  all_reduce(world(), loss);
  EXPECT_EQ(values_of(x.grad()), (Values{3, 3}));
  EXPECT_EQ(loss.item(), 7 * world().size());
}

TEST(PlainCollective, LeavesParametersConstantsAndOwnGradients) {
  const int size = world().size();
  const Tensor x = ones_leaf(1);
  const Tensor all = buffer_of(size);
  const auto expect_gradient = [&](const Tensor& result, double expected) {
    set_gradient(x, {});
    sum(result * x).backward();
    EXPECT_EQ(x.grad().item(), expected);
  };
  broadcast(world(), x, 0);
  expect_gradient(x, 2);

  all_gather(world(), x, all);
  expect_gradient(all.detach(), size);
  expect_gradient(autograd::record("mine", all, {x},
                                   [](autograd::Backward& pass) { pass.give(0, pass.gradient()); }),
                  2 * size);
  all_gather(world(), x.detach(), all);
  expect_gradient(all, size);

  all_gather(world(), x, all);
  all.fill(1);
  {
    const NoGrad no_grad;
    all_gather(world(), x, all);
  }
  expect_gradient(all, size);
}

}  // namespace
}  // namespace cohort::test
