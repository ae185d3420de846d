// The update kernels on a caller's own arrays.

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <numeric>

#include <cohort/optim/optim.hpp>

#include "optim/refusal.hpp"

namespace cohort::optim {
namespace {

using testing::ElementsAre;

TEST(Update, SlicesGiveTheBitsOfTheWhole) {
  constexpr int count = 101;
  std::vector<float> gradient(count);
  std::iota(gradient.begin(), gradient.end(), -30.3F);
  const auto run = [&](int slice) {
    std::vector<float> weights(count, 1), mean(count), square(count);
    for (int step = 1; step <= 3; ++step) {
      for (int at = 0; at < count; at += slice) {
        const auto part = [&](auto& array) {
          return View(&array[at], {std::min(slice, count - at)});
        };
        adamw_update(part(weights), part(gradient), {part(mean), part(square)}, step, {.lr = 0.1});
      }
    }
    return weights;
  };
  EXPECT_LT(run(count).back(), 0.75);
  EXPECT_EQ(run(count), run(1));
  EXPECT_EQ(run(count), run(37));
}

TEST(Update, TakesInterleavedArrays) {
  // Records of a weight, its gradient and its momentum.
  std::vector<double> records{10, 1, 4, 20, 2, 8};
  const auto column = [&](int first) { return View(&records[first], {2}, {3}); };
  sgd_update(column(0), column(1), {column(2)}, 2, {.lr = 1, .momentum = 0.5});
  EXPECT_THAT(records, ElementsAre(7, 1, 3, 14, 2, 6));
}

TEST(Update, SparseRowsOfATransposedTable) {
  std::vector<float> table(6, 8);
  const std::vector<float> values{1, 2, 3, 4};
  const std::vector<std::int64_t> rows{0, 2};
  sgd_update(View(table.data(), {3, 2}, {1, 3}), {ConstView(values.data(), {2, 2}), as_view(rows)},
             {}, 1, {.lr = 1, .weight_decay = 0.5});
  EXPECT_THAT(table, ElementsAre(3, 8, 1, 2, 8, 0));
}

TEST(Update, SparseGradientsNeverTouchOtherRows) {
  // Each row is a page, and all but one row of each array fault on any access.
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  const Shape shape{1000, page / sizeof(float)};
  const std::vector<std::int64_t> rows{617};
  const std::size_t bytes = 3 * shape[0] * page;
  void* memory = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  const auto array = [&](int k) { return static_cast<float*>(memory) + k * element_count(shape); };
  const auto row = [&](int k) { return array(k) + rows[0] * shape[1]; };
  for (int k = 0; k < 3; ++k) ASSERT_EQ(mprotect(row(k), page, PROT_READ | PROT_WRITE), 0);

  const Tensor values = Tensor::ones({1, shape[1]});
  adam_update(View(array(0), shape), {values.view(), as_view(rows)},
              {View(array(1), shape), View(array(2), shape)}, 1, {.lr = 0.5});
  EXPECT_NEAR(*row(0), -0.5, 1e-6);
  munmap(memory, bytes);
}

TEST(Update, AnInfiniteWeightStaysInfinite) {
  std::vector<float> weights{-INFINITY}, gradient{0}, mean{0}, square{0};
  sgd_update(as_view(weights), as_view(gradient), {}, 1, {});
  adam_update(as_view(weights), as_view(gradient), {as_view(mean), as_view(square)}, 1, {});
  EXPECT_EQ(weights[0], -INFINITY);
}

TEST(Update, RefusesArraysThatDoNotFit) {
  std::vector<float> weights{1, 2}, other(2), longer(3);
  std::vector<int> integers(2);
  const View w = as_view(weights);
  const Tensor ones = Tensor::ones({2});
  const ConstView g = ones.view();
  EXPECT_REFUSED("sgd_update: the gradient is float32[3], but the parameter needs float32[2]",
                 sgd_update(w, as_view(longer), {}, 1, {}));
  EXPECT_REFUSED("the gradient is int32[2]", sgd_update(w, as_view(integers), {}, 1, {}));
  EXPECT_REFUSED("not int32", sgd_update(as_view(integers), as_view(integers), {}, 1, {}));
  EXPECT_REFUSED("momentum_buffer is float32[0]", sgd_update(w, g, {}, 1, {.momentum = 0.9}));
  EXPECT_REFUSED("no step 0", adagrad_update(w, g, {as_view(other)}, 0, {}));
  EXPECT_REFUSED("lr must be", adagrad_update(w, g, {as_view(other)}, 1, {.lr = -1}));
  EXPECT_REFUSED("exp_avg and exp_avg_sq share memory",
                 adam_update(w, g, {View(&longer[0], {2}), View(&longer[1], {2})}, 1, {}));
  EXPECT_REFUSED("elements overlap", sgd_update(View(weights.data(), {2}, {0}), g, {}, 1, {}));
  EXPECT_REFUSED("the parameter is on cuda", sgd_update(w.on(Device::cuda), g, {}, 1, {}));

  const auto update_rows = [&](const std::vector<std::int64_t>& rows) {
    sgd_update(w, {g, as_view(rows)}, {}, 1, {});
  };
  EXPECT_REFUSED("names row 2", update_rows({0, 2}));
  EXPECT_REFUSED("names row -1", update_rows({-1, 0}));
  EXPECT_REFUSED("1 follows 1", update_rows({1, 1}));
  EXPECT_REFUSED("needs float32[1]", update_rows({1}));
  EXPECT_REFUSED("int64 vector", sgd_update(w, {g, as_view(integers)}, {}, 1, {}));
  EXPECT_THAT(weights, ElementsAre(1, 2));
}

}  // namespace
}  // namespace cohort::optim
