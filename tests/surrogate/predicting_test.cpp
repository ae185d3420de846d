#include <atomic>
#include <cfenv>
#include <thread>

#include "surrogate/trainers.hpp"

namespace cohort::test {
namespace {

using surrogate::one_sample;
using surrogate::sample_dims;

Trainer trained(const std::string& dtype, const std::string& activation,
                const std::string& hidden) {
  Trainer trainer = Trainer::from_json(
      world(),
      described(fmt::format(R"("dtype": "{}", "model": {{"activation": "{}", "hidden": [{}]}})",
                            dtype, activation, hidden)));
  train_for(trainer, 2);
  return trainer;
}

constexpr std::array activations{"relu", "tanh", "sigmoid", "gelu", "silu"};

TEST(Predicting, AgreesWithTheTrainer) {
  const Batch batch = Batch::drawn(153, 7);
  for (const std::string dtype : {"float32", "float64"}) {
    for (const char* const activation : activations) {
      for (const char* const hidden : {"", "150, 3, 33"}) {
        Trainer trainer = trained(dtype, activation, hidden);
        EXPECT_TRUE(is_near(batch.predicted_by(Predictor(trainer)).outputs(),
                            batch.predicted_by(trainer).outputs(),
                            dtype == "float32" ? 2e-6 : 1e-14))
            << dtype << ' ' << activation << ' ' << hidden;
      }
    }
  }
}

TEST(Predicting, ASamplesResultDependsOnNeitherItsBatchNorItsLayout) {
  const Predictor predictor(trained("float32", "gelu", "150, 33"));
  const Batch batch = Batch::drawn(81, 7).predicted_by(predictor);
  for (int i = 0; i < 81; ++i) {
    const Batch one = batch.with([&](const Tensor& x) { return slice(x, 0, i, i + 1); });
    Values q(4);
    double rain = 0;
    predictor.predict({{reshape(one.t, {2, 3}), one_sample}, {one.p.item(), one_sample}},
                      {{q, one_sample}, {rain, one_sample}});
    EXPECT_EQ(q, values_of(one.q));
    EXPECT_EQ(rain, one.rain.item());
  }
  const Tensor t = transpose(transpose(batch.t, 0, 1), 1, 2).clone();
  const Tensor q = Tensor::zeros({4, 81});
  Values backwards = values_of(batch.p);
  std::ranges::reverse(backwards);
  const View p_then_rain(&backwards.back(), {81}, {-1});
  predictor.predict({{t, -1}, {p_then_rain, 0}}, {{q, -1}, {p_then_rain, 0}});
  EXPECT_TRUE(is_near(transpose(q), cast(batch.q, DType::float32), 0));
  EXPECT_TRUE(is_near(Tensor::from(p_then_rain), batch.rain, 0));
}

/// The samples of `flat` on a grid of `ny` rows with a halo, as dimensions `y` and `x` of an array.
Tensor on_grid(const Tensor& flat, std::int64_t ny, int y, int x, std::int64_t halo) {
  const std::int64_t nx = flat.size(0) / ny;
  const Strides packed = row_major_strides(flat.shape());
  Shape shape;
  Strides strides;
  for (int dim = 0, next = 1; dim <= flat.shape().size(); ++dim) {
    const int from = dim == y || dim == x ? 0 : next++;
    shape.push_back(dim == y ? ny : dim == x ? nx : flat.size(from));
    strides.push_back(dim == y ? nx * packed[0] : packed[from]);
  }
  Shape padded = shape;
  padded[x] += 2 * halo;
  Tensor grid = slice(Tensor::zeros(padded, flat.dtype()), x, halo, halo + nx);
  grid.copy_from(Tensor::from(ConstView(flat.view().data(), {flat.dtype(), shape, strides})));
  return grid;
}

TEST(Predicting, GridsGiveTheBitsOfAListOfSamples) {
  constexpr int ny = 7;
  for (const char* const model : {"float32", "float64"}) {
    for (const char* const standardize : {"none", "element"}) {
      const std::string description = fmt::format(
          R"({{"inputs": [{{"name": "x", "shape": 14, "standardize": "{0}"}}], "dtype": "{1}",
               "outputs": [{{"name": "y", "shape": 9, "standardize": "{0}"}}]}})",
          standardize, model);
      for (const DType dtype : {DType::float32, DType::float64}) {
        const Tensor x = Tensor::randn({ny * 19, 14}, dtype) * 3 + 1;
        const Tensor by_y = Tensor::randn({ny * 19, 9}, dtype);
        const Tensor y = by_y.clone();
        const Tensor by_x = x.clone();
        Trainer trainer = Trainer::from_json(world(), description);
        trainer.train({x, 0}, {by_y, 0});
        const Predictor predictor(trainer);
        predictor.predict_with_gradient({x, 0}, {y, 0}, {by_y, 0}, {by_x, 0});
        for (const auto& where : {std::array{0, 1, 1}, {0, 2, 2}, {1, 2, 0}, {1, 2, 1}}) {
          const auto grid = [&](const Tensor& flat) {
            return on_grid(flat, ny, where[0], where[1], where[2]);
          };
          const int dims = sample_dims(where[0], where[1]);
          const Tensor y_grid = grid(y * 0);
          const Tensor by_x_grid = grid(x * 0);
          predictor.predict_with_gradient({grid(x), dims}, {y_grid, dims}, {grid(by_y), dims},
                                          {by_x_grid, dims});
          EXPECT_TRUE(is_near(y_grid, grid(y), 0));
          EXPECT_TRUE(is_near(by_x_grid, grid(by_x), 0));
        }
      }
    }
  }
}

