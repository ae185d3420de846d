// Statistics that follow the data, where the caller has not fitted them.

#include <cmath>
#include <functional>

#include "surrogate/model/fields.hpp"
#include "surrogate/trainers.hpp"

namespace cohort::test {
namespace {

/// Learns y = sin x.
class Wave {
 public:
  explicit Wave(const std::string& model, const std::string& optimizer = R"("lr": 0.01)")
      : trainer(Trainer::from_json(world(), fmt::format(R"({{
            "inputs": [{{"name": "x", "standardize": "field"}}],
            "outputs": [{{"name": "y", "standardize": "field"}}],
            "model": {{{}}}, "optimizer": {{{}}}}})",
                                                        model, optimizer))) {}

  void fit(double amplitude) {
    const Batch batch = drawn(amplitude).share();
    trainer.fit_standardization({batch.p, 0}, {batch.rain, 0});
  }

  void train(double amplitude, int steps = 1) {
    for (int i = 0; i < steps; ++i) train_on(drawn(amplitude));
  }

  /// One step on a batch in which one value of `field` is replaced.
  void train_with_outlier(Tensor Batch::*field, double value, double amplitude = 1) {
    const Batch batch = drawn(amplitude);
    slice(batch.*field, 0, 0, 1).fill(value);
    train_on(batch);
  }

  /// Relative, over inputs of this amplitude.
  double error(double amplitude) {
    const Batch batch = drawn(amplitude);
    const Tensor guess = batch.rain.clone();
    trainer.predict({batch.p, 0}, {guess, 0});
    return std::sqrt((sum(pow(guess - batch.rain, 2)) / sum(pow(batch.rain, 2))).item());
  }

  double deviation() const {
    return std::sqrt(
        detail::surrogate::find_tensor(saved(trainer, "surrogate"), "inputs.0.variance", {1})
            .item());
  }

  Trainer trainer;
  std::int64_t batch_size = 64;

 private:
  void train_on(const Batch& all) {
    const Batch batch = all.share();
    trainer.train({batch.p, 0}, {batch.rain, 0});
  }

  Batch drawn(double amplitude) const {
    Batch batch = Batch::drawn(batch_size, trainer.step_count());
    batch.p = amplitude * 1.5 * batch.rain;
    Values y = values_of(batch.p);
    for (double& value : y) value = std::sin(value);
    batch.rain = Tensor::from(y);
    return batch;
  }
};

const char* const small_tanh = R"("hidden": [12], "activation": "tanh")";

TEST(Drift, AnUntypicalStartDoesNotSpoilTheFit) {
  const auto first = [](double amplitude) {
    return [amplitude](int step) { return step == 0 ? amplitude : 1; };
  };
  const std::vector<std::function<double(int)>> amplitudes{
      first(1),
      first(1e-6),
      first(0),
      first(1e6),
      [](int step) { return std::min(1.0, 1e-6 * std::pow(1.3, step)); },
      [](int step) { return step < 40 ? 1e-6 : 1; },
      [](int step) { return step < 40 ? 1e-15 : 1; },
      [](int step) { return step < 40 ? 1e-30 : 1; }};
  for (const char* const model : {small_tanh, R"("hidden": [24])"}) {
    for (std::size_t i = 0; i < amplitudes.size(); ++i) {
      Wave wave(model);
      for (int step = 0; step < 250; ++step) wave.train(amplitudes[i](step));
      EXPECT_LT(wave.error(1), 0.12) << model << ' ' << i;
    }
  }
}

TEST(Drift, TheLearnedFunctionIsKept) {
  for (const char* const hidden : {"", "9", "9, 4"}) {
    Trainer trainer = Trainer::from_json(
        world(),
        described(fmt::format(R"("dtype": "float64", "model": {{"hidden": [{}]}})", hidden)));
    train_for(trainer, 3);
    trainer.set_lr(0);
    const Tensor before = answers_of(trainer);
    for (int step = 0; step < 9; ++step) Batch::drawn(23, step).share().scaled(1e3).train(trainer);
    const NamedTensors statistics = saved(trainer, "surrogate");
    EXPECT_GT(detail::surrogate::find_tensor(statistics, "inputs.1.mean", {1}).item(), 1e7);
    EXPECT_GT(values_of(detail::surrogate::find_tensor(statistics, "outputs.0.mean", {4}))[0], 1e3);
    EXPECT_TRUE(is_near(answers_of(trainer), before, 1e-9)) << hidden;
    EXPECT_TRUE(is_near(answers_of(Predictor(trainer)), before, 1e-9)) << hidden;
  }
}

TEST(Drift, NoStepOfAGrowthByThirtyChangesTheFunctionMuch) {
  Wave wave(small_tanh);
  wave.train(1.0 / 30, 100);
  wave.trainer.set_lr(1e-6);
  const double before = wave.error(1.0 / 30);
  for (int step = 0; step < 30; ++step) {
    wave.train(1);
    ASSERT_LT(wave.error(1.0 / 30), 2 * before + 0.02) << step;
  }
  EXPECT_GT(wave.deviation(), 0.5);
}

