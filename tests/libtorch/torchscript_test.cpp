// The trainer on TorchScript models. Nothing here names the LibTorch component: linking is enough.

#include <filesystem>
#include <map>
#include <thread>

#include <fmt/core.h>

#include <cohort/io/safetensors.hpp>
#include <cohort/surrogate/surrogate.hpp>

#include "libtorch/device.hpp"
#include "support/mpi_test.hpp"
#include "surrogate/trainers.hpp"

namespace cohort::test {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;

constexpr const char* fixtures = FIXTURE_DIRECTORY "/torchscript/";

constexpr const char* column_fields = R"("dtype": "float64",
    "inputs": [{"name": "u", "shape": 6}, {"name": "p"}],
    "outputs": [{"name": "flux", "shape": 6}, {"name": "rain"}])";
constexpr const char* dropout_fields =
    R"("inputs": [{"name": "x", "shape": 2}], "outputs": [{"name": "y", "shape": 1}])";

Trainer trainer_of(const std::string& file, const char* fields, const char* extra = "") {
  const std::string description = fmt::format(
      R"({{{}, "device": "{}", "optimizer": {{"kind": "sgd", "lr": 0.1}},
          "model": {{"kind": "torchscript", "file": "{}{}"{}}}}})",
      fields, on_gpu() ? "cuda" : "cpu", fixtures, file, extra);
  return Trainer::from_json(world(), description);
}

class TorchScript : public testing::Test {
 protected:
  TorchScript() {
    for (const auto& entry : load_safetensors(std::string(fixtures) + "column.safetensors")) {
      pytorch[entry.name] = entry.tensor;
    }
  }

  void expect_pytorchs(const Tensor& found, const std::string& name) const {
    EXPECT_THAT(found.to_vector<double>(),
                Pointwise(DoubleNear(1e-12), pytorch.at(name).to_vector<double>()))
        << name;
  }

  const SharedDirectory scratch;
  const std::filesystem::path folder = scratch / "save";
  std::map<std::string, Tensor> pytorch;
};

TEST_F(TorchScript, LearnsAndPredictsAsPyTorchDoes) {
  const Tensor u = pytorch["u"];
  const Tensor p = pytorch["p"];
  Trainer trainer = trainer_of("column.pt", column_fields);
  std::vector<double> losses(3);
  for (double& loss : losses) {
    loss = trainer.train({{u, 0}, {p, 0}}, {{pytorch["flux"], 0}, {pytorch["rain"], 0}});
  }
  expect_pytorchs(Tensor::from(losses), "losses");
  trainer.save(folder);

  Trainer resumed = trainer_of("column.pt", column_fields);
  resumed.load(folder);
  const auto like = [](const Tensor& x) { return Tensor::ones(x.shape(), x.dtype()); };
  const Tensor flux = like(u);
  const Tensor rain = like(p);
  resumed.predict({{u, 0}, {p, 0}}, {{flux, 0}, {rain, 0}});
  expect_pytorchs(flux, "predicted_flux");
  expect_pytorchs(rain, "predicted_rain");

  const Predictor predictor(folder);
  const auto differentiate = [&] {
    for (int round = 0; round < 10; ++round) {
      const Tensor by_u = like(u);
      const Tensor by_p = like(p);
      predictor.predict_with_gradient({{u, 0}, {p, 0}}, {}, {{like(u), 0}, {like(p), 0}},
                                      {{by_u, 0}, {by_p, 0}});
      expect_pytorchs(by_u, "by_u");
      expect_pytorchs(by_p, "by_p");
    }
  };
  std::thread other(differentiate);
  differentiate();
  other.join();
}

TEST_F(TorchScript, ResumesDropoutToTheBit) {
  Generator generator(world().rank());
  const Tensor x = Tensor::randn({8 * world().rank(), 2}, DType::float32, generator);
  const Tensor y = Tensor::randn({8 * world().rank(), 1}, DType::float32, generator);
  Trainer trainer = trainer_of("dropout.pt", dropout_fields);
  const double without_dropout = trainer.evaluate({x, 0}, {y, 0});
  EXPECT_NE(trainer.train({x, 0}, {y, 0}), without_dropout);
  trainer.save(folder);
  Trainer resumed = trainer_of("dropout.pt", dropout_fields);
  resumed.load(folder);
  for (int step = 0; step < 4; ++step) {
    EXPECT_EQ(trainer.train({x, 0}, {y, 0}), resumed.train({x, 0}, {y, 0}));
  }
}

TEST_F(TorchScript, ReportsAModelThatDoesNotFit) {
  const auto refusal = [](auto... arguments) {
    return thrown_by<Error>([&] { trainer_of(arguments...); });
  };
  EXPECT_THAT(refusal("column.safetensors", column_fields), HasSubstr("torch.jit.save"));
  EXPECT_THAT(refusal("column.pt", dropout_fields), HasSubstr("1 input(s)"));
  EXPECT_THAT(refusal("dropout.pt", column_fields), HasSubstr("2 input(s)"));
  EXPECT_THAT(refusal("dropout.pt", dropout_fields, R"(, "options": {"a": 1})"),
              HasSubstr("no options"));

  Trainer narrow = trainer_of(
      "dropout.pt", R"("inputs": [{"name": "x", "shape": 3}], "outputs": [{"name": "y"}])");
  EXPECT_THAT(thrown_by<Error>([&] {
                narrow.train({Tensor::ones({4, 3}), 0}, {Tensor::ones({4}), 0});
              }),
              HasSubstr("shapes cannot be multiplied"));
}

}  // namespace
}  // namespace cohort::test
