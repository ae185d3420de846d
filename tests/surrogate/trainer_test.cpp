#include <dlfcn.h>

#include <cfenv>
#include <fstream>

#include <cohort/nn/nn.hpp>
#include <cohort/optim/optim.hpp>

#include "surrogate/model/fields.hpp"
#include "surrogate/trainers.hpp"

namespace cohort::test {
namespace {

using testing::HasSubstr;

const char* const precise = R"("dtype": "float64", "model": {"hidden": [9], "activation": "tanh"})";

Trainer trainer_on(const Group& group, const std::string& more = precise) {
  return Trainer::from_json(group, described(more));
}

Tensor standardized(const Tensor& x) {
  const Tensor centred = x - mean(x, {0});
  return centred / sqrt(mean(centred * centred, {0}));
}

TEST(Training, EqualsAPlainLoopOnOneRank) {
  const Batch all = Batch::drawn(23, 1);
  const Tensor x = standardized(concatenate({reshape(all.t, {23, 6}), reshape(all.p, {23, 1})}, 1));
  const Tensor y = concatenate({standardized(all.q), reshape(all.rain, {23, 1})}, 1);
  const auto huber = [](const Tensor& error) {
    const Tensor excess = relu(abs(error) - 1);
    return (error * error - excess * excess) / 2;
  };
  for (const std::string loss : {"mse", "mae", "huber"}) {
    Trainer trainer = trainer_on(world(), fmt::format(R"({}, "loss": "{}", "max_grad_norm": 0.1,
        "optimizer": {{"kind": "sgd", "lr": 0.3, "momentum": 0.5}},
        "schedule": {{"kind": "exponential", "gamma": 0.9}})",
                                                      precise, loss));
    const nn::Sequential model(nn::Linear(7, 9), nn::Tanh(), nn::Linear(9, 5));
    model.to(DType::float64);
    model.load_state_dict(saved(trainer, "model"));
    optim::Sgd optimizer(model.parameters(), {.lr = 0.3, .momentum = 0.5});
    optim::LrScheduler scheduler(optimizer, optim::exponential_lr(0.9));
    for (int step = 0; step < 5; ++step) {
      optimizer.zero_grad();
      const Tensor error = model(x) - y;
      const Tensor expected =
          mean(loss == "mse" ? error * error : (loss == "mae" ? abs(error) : huber(error)));
      expected.backward();
      optim::clip_grad_norm(model.parameters(), 0.1);
      optimizer.step();
      scheduler.step();
      EXPECT_NEAR(all.share().train(trainer), expected.item(), 1e-12) << loss;
    }
    EXPECT_TRUE(is_near(all.predicted_by(trainer).rain, reshape(slice(model(x), 1, 4, 5), {23})));
  }
}

TEST(Training, LearnsWithEachOptimizer) {
  for (const char* const kind : {"adam", "adamw", "sgd", "adagrad"}) {
    Trainer trainer =
        trainer_on(world(), fmt::format(R"("optimizer": {{"kind": "{}", "lr": {}}})", kind,
                                        kind == std::string("sgd") ? 0.5 : 0.02));
    train_for(trainer, 100);
    const Batch fresh = Batch::drawn(50, 999).share();
    EXPECT_LT(trainer.evaluate({{fresh.t, 0}, {fresh.p, 0}}, {{fresh.q, 0}, {fresh.rain, 0}}), 0.05)
        << kind;
    EXPECT_EQ(trainer.step_count(), 100);
  }
}

TEST(Training, TheLayoutOfTheArraysDoesNotMatter) {
  Trainer plain = trainer_on(world(), "");
  Trainer odd = trainer_on(world(), "");
  const Batch batch = Batch::drawn(23, 1).share().with(
      [](const Tensor& x) { return cast(cast(x, DType::float32), DType::float64); });
  const std::int64_t n = batch.t.size(0);
  const Tensor t = cast(transpose(batch.t, 0, 1), DType::float32).clone();
  const Tensor p = slice(Tensor::zeros({1, 3 * n}, DType::float64), 1, 0, 3 * n, 3);
  p.copy_from(batch.p);
  const Tensor q = transpose(batch.q).clone();
  for (int step = 0; step < 2; ++step) {
    EXPECT_EQ(odd.train({{t, 1}, {p, -1}}, {{q, -1}, {batch.rain, 0}}), batch.train(plain));
  }
  const Tensor rain = Tensor::zeros({n});
  odd.predict({{t, 1}, {p, 1}}, {{q, 1}, {rain, 0}});
  EXPECT_TRUE(is_near(transpose(q), batch.predicted_by(plain).q, 0));
  EXPECT_EQ(values_of(rain), values_of(batch.predicted_by(plain).rain));
}

TEST(Training, TheCallersGradientStandsInForALoss) {
  const std::string more = precise + std::string(R"(, "optimizer": {"kind": "sgd", "lr": 0.1})");
  Trainer by_loss = trainer_on(alone(), more);
  Trainer by_gradient = trainer_on(world(), more);
  const Batch all = Batch::drawn(23, 1);
  const Batch mine = all.share();
  mine.fit(by_gradient);
  const Tensor variance = mean(pow(all.q - mean(all.q, {0}), 2), {0});
  for (int step = 0; step < 3; ++step) {
    all.train(by_loss);
    const NoGrad as_in_a_backward_pass;
    const Batch guess = mine.predicted_by(by_gradient);
    by_gradient.train_with_gradient(
        {{mine.t, 0}, {mine.p, 0}},
        {{0.4 * (guess.q - mine.q) / variance, 0}, {0.4 * (guess.rain - mine.rain), 0}});
  }
  EXPECT_TRUE(is_near(answers_of(by_gradient), answers_of(by_loss)));
}

TEST(Training, NoSamplesAnywhereIsNoStep) {
  Trainer trainer = trainer_on(world());
  EXPECT_TRUE(std::isnan(Batch::drawn(0, 1).train(trainer)));
  EXPECT_REFUSED(StateError, answers_of(trainer), "has seen no samples");
  EXPECT_REFUSED(StateError, Predictor{trainer}, "has seen no samples");
  train_for(trainer, 2);
  const Tensor before = answers_of(trainer);
  EXPECT_TRUE(std::isnan(Batch::drawn(0, 1).train(trainer)));
  EXPECT_EQ(trainer.step_count(), 2);
  EXPECT_TRUE(is_near(answers_of(trainer), before, 0));
}

TEST(Training, LeavesTheDefaultGeneratorAlone) {
  const SharedDirectory directory;
  Trainer trainer = trainer_on(world());
  trainer.save(directory / "a");
  default_generator().next();
  const Generator::State before = default_generator().state();
  Trainer twin = trainer_on(world());
  Trainer other = trainer_on(world(), precise + std::string(R"(, "seed": 1)"));
  trainer.load(directory / "a");
  for (Trainer* each : {&trainer, &twin, &other}) train_for(*each, 1);
  EXPECT_EQ(default_generator().state(), before);
  EXPECT_TRUE(is_near(answers_of(twin), answers_of(trainer), 0));
  EXPECT_FALSE(is_near(answers_of(other), answers_of(trainer), 1e-3));
}

TEST(Training, LeavesTheBlasThreadsAlone) {
  const auto get = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "openblas_get_num_threads"));
  const auto set = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "openblas_set_num_threads"));
  if (get == nullptr || set == nullptr) GTEST_SKIP() << "needs OpenBLAS";
  const int original = get();
  set(original + 1);
  const int chosen = get();
  Trainer trainer = trainer_on(world());
  train_for(trainer, 1);
  answers_of(Predictor(trainer));
  EXPECT_EQ(get(), chosen);
  set(original);
}

