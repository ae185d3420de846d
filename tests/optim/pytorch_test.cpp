// Compares with results that tests/fixtures/optim/generate.py recorded from PyTorch.

#include <gmock/gmock.h>

#include <cohort/io/safetensors.hpp>
#include <cohort/optim/optim.hpp>

namespace cohort::optim {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

Tensor fixture(const std::string& name) {
  static const NamedTensors all = load_safetensors(FIXTURE_DIRECTORY "/optim/pytorch.safetensors");
  for (const auto& entry : all) {
    if (entry.name == name) return entry.tensor;
  }
  throw std::out_of_range("no fixture " + name);
}

class LikePyTorch : public testing::TestWithParam<DType> {
 protected:
  static constexpr int steps = 8;
  static constexpr int rows = 5;
  static constexpr int width = 7;

  static Tensor convert(const ConstView& values) {
    Tensor converted = Tensor::empty(values.shape(), GetParam());
    converted.copy_from(values);
    return converted;
  }

  static Tensor gradient_rows(int step, std::int64_t count) {
    const auto* all = static_cast<const float*>(fixture("gradients").view().data());
    return convert(ConstView(all + step * rows * width, {count, width}));
  }

  static Gradient dense(int step) { return {gradient_rows(step, rows)}; }

  static Gradient sparse(int step) {
    const Tensor touched =
        step % 2 == 0 ? Tensor::from<std::int64_t>({0, 3}) : Tensor::from<std::int64_t>({1, 3, 4});
    return {gradient_rows(step, touched.numel()), touched};
  }

  static void expect_values(const std::string& name, const std::vector<double>& actual) {
    const auto expected = fixture(name + "." + to_string(GetParam())).to_vector<double>();
    const double tolerance = GetParam() == DType::float32 ? 1e-6 : 1e-14;
    EXPECT_THAT(actual, Pointwise(DoubleNear(tolerance), expected)) << name;
  }

  /// Runs straight through, and again with the state moved to a new optimizer at every step.
  template <class Options>
  static void check(const std::string& name, const Options& options,
                    Gradient (*gradient)(int) = dense) {
    using Algorithm = typename Options::Optimizer;
    const Tensor straight = convert(fixture("start").view());
    const Tensor resumed = straight.clone();
    Algorithm optimizer({straight}, options);
    NamedTensors state = optimizer.state_dict();
    for (int step = 0; step < steps; ++step) {
      optimizer.step({gradient(step)});
      Algorithm successor({resumed}, options);
      successor.load_state_dict(state);
      successor.step({gradient(step)});
      state = successor.state_dict();
    }
    expect_values(name, straight.to_vector<double>());
    EXPECT_EQ(resumed.to_vector<double>(), straight.to_vector<double>()) << name;
  }
};

INSTANTIATE_TEST_SUITE_P(, LikePyTorch, testing::Values(DType::float32, DType::float64),
                         [](const auto& info) { return to_string(info.param); });

TEST_P(LikePyTorch, Sgd) {
  check("sgd", SgdOptions{});
  check("sgd_decay", SgdOptions{.lr = 0.1, .weight_decay = 0.05, .maximize = true});
  check("sgd_momentum", SgdOptions{.lr = 0.1, .momentum = 0.9, .dampening = 0.3});
  check("sgd_nesterov",
        SgdOptions{.lr = 0.1, .momentum = 0.8, .weight_decay = 0.05, .nesterov = true});
}

TEST_P(LikePyTorch, Adam) {
  check("adam", AdamOptions{});
  check("adam_tuned",
        AdamOptions{.lr = 0.1, .beta1 = 0.4, .beta2 = 0.6, .eps = 0.01, .weight_decay = 0.05});
  check("adam_amsgrad", AdamOptions{.lr = 0.1, .beta2 = 0.5, .amsgrad = true, .maximize = true});
}

TEST_P(LikePyTorch, AdamW) {
  check("adamw", AdamWOptions{});
  check("adamw_tuned", AdamWOptions{.lr = 0.1,
                                    .beta1 = 0.4,
                                    .beta2 = 0.6,
                                    .eps = 0.01,
                                    .weight_decay = 0.2,
                                    .amsgrad = true,
                                    .maximize = true});
}

TEST_P(LikePyTorch, Adagrad) {
  check("adagrad", AdagradOptions{});
  check("adagrad_tuned", AdagradOptions{.lr = 0.1,
                                        .lr_decay = 0.2,
                                        .weight_decay = 0.05,
                                        .initial_accumulator_value = 0.5,
                                        .eps = 0.01,
                                        .maximize = true});
}

TEST_P(LikePyTorch, SparseGradients) {
  check("sparse_sgd", SgdOptions{.lr = 0.1}, sparse);
  check("sparse_adagrad", AdagradOptions{.lr = 0.1, .lr_decay = 0.2}, sparse);
  check("sparse_adam", AdamOptions{.lr = 0.1, .eps = 1e-30}, sparse);
}

TEST_P(LikePyTorch, Clipping) {
  for (const std::string p : {"1", "2", "3", "inf"}) {
    const std::vector<Gradient> gradients{dense(0), {}, dense(1)};
    const double expected = fixture("norm_" + p + "." + to_string(GetParam())).item();
    EXPECT_NEAR(grad_norm(gradients, {.norm_type = std::stod(p)}), expected, 1e-6 * expected);
    EXPECT_NEAR(clip_grad_norm(gradients, 1.5, {.norm_type = std::stod(p)}), expected,
                1e-6 * expected);
    std::vector<double> clipped = gradients[0].values.to_vector<double>();
    for (const double value : gradients[2].values.to_vector<double>()) clipped.push_back(value);
    expect_values("clipped_" + p, clipped);
  }
}

void check_schedule(const std::string& name, const Schedule& schedule) {
  const auto expected = fixture("schedule." + name).to_vector<double>();
  Sgd optimizer({Tensor::zeros({1})}, {.lr = 0.5});
  LrScheduler scheduler(optimizer, schedule);
  for (const double lr : expected) {
    EXPECT_NEAR(optimizer.lr(), lr, 1e-15) << name << " at step " << scheduler.step_count();

    // Restoring the optimizer first must not apply the decay twice.
    Sgd resumed({Tensor::zeros({1})});
    resumed.load_state_dict(optimizer.state_dict());
    const LrScheduler resumed_scheduler(resumed, schedule, scheduler.step_count());
    EXPECT_EQ(resumed.lr(), optimizer.lr()) << name;
    scheduler.step();
  }
}

TEST(Schedules, FollowPyTorch) {
  check_schedule("step", step_lr({.step_size = 5}));
  check_schedule("multi_step", multi_step_lr({.milestones = {7, 2, 7}, .gamma = 0.5}));
  check_schedule("exponential", exponential_lr(0.9));
  check_schedule("linear", linear_lr());
  check_schedule("linear_down", linear_lr({.steps = 9, .start_factor = 1, .end_factor = 0.1}));
  check_schedule("cosine", cosine_lr({.steps = 12}));
  check_schedule("cosine_floor", cosine_lr({.steps = 12, .end_factor = 0.1}));
  check_schedule("lambda", [](std::int64_t step) { return 1.0 / (1 + step); });
  check_schedule("sequential", sequential_lr(linear_lr({.steps = 4, .start_factor = 0.1}), 4,
                                             cosine_lr({.steps = 8})));
}

}  // namespace
}  // namespace cohort::optim
