#include "autograd/engine.hpp"

#include <string>
#include <thread>

#include "support/tensor_checks.hpp"

namespace cohort::test {
namespace {

using autograd::Backward;
using autograd::PassEnd;
using autograd::record;
using Log = std::vector<std::string>;

Tensor leaf(std::initializer_list<double> values) {
  return Tensor::from(values).set_requires_grad();
}

Gradient sparse(std::initializer_list<std::int64_t> rows, std::initializer_list<double> values) {
  return {Tensor::from(values), Tensor::from(rows)};
}

TEST(Backward, AccumulatesAndNeedsTheGraphRetained) {
  const Tensor x = leaf({3});
  const Tensor y = x * x;
  EXPECT_FALSE(x.grad().defined());
  y.backward({.retain_graph = true});
  y.backward(Tensor::from({10.}));
  EXPECT_EQ(x.grad().item(), 66);
  EXPECT_REFUSED(StateError, (y + x).backward(), "earlier pass through multiply");
  EXPECT_EQ(x.grad().item(), 66);
}

std::size_t bytes_allocated_by(const std::function<void()>& work) {
  const std::size_t before = memory_statistics().bytes_allocated;
  work();
  return memory_statistics().bytes_allocated - before;
}

TEST(Backward, SlicesCostTheirOwnSize) {
  constexpr int columns = 100;
  const Tensor table = Tensor::ones({1000, columns}).set_requires_grad();
  const std::size_t bytes = table.layout().nbytes();
  const Tensor expected = Tensor::ones({1000, 1}) * Tensor::arange(columns, DType::float32);
  const auto loss_of = [](const Tensor& x, int j) { return sum(slice(x, 1, j, j + 1)) * j; };
  const auto in_one_pass = [&](const Tensor& x) {
    Tensor loss = Tensor::zeros({});
    for (int j = 0; j < columns; ++j) loss = loss + loss_of(x, j);
    return bytes_allocated_by([&] { loss.backward(); });
  };
  EXPECT_LT(in_one_pass(table), 5 * bytes);
  EXPECT_EQ(values_of(table.grad()), values_of(expected));
  EXPECT_LT(in_one_pass(table + 1), 5 * bytes);
  EXPECT_EQ(values_of(table.grad()), values_of(expected * 2));

  set_gradient(table, {});
  const auto a_pass_each = [&] {
    for (int j = 0; j < columns; ++j) loss_of(table, j).backward();
  };
  EXPECT_LT(bytes_allocated_by(a_pass_each), 5 * bytes);
  EXPECT_EQ(values_of(table.grad()), values_of(expected));
}

TEST(Backward, ASliceKeepsNoneOfItsSeed) {
  const Tensor x = leaf({1, 2, 3});
  const Tensor seed = Tensor::from({5.});
  slice(x, 0, 1, 2).backward(seed);
  seed.fill(0);
  EXPECT_EQ(values_of(x.grad()), (Values{0, 5, 0}));
}

TEST(Backward, ManySparsePassesCostTheirRowsAndReadingChangesNoBits) {
  constexpr int rows = 1000;
  const auto run = [](bool reads) {
    const Tensor table = Tensor::zeros({rows, 64}).set_requires_grad();
    for (int i = 0; i < 2 * rows; ++i) {
      record("row", Tensor::zeros({}), {table}, [i](Backward& pass) {
        const std::int64_t row = i % 2 == 0 ? i / 2 : i % 7;
        pass.give(0, Gradient{Tensor::full({1, 64}, 1.0 / (i + 1)), Tensor::from({row})});
      }).backward();
      if (reads && i % 101 == 0) gradient_of(table);
    }
    EXPECT_TRUE(gradient_of(table).is_sparse());
    return values_of(table.grad());
  };
  Values unread;
  EXPECT_LT(bytes_allocated_by([&] { unread = run(false); }), sizeof(float) * 40 * rows * 64);
  EXPECT_EQ(run(true), unread);
}

TEST(Backward, RefusesBadArguments) {
  const Tensor x = leaf({1, 2});
  EXPECT_REFUSED(ArgumentError, x.backward(), "float64[2] is not a single value");
  EXPECT_REFUSED(ArgumentError, x.backward(Tensor::ones({2})),
                 "is float32[2], but must be float64[2]");
  EXPECT_REFUSED(StateError, sum(x.detach()).backward(), "no history");
  EXPECT_REFUSED(ArgumentError, exp(x).set_requires_grad(), "result of exp");
  EXPECT_REFUSED(ArgumentError, Tensor::arange(2).set_requires_grad(), "not int64");
  EXPECT_REFUSED(StateError, autograd::at_end_of_pass([](PassEnd) {}), "no backward pass");
}

TEST(Backward, NoGradNestsAndBelongsToItsThread) {
  const Tensor x = leaf({1});
  {
    const NoGrad outer;
    { const NoGrad inner; }
    EXPECT_FALSE(exp(x).requires_grad());
    EXPECT_FALSE(reshape(x, x.shape()).requires_grad());
    std::thread([&] { EXPECT_TRUE(exp(x).requires_grad()); }).join();
  }
  EXPECT_TRUE(exp(x).requires_grad());
}

TEST(Backward, GradientsAliasNothing) {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  const Tensor seed = Tensor::from({5., 6.});
  (a + b).backward(seed);
  (relu(-a) + a + relu(a)).backward(seed);
  EXPECT_EQ(values_of(a.grad()), (Values{15, 18}));
  EXPECT_EQ(values_of(b.grad()), (Values{5, 6}));
  EXPECT_EQ(values_of(seed), (Values{5, 6}));
}

TEST(Backward, AReshapeToTheSameShapeIsATensorOfItsOwn) {
  const Tensor data = Tensor::ones({2, 3});
  reshape(data, {-1, 3}).set_requires_grad();
  EXPECT_FALSE(data.requires_grad());
}

TEST(Backward, LeafKeepsAFreshGradientWithoutACopy) {
  const Tensor x = leaf({1});
  const void* address = nullptr;
  record("probe", x, {x}, [&](Backward& pass) {
    Tensor gradient = pass.gradient() * 2;
    address = gradient.view().data();
    pass.give(0, std::move(gradient));
  }).backward();
  EXPECT_EQ(x.grad().view().data(), address);
}

TEST(Backward, DeepGraphsNeedNoStackAndDiamondsNoExponentialTime) {
  const Tensor x = leaf({1});
  Tensor chain = x;
  Tensor unused = x;
  for (int i = 0; i < 100'000; ++i) {
    chain = (chain + chain) * 0.5;
    unused = record("captures", unused, {unused}, [unused](Backward&) {});
  }
  chain.backward();
  EXPECT_EQ(x.grad().item(), 1);
}

TEST(Backward, ThreadsShareLeaves) {
  const Tensor x = leaf({1, 2});
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 5000; ++i) sum(x * x).backward();
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(values_of(x.grad()), (Values{40'000, 80'000}));
}

TEST(Saved, OverwritingIsAnErrorOnlyWhereTheValueIsNeeded) {
  const Tensor x = leaf({2});
  const Tensor factor = Tensor::from({3.});
  const Tensor product = x * factor;
  const Tensor power = exp(x);
  x.fill(0);
  product.backward({.retain_graph = true});
  EXPECT_EQ(x.grad().item(), 3);
  reshape(factor, {}).fill(0);
  power.detach().fill(0);
  EXPECT_REFUSED(StateError, product.backward(),
                 "multiply saved, float64[1], has been overwritten");
  EXPECT_REFUSED(StateError, power.backward(), "exp saved");
}

TEST(Saved, FollowsRelocation) {
  const Tensor x = leaf({3});
  const Tensor y = x * x;
  const Block old = x.storage()->block();
  x.storage()->relocate(host_pool().allocate(8));
  std::fill_n(old.data.get(), old.size, std::byte{0});
  y.backward();
  EXPECT_EQ(x.grad().item(), 6);
}

TEST(Saved, BorrowedMemoryIsCopiedUnlessTheUserOptsOut) {
  for (const bool copy : {true, false}) {
    double memory = 3;
    const Tensor x = leaf({1});
    const Tensor y = x * Tensor::wrap(as_view(memory), {.copy_when_saved = copy});
    memory = 7;
    y.backward();
    EXPECT_EQ(x.grad().item(), copy ? 3 : memory);
  }
}

TEST(Saved, MemoryReturnsAfterBackwardOrWithTheGraph) {
  const Tensor x = variable({1000});
  const std::size_t before = memory_statistics().bytes_in_use;
  sum(exp(exp(x)));
  EXPECT_EQ(memory_statistics().bytes_in_use, before);
  const Tensor loss = sum(exp(exp(x)));
  loss.backward();
  set_gradient(x, {});
  EXPECT_LT(memory_statistics().bytes_in_use, before + 1000);
}

TEST(Function, UsersOwnIsDifferentiable) {
  const auto cube = [](const Tensor& x) {
    return record("cube", pow(x.detach(), 3), {x}, [x = autograd::Saved(x)](Backward& pass) {
      pass.give(0, 3 * pow(x.get(), 2) * pass.gradient());
    });
  };
  const Tensor x = variable({4});
  EXPECT_TRUE(matches_differences({x}, [&] { return tanh(cube(x * 0.5)); }));
}

TEST(Function, MayWithholdAGradient) {
  const Tensor x = leaf({1});
  const Tensor hidden = leaf({2});
  const Tensor shared = x * 3;
  (shared + record("stop", x, {shared * hidden, Tensor(), x.detach()}, [](Backward& pass) {
     EXPECT_TRUE(pass.needs(0));
     EXPECT_FALSE(pass.needs(1) || pass.needs(2) || is_grad_enabled());
   })).backward();
  EXPECT_EQ(x.grad().item(), 3);
  EXPECT_FALSE(hidden.grad().defined());
}

TEST(Function, MayGiveAGradientFromAWorkArrayThatItReuses) {
  std::vector<double> work(1);
  const auto times = [&work](const Tensor& x, double factor) {
    return record("times", x.detach() * factor, {x}, [&work, factor](Backward& pass) {
      work[0] = pass.gradient().item() * factor;
      pass.give(0, Tensor::wrap(as_view(work)));
    });
  };
  const Tensor used_twice = leaf({1});
  (times(used_twice, 2) + times(used_twice, 30)).backward();
  EXPECT_EQ(used_twice.grad().item(), 32);

  const Tensor a = leaf({1});
  const Tensor b = leaf({1});
  const Tensor minus_a = -a;
  const Tensor minus_b = -b;
  (times(minus_a, 2) + times(minus_b, 30)).backward();
  EXPECT_EQ(a.grad().item(), -2);
  EXPECT_EQ(b.grad().item(), -30);
}

TEST(Function, MistakesAreNamed) {
  const Tensor x = leaf({1, 2});
  const auto run = [&](std::size_t input, const Tensor& gradient) {
    sum(record("mine", x, {x}, [&](Backward& pass) {
      pass.give(input, gradient);
      pass.give(input, gradient);
    })).backward();
  };
  EXPECT_REFUSED(ArgumentError, run(0, sum(x)), "mine: the gradient is float64[], but must be");
  EXPECT_REFUSED(ArgumentError, run(1, x), "mine: backward names input 1");
  EXPECT_REFUSED(StateError, run(0, x), "mine: input 0 is given a second gradient");
  EXPECT_TRUE(is_grad_enabled());
}

TEST(Gradient, SparseAndDenseAdd) {
  const Gradient a = sparse({0, 2}, {1, 2});
  const Gradient both = add_gradients(a, sparse({2, 3}, {10, 20}), {5});
  EXPECT_EQ(values_of(both.rows), (Values{0, 2, 3}));
  EXPECT_EQ(values_of(to_dense(both, {5})), (Values{1, 0, 12, 20, 0}));
  const Gradient dense{Tensor::ones({3}, DType::float64)};
  EXPECT_EQ(values_of(add_gradients(a, dense, {3}).values), (Values{2, 1, 3}));
  EXPECT_EQ(values_of(add_gradients(dense, dense, {3}).values), (Values{2, 2, 2}));
  EXPECT_TRUE(add_gradients({}, a, {3}).values.is(a.values));
}

TEST(Gradient, SettingChecksAndDoesNotCopy) {
  const Tensor x = leaf({1, 2, 3});
  const Tensor bucket = Tensor::ones({3}, DType::float64);
  set_gradient(x, {bucket});
  sum(x).backward();
  EXPECT_EQ(values_of(bucket), (Values{2, 2, 2}));
  EXPECT_REFUSED(ArgumentError, set_gradient(x, {Tensor::ones({3})}), "must be float64[3]");
  EXPECT_REFUSED(ArgumentError, set_gradient(x, sparse({1, 1}, {1, 2})), "lists row 1");
  EXPECT_REFUSED(ArgumentError, set_gradient(x, sparse({3}, {1})), "lists row 3");
  EXPECT_REFUSED(ArgumentError, set_gradient(x, sparse({0}, {1, 2})), "must be float64[1]");
}

/// Offers memory of its own, and logs whether each gradient arrived in it.
struct Bucket : autograd::LeafHook {
  Bucket(std::string label, Log& log) : label(std::move(label)), log(log) {}