TEST(Training, ABadArgumentOnOneRankReachesAllAndChangesNothing) {
  Trainer trainer = trainer_on(world());
  Trainer untroubled = trainer_on(world());
  const Batch good = Batch::drawn(5, world().rank());
  const auto spoilt = [](const Tensor& x, double value) {
    Tensor copy = x.clone();
    slice(slice(reshape(copy, {5, -1}), 0, 3, 4), 1, 2, 3).fill(value);
    return copy;
  };
  const std::vector<std::pair<Batch, std::string>> cases{
      {{transpose(good.t, 0, 1), good.p, good.q, good.rain},
       "input 't' has the shape [2, 3], but its array is float64[2, 5, 3] with sample_dim 0. It "
       "would fit with sample_dim 1"},
      {{transpose(good.t), good.p, good.q, good.rain}, "the reverse of Fortran"},
      {{good.t, cast(good.p, DType::int32), good.q, good.rain}, "must be float32 or float64"},
      {{good.t, good.p, slice(good.q, 0, 0, 4), good.rain},
       "target 'q' has 4 samples, but input 't' has 5"},
      {{spoilt(good.t, INFINITY), good.p, good.q, good.rain},
       "input 't' has inf at element 2 of sample 3"},
      {{good.t, good.p, spoilt(good.q, NAN), good.rain}, "target 'q' has nan"}};
  // The first round would have fitted the statistics.
  for (int round = 0; round < 2; ++round) {
    for (const auto& entry : cases) {
      expect_last_rank_fails<ArgumentError>(
          entry.second, [&] { (is_last_rank() ? entry.first : good).train(trainer); });
    }
    expect_last_rank_fails<StateError>("undefined", [&] {
      Batch{good.t, is_last_rank() ? Tensor() : good.p, good.q, good.rain}.train(trainer);
    });
    EXPECT_REFUSED(ArgumentError, trainer.train({good.t, 0}, {}), "one for each of 't' 'p'");
    train_for(trainer, 2);
    expect_last_rank_fails<ArgumentError>("target 'q' has nan", [&] {
      const Tensor q = is_last_rank() ? spoilt(good.q, NAN) : good.q;
      trainer.evaluate({{good.t, 0}, {good.p, 0}}, {{q, 0}, {good.rain, 0}});
    });
    train_for(untroubled, 2);
    EXPECT_TRUE(is_near(answers_of(trainer), answers_of(untroubled), 0));
  }
  const Batch huge{good.t, good.p, good.q, good.rain * 1e200};
  EXPECT_REFUSED(StateError, huge.train(trainer), "this step was not taken");
  EXPECT_TRUE(is_near(answers_of(trainer), answers_of(untroubled), 0));
}

