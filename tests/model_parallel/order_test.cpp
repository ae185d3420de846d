// What a pass computes does not depend on which rank is slow.

#include <algorithm>
#include <numeric>
#include <set>

#include <cohort/differentiable/collectives.hpp>

#include "autograd/graph.hpp"
#include "autograd/pairwise_sum.hpp"
#include "model_parallel/cluster.hpp"

namespace cohort::test {
namespace {

/// Scales by a factor. Its backward gives way to other handlers for so many milliseconds.
constexpr Function<Tensor(Tensor, double, int)> scale_slowly{"scale_slowly"};

Tensor serve_scale_slowly(const Tensor& x, double factor, int delay) {
  return autograd::on_backward(x * factor, [delay] {
    const auto end = detail::Clock::now() + std::chrono::milliseconds(delay);
    detail::wait_until([&] { return detail::Clock::now() >= end; });
  });
}

TEST(PairwiseSum, GroupsItsTermsInOneWayWhateverTheirOrder) {
  const auto combine = [](const std::string& left, const std::string& right) {
    return "(" + left + right + ")";
  };
  for (const std::string expected : {"a", "(ab)", "((ab)c)", "(((ab)(cd))e)", "(((ab)(cd))(ef))"}) {
    std::vector<std::size_t> order(std::ranges::count(expected, '(') + 1);
    std::iota(order.begin(), order.end(), 0);
    do {
      detail::autograd::PairwiseSum<std::string> sum;
      for (const std::size_t index : order) {
        const std::string term(1, static_cast<char>('a' + index));
        EXPECT_EQ(sum.add(index, order.size(), term, combine),
                  index == order.back() ? std::optional(expected) : std::nullopt);
      }
    } while (std::ranges::next_permutation(order).found);
  }
}

IN_ALL_SETTINGS(Order);

TEST_P(Order, OfArrivalChangesNoBitOfASum) {
  agent.define(scale_slowly, serve_scale_slowly);
  agent.start();
  const TensorRef weight = share(leaf_of({1}))[last];
  if (rank != 0) return;
  const Values factors{1e17, 1, -1e17};  // The 1 survives only if it is added last.
  std::set<Values> outcomes;
  for (int slow = 0; slow < 3; ++slow) {
    const Tensor leaf = leaf_of({1});
    const Tensor behind_a_node = leaf_of({1});
    const AutogradContext context(agent);
    const Tensor computed = behind_a_node * 1;
    std::vector<Tensor> terms;
    for (int i = 0; i < 3; ++i) {
      const Tensor all = concatenate({leaf, computed, weight.to_here()});
      const int delay = i == slow ? 30 : 0;
      terms.push_back(sum(agent.call((i + 1) % size, scale_slowly, all, factors[i], delay)));
    }
    context.backward(terms);
    outcomes.insert({context.gradient(leaf).item(), context.gradient(behind_a_node).item(),
                     context.gradient(weight).item()});
  }
  EXPECT_EQ(outcomes.size(), 1);
}

TEST_P(Order, OfCustomFunctionsIsTheReverseOfTheForwardPass) {
  agent.define(scale_slowly, serve_scale_slowly);
  agent.start();
  if (rank != 0) return;
  for (int slow = 0; slow < 3; ++slow) {
    const AutogradContext context(agent);
    std::vector<int> started;
    std::vector<Tensor> terms;
    for (int i = 0; i < 3; ++i) {
      const Tensor y = autograd::on_backward(leaf_of({1}), [&started, i] { started.push_back(i); });
      terms.push_back(agent.call((i + 1) % size, scale_slowly, y, 1, i == slow ? 30 : 0));
    }
    context.backward(terms);
    EXPECT_THAT(started, testing::ElementsAre(2, 1, 0));
  }
}

TEST_P(Order, OfCollectivesWithinCustomFunctionsIsTheSameOnAllRanks) {
  agent.start();
  const auto block = [](const Tensor& x) {
    const Tensor input = x.detach().set_requires_grad();
    const Tensor y = autograd::all_reduce(world(), input);
    return autograd::record("block", y.detach(), {x}, [=](autograd::Backward& pass) {
      y.backward(pass.gradient());
      pass.give(0, input.grad());
    });
  };
  const std::vector x{leaf_of({1}), leaf_of({1})};
  const AutogradContext context(agent);
  std::vector y{block(x[0]), 3 * block(x[1])};
  y[rank % 2] = agent.call(next, twice, y[rank % 2] / 2);
  context.backward(y[0] + y[1]);
  EXPECT_EQ(context.gradient(x[0]).item(), size);
  EXPECT_EQ(context.gradient(x[1]).item(), 3 * size);
}

}  // namespace
}  // namespace cohort::test
