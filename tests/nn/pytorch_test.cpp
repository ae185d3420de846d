// Repeats the cases of tests/fixtures/layers.py, in float32 and in float64.

#include <string>
#include <utility>

#include <cohort/io/safetensors.hpp>
#include <cohort/nn/nn.hpp>

#include "support/tensor_checks.hpp"

namespace cohort::test {
namespace {

using Inputs = std::vector<Tensor>;
using Function = std::function<Tensor(const Inputs&)>;

class PyTorch : public ::testing::TestWithParam<DType> {
 protected:
  /// The tensors whose names start with `prefix`, without it, in this test's precision.
  static NamedTensors recorded(const std::string& prefix) {
    static const NamedTensors all = load_safetensors(FIXTURE_DIRECTORY "/layers.safetensors");
    NamedTensors found;
    for (const auto& [name, tensor] : all) {
      if (!name.starts_with(prefix)) continue;
      const DType dtype = is_floating(tensor.dtype()) ? GetParam() : tensor.dtype();
      found.push_back({name.substr(prefix.size()), cast(tensor, dtype).clone()});
    }
    return found;
  }

  static Tensor one(const std::string& name) { return recorded(name).at(0).tensor; }

  static void expect_recorded(const Tensor& actual, const std::string& name) {
    EXPECT_TRUE(is_near(actual, one(name), 2e-5)) << name;
  }

  static void check(const std::string& name, const Function& function) {
    Inputs inputs(recorded(name + "/input.").size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = one(name + "/input." + std::to_string(i));
      inputs[i].set_requires_grad(is_floating(inputs[i].dtype()));
    }
    const Tensor output = function(inputs);
    output.backward(one(name + "/seed"));
    expect_recorded(output, name + "/output");
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].requires_grad()) continue;
      expect_recorded(inputs[i].grad(), name + "/grad.input." + std::to_string(i));
    }
  }

  static void check_layer(const std::string& name, const nn::Module& layer, const Function& call) {
    layer.to(GetParam());
    layer.load_state_dict(recorded(name + "/before."));
    check(name, call);
    const std::string after = name + "/after.";
    const std::string gradients = name + "/grad.";
    for (const auto& [key, value] : layer.state_dict()) expect_recorded(value, after + key);
    for (const auto& [key, value] : layer.named_parameters())
      expect_recorded(value.grad(), gradients + key);
  }

  template <class Layer>
  static void check_layer(const std::string& name, const Layer& layer) {
    check_layer(name, layer, [&](const Inputs& in) { return layer(in[0]); });
  }
};

TEST_P(PyTorch, Operations) {
  check_layer("relu", nn::ReLU());
  check_layer("tanh", nn::Tanh());
  check_layer("sigmoid", nn::Sigmoid());
  check_layer("gelu", nn::GELU());
  check("abs", [](const Inputs& in) { return abs(in[0]); });
  check("clamp", [](const Inputs& in) { return clamp(in[0], -1, 0.5); });
  check("pow", [](const Inputs& in) { return pow(in[0], in[1]); });
  check("softmax", [](const Inputs& in) { return softmax(in[0], 0); });
  check("log_softmax", [](const Inputs& in) { return log_softmax(in[0], -1); });
  check("matmul", [](const Inputs& in) { return matmul(in[0], in[1]); });
}

TEST_P(PyTorch, Losses) {
  check("mse_loss", [](const Inputs& in) { return mse_loss(in[0], in[1]); });
  check("cross_entropy_mean", [](const Inputs& in) { return cross_entropy(in[0], in[1]); });
  check("cross_entropy_sum",
        [](const Inputs& in) { return cross_entropy(in[0], in[1], {Reduction::sum}); });
  check("cross_entropy_none",
        [](const Inputs& in) { return cross_entropy(in[0], in[1], {Reduction::none}); });
}

TEST_P(PyTorch, DenseLayers) {
  check_layer("linear", nn::Linear(4, 2));
  check_layer("linear_no_bias", nn::Linear(3, 2, {.bias = false}));
  check_layer("sequential", nn::Sequential(nn::Linear(3, 4), nn::GELU(), nn::BatchNorm1d(4),
                                           nn::Sequential(nn::LayerNorm(4), nn::Linear(4, 2))));
}

TEST_P(PyTorch, Normalization) {
  check_layer("layer_norm", nn::LayerNorm(3));
  check_layer("layer_norm_2d", nn::LayerNorm({3, 4}, {.eps = 0.1, .bias = false}));
  check_layer("batch_norm", nn::BatchNorm1d(3));
  check_layer("batch_norm_cumulative", nn::BatchNorm1d(3, {.eps = 0.1, .momentum = std::nullopt}));
  const nn::BatchNorm1d tracking(3);
  const nn::BatchNorm1d bare(3, {.affine = false, .track_running_stats = false});
  tracking.eval();
  bare.eval();
  check_layer("batch_norm_eval", tracking);
  check_layer("batch_norm_bare", bare);
}

TEST_P(PyTorch, Embeddings) {
  for (const bool sparse : {false, true}) {
    check_layer("embedding", nn::Embedding(6, 3, {.sparse = sparse}));
    check_layer("embedding_bag", nn::EmbeddingBag(6, 3, {.sparse = sparse}));
    for (const auto& [name, mode] : {std::pair{"embedding_bag_sum", nn::BagMode::sum},
                                     {"embedding_bag_mean", nn::BagMode::mean},
                                     {"embedding_bag_max", nn::BagMode::max}}) {
      const nn::EmbeddingBag bag(6, 3, {.mode = mode, .sparse = sparse});
      check_layer(name, bag, [&](const Inputs& in) { return bag(in[0], in[1]); });
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, PyTorch, ::testing::Values(DType::float32, DType::float64),
                         [](const auto& test) { return to_string(test.param); });

}  // namespace
}  // namespace cohort::test