Trainer scalar_trainer(const std::string& more) {
  return Trainer::from_json(
      world(), R"({"inputs": [{"name": "x"}], "outputs": [{"name": "y"}], )" + more + "}");
}

TEST(Training, RefusesAGradientWhoseSquareWouldFreezeTheWeights) {
  const Values densities{1e13, 3e13};
  const Values y{1, 2};
  Trainer plain = scalar_trainer(R"("model": {"hidden": []})");
  EXPECT_TRUE(std::isfinite(plain.evaluate({densities, 0}, {y, 0})));
  EXPECT_REFUSED(StateError, plain.train({densities, 0}, {y, 0}), "this step was not taken");
  for (const std::string remedy : {R"("max_grad_norm": 1)", R"("dtype": "float64")"}) {
    Trainer trainer = scalar_trainer(R"("model": {"hidden": []}, )" + remedy);
    const double before = trainer.train({densities, 0}, {y, 0});
    EXPECT_LT(trainer.evaluate({densities, 0}, {y, 0}), before) << remedy;
  }
}

TEST(Training, ASolversTrapsAreHeldOffAndRestored) {
  constexpr int traps = FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO;
  const Values saturating{-1e4, 1e4};
  const Values beyond_float{1e300, 1};
  Values y{1, 2};
  for (const char* const activation : {"tanh", "sigmoid", "gelu", "silu"}) {
    Trainer trainer = scalar_trainer(fmt::format(R"("model": {{"activation": "{}"}})", activation));
    std::feclearexcept(FE_ALL_EXCEPT);
    // Some processors cannot trap, and then only the flags tell.
    feenableexcept(traps);
    const int enabled = fegetexcept();
    trainer.train({saturating, 0}, {y, 0});
    trainer.evaluate({saturating, 0}, {y, 0});
    EXPECT_REFUSED(StateError, trainer.train({beyond_float, 0}, {y, 0}), "overflows");
    trainer.predict({saturating, 0}, {y, 0});
    EXPECT_EQ(std::fetestexcept(traps), 0) << activation;
    EXPECT_EQ(fegetexcept(), enabled);
    fedisableexcept(traps);
  }
}