TEST(Drift, WeightsThatWereKeptThroughAJumpCanBeTrainedLater) {
  Wave wave(R"("hidden": [24])");
  wave.train(1e-6, 5);
  wave.trainer.set_lr(0);
  wave.train(1, 20);
  wave.trainer.set_lr(0.01);
  wave.train(1, 200);
  EXPECT_LT(wave.error(1), 0.12);
}

TEST(Drift, SgdWithMomentumLearnsThroughSlowGrowth) {
  Wave wave(R"("hidden": [24])", R"("kind": "sgd", "lr": 0.02, "momentum": 0.9)");
  for (int step = 0; step < 400; ++step) wave.train(std::min(1.0, 1e-3 * std::pow(1.03, step)));
  EXPECT_LT(wave.error(1), 0.12);
}

TEST(Drift, RareOutliersDoNoMoreHarmThanWithFixedStatistics) {
  for (const auto field : {&Batch::p, &Batch::rain}) {
    Wave following(small_tanh);
    Wave fixed(small_tanh);
    fixed.fit(1);
    for (Wave* const wave : {&following, &fixed}) {
      for (const double outlier : {-999, -9999}) {
        wave->train(1, 50);
        wave->train_with_outlier(field, outlier);
      }
      wave->train(1, 50);
    }
    EXPECT_EQ(following.deviation(), fixed.deviation());
    EXPECT_LT(following.error(1), 1.2 * fixed.error(1));
  }
}

TEST(Drift, AnOutlierInTheFirstBatchOrDuringAJumpIsForgotten) {
  Wave wave(small_tanh);
  wave.train_with_outlier(&Batch::p, -9999);
  wave.train(1, 12);
  EXPECT_NEAR(wave.deviation(), 0.95, 0.1);
  wave.train(10, 3);
  wave.train_with_outlier(&Batch::p, -9999, 10);
  wave.train(10, 12);
  EXPECT_NEAR(wave.deviation(), 7, 3);
}

TEST(Drift, AnEventThatRecursHasItsFullWeight) {
  // The first event comes at a rate of 0, so that it leaves both models as they were.
  const char* const sgd = R"("kind": "sgd", "lr": 0)";
  Wave following(small_tanh, sgd);
  Wave fixed(small_tanh, sgd);
  fixed.fit(1);
  for (Wave* const wave : {&following, &fixed}) {
    wave->train(1, 3);
    wave->train_with_outlier(&Batch::rain, 100);
    wave->train(1, 3);
    wave->trainer.set_lr(0.01);
    wave->train_with_outlier(&Batch::rain, 90);
  }
  EXPECT_EQ(following.error(1), fixed.error(1));
}

TEST(Drift, AQuietPhaseDoesNotNarrowTheStatistics) {
  Wave wave(small_tanh);
  wave.train(1, 40);
  const double active = wave.deviation();
  wave.train(1e-3, 60);
  EXPECT_EQ(wave.deviation(), active);
}

TEST(Drift, BatchesOfOneSampleAreJudgedTogether) {
  Wave wave(small_tanh);
  wave.batch_size = 1;
  wave.train(1e3, 300);
  EXPECT_NEAR(wave.deviation(), 750, 400);
}

TEST(Drift, SteadyDataASingleOutlierAndFittedStatisticsChangeNothing) {
  Wave steady(small_tanh);
  steady.train(1);
  const double first = steady.deviation();
  steady.train(1, 60);
  steady.train(8);
  steady.train(1, 5);
  EXPECT_EQ(steady.deviation(), first);

  const SharedDirectory directory;
  Wave fitted(small_tanh);
  fitted.fit(1);
  fitted.train(1e3, 10);
  fitted.trainer.save(directory / "a");
  steady.trainer.load(directory / "a");
  steady.train(1e3, 10);
  EXPECT_EQ(steady.deviation(), first);
}

/// The data holds still, grows fast, and later jumps.
void train_through_a_spin_up(Trainer& trainer, int steps, const Group& group = world()) {
  for (int i = 0; i < steps; ++i) {
    const auto step = static_cast<double>(trainer.step_count());
    const double amplitude = step < 10 ? 1e-4 : step < 28 ? 1e-4 * std::pow(1.2, step) : 1e3;
    Batch::drawn(23, trainer.step_count()).share(group).scaled(amplitude).train(trainer);
  }
}