TEST(Predicting, ATrainerTakesGridsAsItTakesLists) {
  Trainer on_lists = Trainer::from_json(world(), described());
  Trainer on_grids = Trainer::from_json(world(), described());
  const Batch list = Batch::drawn(20, world().rank());
  const Tensor t = on_grid(list.t, 4, 0, 3, 1);
  const Tensor p = on_grid(list.p, 4, 0, 1, 2);
  const Tensor q = on_grid(list.q, 4, 1, 2, 1);
  const std::vector<surrogate::Samples> inputs{{t, sample_dims(0, 3)}, {p, sample_dims(0, 1)}};
  const auto train = [&] {
    return on_grids.train(inputs, {{q, sample_dims(1, 2)}, {list.rain, 0}});
  };
  for (int step = 0; step < 3; ++step) EXPECT_EQ(train(), list.train(on_lists));
  const Batch expected = list.predicted_by(on_lists);
  on_grids.predict(inputs, {{q, sample_dims(1, 2)}, {list.rain, 0}});
  EXPECT_TRUE(is_near(q, on_grid(expected.q, 4, 1, 2, 0), 0));
  slice(slice(p, 0, 2, 3), 1, 3, 4).fill(NAN);
  EXPECT_REFUSED(ArgumentError, train(), "input 'p' has nan at [2, 3] of its array");
}

TEST(Predicting, AStencilOnAGridMayRunInPlace) {
  constexpr int n = 30;
  const Predictor predictor(Trainer::from_json(world(), R"({"inputs": [{"name": "x", "shape": 3}],
                                      "outputs": [{"name": "y"}]})"));
  for (const int step : {1, n + 2}) {
    Values u = values_of(Tensor::randn({n + 2, n + 2}));
    const ConstView x(u.data(), {n, n, 3}, {n + 2, 1, step});
    const View y(&u[step], {n, n}, {n + 2, 1});
    Values expected(y.numel());
    predictor.predict({x, sample_dims(0, 1)}, {expected, 0});
    predictor.predict({x, sample_dims(0, 1)}, {y, sample_dims(0, 1)});
    EXPECT_EQ(values_of(Tensor::from(y)), expected) << step;
  }
}