TEST(Training, ARateThatIsSetReplacesTheScheduleAndIsSaved) {
  const SharedDirectory directory;
  const std::string halving = R"("schedule": {"kind": "exponential", "gamma": 0.5})";
  Trainer trainer = trainer_on(world(), halving);
  Trainer described_so = trainer_on(world(), R"("optimizer": {"lr": 0.03})");
  trainer.save(directory / "unset");
  trainer.set_lr(0.03);
  expect_last_rank_fails<ArgumentError>("at least 0, not nan",
                                        [&] { trainer.set_lr(is_last_rank() ? NAN : 0.5); });
  if (world().size() > 1) {
    EXPECT_REFUSED(MismatchError, trainer.set_lr(is_last_rank() ? 0.25 : 0.5), "lr 0.25");
  }
  train_for(trainer, 2);
  trainer.save(directory / "set");

  Trainer resumed = trainer_on(world(), halving);
  resumed.load(directory / "set");
  EXPECT_EQ(resumed.lr(), 0.03);
  train_for(resumed, 2);
  train_for(described_so, 4);
  EXPECT_TRUE(is_near(answers_of(resumed), answers_of(described_so), 0));

  resumed.load(directory / "unset");
  train_for(resumed, 2);
  EXPECT_DOUBLE_EQ(resumed.lr(), 0.00025);
}

TEST(Training, RanksInDifferentCallsAreToldSo) {
  REQUIRE_RANKS(2);
  Trainer trainer = trainer_on(world());
  train_for(trainer, 1);
  const Batch batch = Batch::drawn(5, 1);
  const auto call = [&] {
    if (is_last_rank()) return batch.train(trainer);
    return trainer.evaluate({{batch.t, 0}, {batch.p, 0}}, {{batch.q, 0}, {batch.rain, 0}});
  };
  EXPECT_THAT(thrown_by<MismatchError>(call), HasSubstr("Trainer::evaluate"));
  train_for(trainer, 1);
}

TEST(Standardization, PoolsAllRanksAndCallsWithoutCancellation) {
  Trainer trainer = Trainer::from_json(world(), R"({"outputs": [{"name": "y"}], "inputs": [
      {"name": "a", "shape": [2, 3], "standardize": "element"},
      {"name": "b", "shape": [2, 3], "standardize": "channel"},
      {"name": "c", "shape": [2, 3], "standardize": "field"}]})");
  const Batch all = Batch::drawn(40, 1);
  for (const int first : {0, 9}) {
    const Batch part =
        all.with([&](const Tensor& x) { return slice(x, 0, first, first ? 40 : 9); });
    const Tensor x = part.share().t + 1e10;
    trainer.fit_standardization({{x, 0}, {x, 0}, {x, 0}});
  }
  const NamedTensors statistics = saved(trainer, "surrogate");
  int field = 0;
  for (const std::int64_t pools : {6, 2, 1}) {
    const Tensor x = reshape(all.t, {40, pools, -1});
    const Tensor centred = x - mean(x, {0, 2}, {.keepdim = true});
    const auto statistic = [&](const char* name) {
      return detail::surrogate::find_tensor(statistics, fmt::format("inputs.{}.{}", field, name),
                                            {pools});
    };
    EXPECT_TRUE(is_near(statistic("mean") - 1e10, mean(x, {0, 2}), 1e-7));
    EXPECT_TRUE(is_near(statistic("variance"), mean(centred * centred, {0, 2}), 1e-6));
    ++field;
  }
}

TEST(Standardization, AFloatModelSeesTinyAndOffsetSignalsAndIgnoresConstants) {
  Trainer plain = trainer_on(world(), "");
  Trainer shifted = trainer_on(world(), "");
  Batch batch = Batch::drawn(23, 1).share();
  slice(batch.t, 2, 0, 1).fill(0.1);
  const Batch other{batch.t * 1e-30, batch.p + 1e12, batch.q, batch.rain};
  for (int step = 0; step < 3; ++step) EXPECT_NEAR(other.train(shifted), batch.train(plain), 1e-5);

  // A constant that moves later is not blown up by a deviation that was only rounding.
  const Tensor before = batch.predicted_by(plain).rain;
  slice(batch.t, 2, 0, 1).fill(0.1001);
  EXPECT_TRUE(is_near(batch.predicted_by(plain).rain, before, 1e-3));
  EXPECT_REFUSED(StateError, batch.fit(plain), "which are now fixed");
}