TEST(Drift, ResumesBitForBitAndEqualsOneRank) {
  const SharedDirectory directory;
  const std::string description = described(R"("dtype": "float64", "model": {"hidden": [9]})");
  Trainer straight = Trainer::from_json(world(), description);
  train_through_a_spin_up(straight, 48);
  const Tensor expected = answers_of(straight);
  const Tensor first_ranks = expected.clone();
  broadcast(world(), first_ranks, 0);
  EXPECT_TRUE(is_near(expected, first_ranks, 0));

  Trainer resumed = Trainer::from_json(world(), description);
  for (int i = 0; i < 8; ++i) {
    train_through_a_spin_up(resumed, 6);
    resumed.save(directory / "a");
    resumed = Trainer::from_json(world(), description);
    resumed.load(directory / "a");
  }
  EXPECT_TRUE(is_near(answers_of(resumed), expected, 0));

  const Group self = alone();
  Trainer one = Trainer::from_json(self, description);
  train_through_a_spin_up(one, 48, self);
  EXPECT_TRUE(is_near(answers_of(one), expected, 1e-7));
}

TEST(Drift, AStepThatFailsWhenAMoveIsDueChangesNothing) {
  Trainer trainer = Trainer::from_json(world(), described());
  Trainer untroubled = Trainer::from_json(world(), described());
  for (Trainer* const each : {&trainer, &untroubled}) {
    train_for(*each, 5);
    for (int step = 0; step < 7; ++step) Batch::drawn(23, step).share().scaled(3).train(*each);
  }
  Batch bad = Batch::drawn(23, 1).share().scaled(3);
  bad.rain = bad.rain * 1e200;
  EXPECT_REFUSED(StateError, bad.train(trainer), "this step was not taken");
  bad.p = bad.p * 1e15;
  EXPECT_REFUSED(StateError, bad.train(trainer), "samples that hold a fill value");
  train_for(trainer, 2);
  train_for(untroubled, 2);
  EXPECT_TRUE(is_near(answers_of(trainer), answers_of(untroubled), 0));
}

TEST(Drift, AFrontThatStallsTrainingThrowsEvenAcrossALoad) {
  const SharedDirectory directory;
  const auto made = [](const char* standardize) {
    return Trainer::from_json(world(), fmt::format(R"({{
        "inputs": [{{"name": "u", "shape": [40], "standardize": "{}"}}],
        "outputs": [{{"name": "y"}}], "model": {{"hidden": [4]}}}})",
                                                   standardize));
  };
  // The front reaches a new cell every other step.
  const auto train_until = [](Trainer& trainer, std::int64_t end) {
    for (std::int64_t step = trainer.step_count(); step < end; ++step) {
      Values u;
      for (int i = 0; i < 16 * 40; ++i) {
        u.push_back((i % 40 < step / 2 ? 1 : 1e-15) * std::sin(1.7 * i));
      }
      const Tensor cells = reshape(Tensor::from(u), {16, 40});
      const Tensor y = Tensor::from(Values(16, 1.0));
      trainer.train({cells, 0}, {y, 0});
    }
  };
  Trainer first = made("element");
  train_until(first, 40);
  first.save(directory / "a");
  Trainer resumed = made("element");
  resumed.load(directory / "a");
  EXPECT_REFUSED(StateError, train_until(resumed, 80), "training has stalled");
  EXPECT_EQ(resumed.step_count(), 66);

  Trainer pooled = made("field");
  train_until(pooled, 80);
  EXPECT_EQ(pooled.step_count(), 80);
}

class Proportional final : public surrogate::Model {
 public:
  Proportional() { module_.register_parameter("weight", Tensor::ones({})); }

  const nn::Module& module() const override { return module_; }

  std::vector<Tensor> forward(const std::vector<Tensor>& inputs,
                              const surrogate::ForwardOptions& /*options*/) override {
    return {inputs[0] * module_.parameter("weight")};
  }

 private:
  nn::Module module_;
};

TEST(Drift, AKindThatCannotBeAdjustedThrowsOnceTheDataIsFarAway) {
  surrogate::register_model_kind("proportional", [](const surrogate::ModelSource&) {
    return std::make_unique<Proportional>();
  });
  const char* const model = R"("kind": "proportional")";
  Wave growing(model);
  growing.train(1e-6);
  growing.train(5e-6, 20);
  growing.train_with_outlier(&Batch::p, -9999, 5e-6);
  growing.train(5e-6);
  growing.train(1, 7);
  EXPECT_REFUSED(StateError, growing.train(1),
                 "Call Trainer::fit_standardization with typical samples");
  EXPECT_EQ(growing.trainer.step_count(), 30);
  growing.train(5e-6);

  Wave shrinking(model);
  shrinking.train(1e6);
  EXPECT_REFUSED(StateError, shrinking.train(1, 10), "the first batch gave 'x' a mean of");

  Wave fitted(model);
  fitted.fit(1e-2);
  fitted.train(1, 10);
  EXPECT_EQ(fitted.trainer.step_count(), 10);
}

}  // namespace
}  // namespace cohort::test
