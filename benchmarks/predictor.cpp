// The predictor beside LibTorch, on the same weights and one thread each.

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/allclose.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <unistd.h>

#include <cohort/checkpoint/reader.hpp>
#include <cohort/surrogate/surrogate.hpp>

#include "harness.hpp"

namespace cohort::bench {
namespace {

struct Network {
  std::string name;
  std::int64_t inputs;
  std::string hidden;
  std::int64_t outputs;
  std::string activation;
  DType dtype = DType::float32;
};

at::Tensor to_torch(const Tensor& tensor) {
  return at::from_blob(tensor.mutable_view().data(),
                       at::IntArrayRef(tensor.shape().begin(), tensor.shape().end()),
                       tensor.dtype() == DType::float32 ? at::kFloat : at::kDouble)
      .clone();
}

std::vector<Tensor> weights_of(const surrogate::Trainer& trainer) {
  const auto path =
      std::filesystem::temp_directory_path() / ("cohort-benchmark-" + std::to_string(getpid()));
  trainer.save(path);
  const NamedTensors state = CheckpointReader(path / "surrogate").tensors("model");
  std::filesystem::remove_all(path);
  std::vector<Tensor> weights;
  for (std::size_t layer = 0; layer < state.size(); layer += 2) {
    for (const char* const part : {".weight", ".bias"}) {
      const std::string name = std::to_string(layer) + part;
      weights.push_back(std::ranges::find(state, name, &NamedTensor::name)->tensor);
    }
  }
  return weights;
}

struct Layer {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor out;
  std::string activation;
};

/// What `torch::nn::Linear` does, less its allocations and its transposition.
std::function<at::Tensor()> with_addmm(std::vector<Layer> layers, const at::Tensor& input) {
  for (Layer& layer : layers) {
    layer.out = at::empty({input.size(0), layer.weight.size(0)}, input.options());
    layer.weight = layer.weight.t().contiguous();
  }
  return [layers, input]() mutable {
    const c10::InferenceMode inference;
    const at::Tensor* x = &input;
    for (Layer& layer : layers) {
      x = &at::addmm_out(layer.out, layer.bias, *x, layer.weight);
      if (layer.activation == "relu") x->relu_();
      if (layer.activation == "tanh") x->tanh_();
    }
    return *x;
  };
}

/// What PyTorch's compiler emits for a frozen model: oneDNN, with packed weights and fused
/// activations.
std::function<at::Tensor()> with_onednn(std::vector<Layer> layers, const at::Tensor& input) {
  const auto find = [](const char* name) {
    return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
  };
  for (Layer& layer : layers) {
    torch::jit::Stack stack{layer.weight, input.size(0)};
    find("mkldnn::_reorder_linear_weight").callBoxed(stack);
    layer.weight = stack.back().toTensor();
  }
  return [layers, input, linear = find("mkldnn::_linear_pointwise"),
          scalars = c10::List<std::optional<at::Scalar>>()] {
    const c10::InferenceMode inference;
    torch::jit::Stack stack{input};
    for (const Layer& layer : layers) {
      torch::jit::push(stack, layer.weight, layer.bias, layer.activation, scalars, std::string());
      linear.callBoxed(stack);
    }
    return stack.back().toTensor();
  };
}

std::vector<Contender> predictions(const Network& network, std::int64_t batch) {
  const surrogate::Trainer trainer = surrogate::Trainer::from_json(
      world().split(world().rank()),
      R"({"inputs": [{"name": "x", "shape": )" + std::to_string(network.inputs) +
          R"(}], "outputs": [{"name": "y", "shape": )" + std::to_string(network.outputs) +
          R"(}], "model": {"hidden": [)" + network.hidden + R"(], "activation": ")" +
          network.activation + R"("}, "dtype": ")" + to_string(network.dtype) + R"("})");
  const Tensor x = Tensor::randn({batch, network.inputs}, network.dtype);
  const Tensor y = Tensor::empty({batch, network.outputs}, network.dtype);
  const auto predictor = std::make_shared<surrogate::Predictor>(trainer);
  const auto predict = [predictor, x, y, in = x.view(), out = y.mutable_view()] {
    predictor->predict({in, 0}, {out, 0});
  };
  predict();
  std::vector<Contender> contenders{{"cohort", predict}};

  at::set_num_threads(1);
  const c10::InferenceMode inference;
  const std::vector<Tensor> weights = weights_of(trainer);
  std::vector<Layer> layers;
  for (std::size_t i = 0; i < weights.size(); i += 2) {
    layers.push_back({to_torch(weights[i]), to_torch(weights[i + 1]), {}, network.activation});
  }
  layers.back().activation = "none";
  const auto add = [&](const char* name, const std::function<at::Tensor()>& peer) {
    if (!at::allclose(peer(), to_torch(y), 1e-4, 1e-5)) {
      throw Error(std::string(name) + " and the predictor disagree");
    }
    contenders.push_back({name, peer});
  };
  add("libtorch", with_addmm(layers, to_torch(x)));
  if (network.dtype == DType::float32 && at::hasMKLDNN()) {
    add("libtorch_onednn", with_onednn(layers, to_torch(x)));
  }
  return contenders;
}

[[maybe_unused]] const bool registered = [] {
  for (const Network& network : {Network{"closure", 8, "64, 64", 2, "tanh"},
                                 Network{"closure64", 8, "64, 64", 2, "tanh", DType::float64},
                                 Network{"column", 124, "256, 256, 256", 128, "relu"},
                                 Network{"wide", 256, "1024, 1024", 256, "relu"}}) {
    for (const std::int64_t batch : {1, 64, 4096}) {
      add_comparison(
          "predict/" + network.name + "/" + std::to_string(batch),
          [=] { return predictions(network, batch); }, batch == 4096 ? 7 : 40);
    }
  }
  return true;
}();

}  // namespace
}  // namespace cohort::bench