TEST(Saves, ResumeBitForBit) {
  const SharedDirectory directory;
  const std::string more = R"("schedule": {"kind": "cosine", "steps": 9, "warmup_steps": 2})";
  Trainer first = trainer_on(world(), more);
  for (int i = 0; i < 2; ++i) {
    train_for(first, 2);
    first.save(directory / "a");
  }
  Trainer second = trainer_on(world(), more + R"(, "seed": 5)");
  second.load(directory / "a");
  EXPECT_EQ(second.step_count(), 4);
  EXPECT_TRUE(is_near(answers_of(Predictor(directory / "a")), answers_of(Predictor(first)), 0));
  train_for(first, 3);
  train_for(second, 3);
  EXPECT_TRUE(is_near(answers_of(second), answers_of(first), 0));
}

TEST(Saves, ResumeOnAnotherNumberOfRanks) {
  const SharedDirectory directory;
  const Group self = alone();
  Trainer many = trainer_on(world());
  train_for(many, 3);
  many.save(directory / "a");
  Trainer one = trainer_on(self);
  one.load(directory / "a");
  train_for(one, 3, self);
  if (world().rank() == 0) one.save(directory / "b");
  Trainer many_again = trainer_on(world());
  many_again.load(directory / "b");
  train_for(many_again, 3);
  train_for(many, 6);
  EXPECT_TRUE(is_near(answers_of(many_again), answers_of(many), 1e-10));
}

TEST(Saves, TheDescriptionDecidesTheRateAndMustFit) {
  const SharedDirectory directory;
  Trainer first = trainer_on(world(), "");
  train_for(first, 2);
  first.save(directory / "a");
  Trainer frozen = trainer_on(world(), R"("optimizer": {"lr": 0})");
  frozen.load(directory / "a");
  train_for(frozen, 1);
  EXPECT_TRUE(is_near(answers_of(frozen), answers_of(first), 0));

  Trainer other = trainer_on(world(), R"("model": {"activation": "tanh"})");
  train_for(other, 1);
  const Tensor before = answers_of(other);
  EXPECT_REFUSED(ArgumentError, other.load(directory / "a"),
                 R"(the save has model.activation = "relu" where this trainer has)");
  EXPECT_REFUSED(IoError, other.load(directory / "none"), "none");
  EXPECT_REFUSED(IoError, other.save(directory / "a" / "surrogate" / "manifest.json"), "manifest");
  EXPECT_EQ(other.step_count(), 1);
  EXPECT_TRUE(is_near(answers_of(other), before, 0));
}

// The fixture stands for saves that users have, so later releases must read it as it is.
Trainer fixtures_trainer() {
  return Trainer::from_file(world(), FIXTURE_DIRECTORY "/surrogate/description.json");
}

TEST(Saves, DISABLED_WriteTheFixture) {
  Trainer trainer = fixtures_trainer();
  train_for(trainer, 20);
  trainer.save(FIXTURE_DIRECTORY "/surrogate/save");
}

TEST(Saves, TheFixtureResumes) {
  Trainer resumed = fixtures_trainer();
  resumed.load(FIXTURE_DIRECTORY "/surrogate/save");
  train_for(resumed, 5);
  Trainer straight = fixtures_trainer();
  train_for(straight, 25);
  EXPECT_TRUE(is_near(answers_of(resumed), answers_of(straight), 1e-4));
}

/// Multiplies an image by a weight and by the number in its file, and adds the samples that it has
/// trained on, which it counts in a buffer.
class Gain final : public surrogate::Model {
 public:
  explicit Gain(const surrogate::ModelSource& source)
      : gain_(std::stod(std::string(source.file))), transposes_(source.options != "{}") {
    module_.register_parameter("weight", Tensor::ones({2, 3}));
    module_.register_buffer("seen", Tensor::zeros({}));
  }

  const nn::Module& module() const override { return module_; }

  std::vector<Tensor> forward(const std::vector<Tensor>& inputs,
                              const surrogate::ForwardOptions& options) override {
    const Tensor seen = module_.buffer("seen");
    const Tensor output = inputs[0] * module_.parameter("weight") * gain_ + seen;
    if (options.training) seen.copy_from(seen + static_cast<double>(inputs[0].size(0)));
    return {transposes_ ? transpose(output) : output};
  }

 private:
  nn::Module module_;
  double gain_;
  bool transposes_;
};

