// One sample through a TorchScript file: the predictor beside LibTorch called directly.

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/randn.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/serialization/import.h>
#include <unistd.h>

#include <cohort/surrogate/predictor.hpp>

#include "harness.hpp"

namespace cohort::bench {
namespace {

torch::jit::Module dense_script(const std::vector<std::int64_t>& widths) {
  torch::jit::Module script("Dense");
  script.register_attribute("training", c10::BoolType::get(), false);
  std::string code = "def forward(self, x):\n";
  for (std::size_t i = 1; i < widths.size(); ++i) {
    const std::string n = std::to_string(i);
    script.register_parameter("w" + n, at::randn({widths[i], widths[i - 1]}).div_(8), false);
    script.register_parameter("b" + n, at::randn({widths[i]}), false);
    if (i > 1) code += "  x = torch.tanh(x)\n";
    code.append("  x = torch.linear(x, self.w").append(n).append(", self.b").append(n) += ")\n";
  }
  script.define(code + "  return x\n");
  return script;
}

std::vector<Contender> script_predictions(const std::vector<std::int64_t>& widths) {
  at::set_num_threads(1);
  const auto path =
      std::filesystem::temp_directory_path() / ("cohort-script-" + std::to_string(getpid()));
  dense_script(widths).save(path.string());
  const auto predictor = std::make_shared<surrogate::Predictor>(path);
  const auto script = std::make_shared<torch::jit::Module>(torch::jit::load(path.string()));
  std::filesystem::remove(path);

  const auto x = std::make_shared<std::vector<float>>(widths.front(), 0.5F);
  const auto y = std::make_shared<std::vector<float>>(widths.back());
  const auto ours = [=] {
    predictor->predict({*x, surrogate::one_sample}, {*y, surrogate::one_sample});
  };
  const auto theirs = [=] {
    const c10::InferenceMode inference;
    const at::Tensor result =
        script->forward({at::from_blob(x->data(), {1, std::ssize(*x)})}).toTensor();
    std::copy_n(result.const_data_ptr<float>(), y->size(), y->data());
  };
  ours();
  const std::vector<float> expected(y->begin(), y->end());
  theirs();
  if (*y != expected) throw Error("LibTorch and the predictor disagree");
  return {{"cohort", ours}, {"libtorch", theirs}};
}

[[maybe_unused]] const bool registered = [] {
  add_comparison(
      "predict_torchscript/closure/1",
      [] {
        return script_predictions({8, 64, 64, 2});
      },
      40);
  add_comparison(
      "predict_torchscript/column/1",
      [] {
        return script_predictions({124, 256, 256, 256, 128});
      },
      40);
  return true;
}();

}  // namespace
}  // namespace cohort::bench