TEST(Predicting, OutputsMayOverwriteOtherSamplesInputs) {
  constexpr int n = 1000;
  const Predictor predictor(Trainer::from_json(world(), R"({"inputs": [{"name": "x", "shape": 3}],
                                      "outputs": [{"name": "y"}]})"));
  const Values start = values_of(Tensor::randn({3 * n + 9}));
  struct Layouts {
    Strides input;
    int output_start;
    int output_stride;
  };
  for (const auto& [strides, first, stride] :
       std::vector<Layouts>{{{1, 1}, 1, 1},       // A stencil.
                            {{3, 1}, 3, 3},       // The next sample's first element.
                            {{1, n}, n + 1, 1},   // The same with the samples last.
                            {{1, n}, n - 1, -1},  // In reverse.
                            {{3, 1}, 2 * n, 1},   // Packed.
                            {{0, 1}, 0, 1},       // An input that all samples share.
                            {{3, 1}, 2, 3},       // Its own inputs.
                            {{1, n + 2}, n + 2, 1}}) {
    Values u = start;
    const ConstView x(u.data(), {n, 3}, strides);
    const View y(&u[first], {n}, {stride});
    Values expected(n);
    predictor.predict({x, 0}, {expected, 0});
    predictor.predict({x, 0}, {y, 0});
    EXPECT_EQ(values_of(Tensor::from(y)), expected) << first << ' ' << stride;
  }

  // The gradients by one sample's inputs lie where those by later samples' outputs are.
  Values u = start;
  const ConstView x(start.data(), {n, 3});
  const ConstView by_output(u.data() + 9, {n});
  Values expected(3 * n);
  predictor.predict_with_gradient({x, 0}, {}, {by_output, 0}, {View(expected.data(), {n, 3}), 0});
  predictor.predict_with_gradient({x, 0}, {}, {by_output, 0}, {View(u.data(), {n, 3}), 0});
  EXPECT_EQ(Values(u.begin(), u.begin() + 3 * n), expected);
}

TEST(Predicting, RefusesOutputsThatOverlapEachOther) {
  const Predictor predictor(trained("float32", "relu", "5"));
  const Batch batch = Batch::drawn(5, 7);
  const Tensor rain = slice(reshape(batch.q, {20}), 0, 3, 8);
  EXPECT_REFUSED(ArgumentError,
                 predictor.predict({{batch.t, 0}, {batch.p, 0}}, {{batch.q, 0}, {rain, 0}}),
                 "overlaps another array that the call writes");
}

TEST(Predicting, TakesLongFieldsOfManyDimensions) {
  Trainer trainer = Trainer::from_json(world(), R"({"dtype": "float64",
      "inputs": [{"name": "x", "shape": [2, 1, 3, 19], "standardize": "channel"}],
      "outputs": [{"name": "y", "shape": [2, 21], "standardize": "element"}]})");
  const Tensor x = slice(Tensor::rand({2, 80, 3, 25}), 3, 2, 21);
  const Tensor y = Tensor::rand({80, 2, 21}, DType::float64);
  trainer.train({x, 1}, {y, 0});
  trainer.predict({x, 1}, {y, 0});
  const Tensor padded = Tensor::zeros({80, 2, 23}, DType::float64);
  Predictor(trainer).predict({x, 1}, {slice(padded, 2, 1, 22), 0});
  const Tensor halo = Tensor::zeros({80, 2, 1}, DType::float64);
  EXPECT_TRUE(is_near(padded, concatenate({halo, y, halo}, 2)));
}

TEST(Predicting, GradientsMatchDifferencesInTheCallersUnits) {
  const Batch batch = Batch::drawn(75, 7);
  const Batch weights = Batch::drawn(75, 8);
  for (const char* const activation : activations) {
    for (const char* const hidden : {"", "20, 3"}) {
      const Predictor predictor(trained("float64", activation, hidden));
      const Batch found = batch.with([](const Tensor& x) { return x * 0; });
      predictor.predict_with_gradient({{batch.t, 0}, {batch.p, 0}}, {{found.q, 0}, {found.rain, 0}},
                                      {{weights.q, 0}, {weights.rain, 0}},
                                      {{found.t, 0}, {found.p, 0}});
      EXPECT_TRUE(is_near(found.outputs(), batch.predicted_by(predictor).outputs(), 0));

      const Tensor dt = weights.t - 280;
      const Tensor dp = weights.p - 1e5;
      const auto objective = [&](double step) {
        const Batch moved{batch.t + step * dt, batch.p + step * dp, batch.q, batch.rain};
        return sum(moved.predicted_by(predictor).outputs() * weights.outputs(), {1});
      };
      EXPECT_TRUE(is_near(sum(found.t * dt, {1, 2}) + found.p * dp,
                          (objective(1e-6) - objective(-1e-6)) / 2e-6, 1e-5))
          << activation << ' ' << hidden;

      const Batch single = batch.with([](const Tensor& x) { return x * 0; });
      Predictor(trained("float32", activation, hidden))
          .predict_with_gradient({{batch.t, 0}, {batch.p, 0}}, {},
                                 {{weights.q, 0}, {weights.rain, 0}},
                                 {{single.t, 0}, {single.p, 0}});
      EXPECT_TRUE(is_near(single.t, found.t, 1e-3)) << activation << ' ' << hidden;
    }
  }
}