  Tensor destination(const Tensor& leaf) override {
    return offered = Tensor::full(leaf.shape(), std::nan(""), leaf.dtype());
  }
  void accept(const Tensor& /*leaf*/, const Gradient& gradient) override {
    log.push_back(label + (gradient.values.is(offered) ? " in place" : ""));
    received = gradient.values;
  }

  std::string label;
  Log& log;
  Tensor offered;
  Tensor received;
};

std::shared_ptr<Bucket> attach(const Tensor& tensor, const std::string& label, Log& log) {
  auto hook = std::make_shared<Bucket>(label, log);
  autograd::set_leaf_hook(tensor, hook);
  return hook;
}

TEST(Hook, GetsEachGradientEarlyAndInPlace) {
  const Tensor first = variable({3, 4});
  const Tensor weight = variable({2, 4});
  const Tensor bias = variable({2});
  const Tensor x = Tensor::randn({5, 3}, DType::float64);
  Log log;
  const auto step = [&] {
    const Tensor hidden = autograd::on_backward(matmul(x, first), [&] { log.push_back("hidden"); });
    sum(linear(hidden, weight, bias)).backward();
  };
  step();
  const Tensor expected = weight.grad().clone();
  log.clear();
  auto hooks = std::array{attach(first, "first", log), attach(weight, "weight", log),
                          attach(bias, "bias", log)};
  step();
  EXPECT_EQ(log, (Log{"bias", "weight in place", "hidden", "first in place"}));
  EXPECT_TRUE(is_near(hooks[0]->received, first.grad()));
  EXPECT_TRUE(is_near(hooks[1]->received, expected));
  EXPECT_TRUE(is_near(weight.grad(), expected));

  EXPECT_REFUSED(StateError, attach(weight, "second", log), "has a hook already");
  hooks = {};
  step();
  EXPECT_TRUE(is_near(weight.grad(), expected * 2));
}

TEST(Hook, GetsOneSumForALeafUsedTwice) {
  const Tensor w = Tensor::full({1, 1}, 3).set_requires_grad();
  Log log;
  const auto hook = attach(w, "w", log);
  matmul(w, w).backward();
  EXPECT_EQ(log, Log{"w"});
  EXPECT_FALSE(hook->offered.defined());
  EXPECT_EQ(hook->received.item(), 6);
}

TEST(Hook, EndOfPassCallbacksAllRunAndTheFirstErrorWins) {
  for (const bool fails : {false, true}) {
    std::vector<PassEnd> ends;
    const Tensor y = autograd::on_backward(Tensor::ones({}), [&] {
      for (const char* text : {"first", "second"}) {
        autograd::at_end_of_pass([&ends, text](PassEnd end) {
          ends.push_back(end);
          throw Error(text);
        });
      }
      if (fails) throw Error("during");
    });
    EXPECT_REFUSED(Error, y.backward(), fails ? "during" : "first");
    EXPECT_EQ(ends, std::vector(2, fails ? PassEnd::failed : PassEnd::completed));
  }
}

TEST(Pass, WaitsForEveryAnnouncedRootAndFeedsItsOwnSink) {
  struct Collector : detail::autograd::LeafSink {
    void accept(const Tensor& /*leaf*/, detail::autograd::GradientSum gradient) override {
      got.push_back(gradient.any_values().item());
    }
    Values got;
  } sink;
  const Tensor x = leaf({3});
  const Tensor square = x * x;
  const detail::autograd::Edge times_ten(square * 10);
  const detail::autograd::Edge plus_one(square + 1);
  const detail::autograd::Edge unused(exp(square));
  detail::autograd::Pass pass({});
  EXPECT_EQ(pass.reachable(times_ten).size(), 1U);
  EXPECT_TRUE(pass.reachable(plus_one).empty());
  EXPECT_TRUE(pass.reachable(unused).empty());
  const Gradient one{Tensor::from({1.})};
  pass.run(plus_one, one, sink);
  pass.run(unused, {}, sink);
  EXPECT_TRUE(sink.got.empty());
  pass.run(times_ten, one, sink);
  EXPECT_EQ(sink.got, Values{66});
  EXPECT_FALSE(x.grad().defined());
}

TEST(Backward, RefusesAResultThatWasOverwritten) {
  const Tensor x = leaf({1, 2, 3});
  const Tensor bounded = 2 * x;
  slice(bounded, 0, 0, 1).fill(0);
  EXPECT_REFUSED(StateError, sum(bounded).backward(), "that fill has overwritten");
  const Tensor replaced = 2 * x;
  replaced.copy_from(x);
  EXPECT_REFUSED(StateError, sum(replaced).backward(), "that copy_from has overwritten");
}

TEST(Backward, AllowsWritesToLeavesAndUnderNoGrad) {
  const Tensor x = leaf({1, 2, 3});
  slice(x, 0, 0, 1).fill(5);
  const Tensor rounded = 2 * x;
  {
    const NoGrad no_grad;
    rounded.fill(1);
  }
  sum(rounded + slice(x, 0, 0, 1)).backward();
  EXPECT_EQ(values_of(x.grad()), (Values{5, 2, 2}));
}

TEST(Backward, RefusesAWriteToTheDenseCopyOfASparseGradient) {
  const Tensor x = leaf({1, 2, 3});
  set_gradient(x, sparse({1}, {4}));
  EXPECT_REFUSED(StateError, x.grad().fill(0), "is a dense copy");
  const Tensor dense = x.grad().clone();
  dense.copy_from(dense / 2);
  set_gradient(x, {dense});
  EXPECT_EQ(values_of(x.grad()), (Values{0, 2, 0}));
}

}  // namespace
}  // namespace cohort::test