TEST(ModelKinds, ARegisteredOneIsTrainedSavedAndPredicted) {
  surrogate::register_model_kind(
      "gain", [](const surrogate::ModelSource& source) { return std::make_unique<Gain>(source); });
  const SharedDirectory directory;
  const auto create = [&](const std::string& more) {
    if (world().rank() == 0) {
      std::ofstream(directory / "gain.txt") << "3";
      std::ofstream(directory / "a.json") << R"({"optimizer": {"kind": "sgd", "lr": 0.25},
          "inputs": [{"name": "x", "shape": [2, 3]}, {"name": "unused"}],
          "outputs": [{"name": "y", "shape": [2, 3]}],
          "model": {"kind": "gain", "file": "gain.txt")"
                                          << more << "}}";
    }
    barrier(world());
    return Trainer::from_file(world(), directory / "a.json");
  };
  const Tensor x = Tensor::ones({is_last_rank() ? 4 : world().rank() % 2, 2, 3});
  const Tensor unused = Tensor::ones({x.size(0)});
  Trainer trainer = create("");
  expect_last_rank_fails<ArgumentError>("has nan", [&] {
    trainer.train({{x, 0}, {unused, 0}}, {x * (is_last_rank() ? NAN : 1), 0});
  });
  EXPECT_EQ(trainer.train({{x, 0}, {unused, 0}}, {x, 0}), 4);
  trainer.save(directory / "save");
  if (world().rank() == 0) std::filesystem::remove(directory / "gain.txt");

  // The weight is now 1 - 0.25 * (2 * 2 * 3 / 6), and the buffer is the last rank's.
  const Tensor one = Tensor::ones({1, 2, 3});
  const Tensor y = Tensor::zeros({1, 2, 3});
  const Tensor slope = Tensor::zeros({1, 2, 3});
  std::vector<double> no_slope{7};
  trainer.predict({{one, 0}, {no_slope, 0}}, {y, 0});
  EXPECT_TRUE(is_near(y, one * 5.5, 1e-6));
  y.fill(0);
  Predictor(directory / "save")
      .predict_with_gradient({{one, 0}, {no_slope, 0}}, {y, 0}, {one, 0},
                             {{slope, 0}, {no_slope, 0}});
  EXPECT_TRUE(is_near(y, one * 5.5, 1e-6));
  EXPECT_TRUE(is_near(slope, one * 1.5, 1e-6));
  EXPECT_EQ(no_slope[0], 0);

  EXPECT_REFUSED(
      ArgumentError,
      create(R"(, "options": {"transpose": true})").predict({{one, 0}, {no_slope, 0}}, {y, 0}),
      "the model gave float32[1, 3, 2] on cpu for output 'y'");
}

/// Multiplies by a weight, and fails in the pass that `fault` names.
class Fragile final : public surrogate::Model {
 public:
  static inline std::string_view fault;

  Fragile() { module_.register_parameter("weight", Tensor::ones({})); }

  const nn::Module& module() const override { return module_; }

  std::vector<Tensor> forward(const std::vector<Tensor>& inputs,
                              const surrogate::ForwardOptions& /*options*/) override {
    if (fault == "forward") throw StateError("it broke going forward");
    const Tensor product = inputs[0] * module_.parameter("weight");
    return {autograd::record("fragile", product.detach(), {product}, [](autograd::Backward& pass) {
      if (fault == "backward") throw StateError("it broke going backward");
      pass.give(0, pass.gradient());
    })};
  }

 private:
  nn::Module module_;
};

TEST(ModelKinds, AFaultInOneRanksModelReachesAllAndChangesNothing) {
  surrogate::register_model_kind(
      "fragile", [](const surrogate::ModelSource&) { return std::make_unique<Fragile>(); });
  Trainer trainer =
      scalar_trainer(R"("model": {"kind": "fragile"}, "optimizer": {"kind": "sgd", "lr": 0.25})");
  const Values x{1};
  const Values y{0};
  for (const double loss : {1.0, 0.25, 0.0625}) {
    for (const char* const pass : {"forward", "backward"}) {
      Fragile::fault = is_last_rank() ? pass : "";
      expect_last_rank_fails<StateError>(pass, [&] { trainer.train({x, 0}, {y, 0}); });
    }
    Fragile::fault = "";
    EXPECT_NEAR(trainer.train({x, 0}, {y, 0}), loss, 1e-6);
  }
}

}  // namespace
}  // namespace cohort::test