TEST(Predicting, RaisesNothingThatASolverTrapsAndPassesNanOn) {
  for (const char* const dtype : {"float32", "float64"}) {
    for (const char* const activation : activations) {
      const Predictor predictor(trained(dtype, activation, "19, 5"));
      const Batch far = Batch::drawn(9, 7).with([](const Tensor& x) { return 1e4 * x; });
      std::feclearexcept(FE_ALL_EXCEPT);
      predictor.predict_with_gradient({{far.t, 0}, {far.p, 0}}, {{far.q, 0}, {far.rain, 0}},
                                      {{far.q, 0}, {far.rain, 0}}, {{far.t, 0}, {far.p, 0}});
      EXPECT_EQ(std::fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO), 0) << activation;

      slice(far.p, 0, 4, 5).fill(NAN);
      const Values rain = values_of(far.predicted_by(predictor).rain);
      for (int i = 0; i < 9; ++i) EXPECT_EQ(std::isnan(rain[i]), i == 4) << activation;
    }
  }
}

TEST(Publishing, ReachesRanksThatOnlyPredict) {
  REQUIRE_RANKS(2);
  const bool trains = world().rank() % 2 == 1;
  const Group mine = world().split(trains ? 1 : 0);
  std::optional<Trainer> trainer;
  if (trains) trainer = Trainer::from_json(mine, described());
  Predictor predictor;
  const auto exchange = [&](int root) {
    trains ? trainer->publish(world(), root) : predictor.receive(world(), root);
  };
  EXPECT_REFUSED(Error, exchange(1), "has seen no samples");
  for (int round = 1; round <= 2; ++round) {
    if (trains) train_for(*trainer, 2, mine);
    EXPECT_REFUSED(Error, exchange(0), "must be one that calls Trainer::publish");
    EXPECT_REFUSED(MismatchError, exchange(world().rank()), "root 1");
    exchange(1);
    if (trains) predictor.update(*trainer);
    const Tensor expected = answers_of(predictor);
    broadcast(world(), expected, 1);
    EXPECT_TRUE(is_near(answers_of(predictor), expected, 0));
    EXPECT_EQ(predictor.step_count(), 2 * round);
  }
  if (trains) {
    trainer =
        Trainer::from_json(mine, R"({"inputs": [{"name": "x"}], "outputs": [{"name": "y"}]})");
  }
  EXPECT_REFUSED(Error, exchange(1), "the new weights map 'x'[] to 'y'[], but this predictor");
  EXPECT_EQ(predictor.step_count(), 4);
}

TEST(Publishing, ThreadsSeeOldWeightsOrNewAndNeverAMixture) {
  const std::array versions{trained("float32", "tanh", "40"), trained("float64", "relu", "90, 7")};
  const Batch batch = Batch::drawn(200, 7);
  const auto results_of = [&](const Predictor& predictor) {
    return values_of(batch.predicted_by(predictor).q);
  };
  const std::array expected{results_of(Predictor(versions[0])), results_of(Predictor(versions[1]))};

  // Fewer seats than threads, so that they also wait for one another.
  Predictor predictor(versions[0], {.max_threads = 2});
  std::atomic<int> calls = 0;
  std::atomic<int> mixtures = 0;
  std::atomic<bool> done = false;
  std::vector<std::thread> threads(3);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (; !done; ++calls, std::this_thread::sleep_for(std::chrono::microseconds(100))) {
        if (std::ranges::count(expected, results_of(predictor)) != 1) ++mixtures;
      }
    });
  }
  for (int round = 1; round <= 60; ++round) {
    const Trainer& next = versions[round % 2];
    if (world().size() == 1) {
      predictor.update(next);
    } else if (world().rank() == 0) {
      next.publish(world(), 0);
      predictor.update(next);
    } else {
      predictor.receive(world(), 0);
    }
    EXPECT_EQ(results_of(predictor), expected[round % 2]);
    for (const int before = calls; calls == before;) std::this_thread::yield();
  }
  done = true;
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(mixtures, 0);
}

}  // namespace
}  // namespace cohort::test
