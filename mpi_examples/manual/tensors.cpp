// The code of docs/tensors.md. It needs no MPI, and writes model.safetensors.

#include <iostream>

#include <cohort/io/safetensors.hpp>
#include <cohort/nn/nn.hpp>

using namespace cohort;

namespace {

void differentiate(const std::vector<float>& pixels, const std::vector<std::int64_t>& labels) {
  nn::Sequential model(nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 10));
  Tensor inputs = Tensor::from(pixels, {labels.size(), 784});  // From a std::vector<float>.
  Tensor loss = cross_entropy(model(inputs), Tensor::from(labels));
  loss.backward();
  std::vector<float> gradient = model.parameters()[0].grad().to_vector<float>();

  std::cout << "first gradient: " << gradient.size() << " elements\n";
}

void reduce(const Tensor& x, const Tensor& logits, const Tensor& labels) {
  Tensor centred = x - mean(x, {0, 2}, {.keepdim = true});
  Tensor total = cross_entropy(logits, labels, {.reduction = Reduction::sum});

  std::cout << "centred: " << sum(centred).item() << ", total: " << total.item() << '\n';
}

Tensor cube(const Tensor& x) {
  const Tensor value = pow(x.detach(), 3);
  return autograd::record("cube", value, {x}, [x = autograd::Saved(x)](autograd::Backward& pass) {
    pass.give(0, 3 * pow(x.get(), 2) * pass.gradient());
  });
}

struct Residual : nn::Module {
  nn::Linear inner = register_module("inner", nn::Linear(64, 64));
  Tensor gain = register_parameter("gain", Tensor::ones({64}));

  Tensor operator()(const Tensor& x) const { return x + gain * relu(inner(x)); }
};

nn::Sequential residual_network() {
  nn::Sequential model;
  for (int i = 0; i < 8; ++i) model.push_back(Residual());
  return model;
}

}  // namespace

int main() {
  differentiate(std::vector<float>(2 * 784, 0.5F), {3, 7});
  reduce(Tensor::ones({2, 3, 4}), Tensor::zeros({2, 10}),
         Tensor::from(std::vector<std::int64_t>{3, 7}));

  const Tensor x = Tensor::full({}, 2).set_requires_grad();
  cube(x).backward();
  std::cout << "slope of the cube at 2: " << x.grad().item() << '\n';

  const nn::Sequential model = residual_network();
  const nn::Sequential other = residual_network();
  save_safetensors(model.state_dict(), "model.safetensors");
  other.load_state_dict(load_safetensors("model.safetensors"));

  const Tensor input = Tensor::ones({1, 64});
  std::cout << "difference after loading: " << mse_loss(model(input), other(input)).item() << '\n';
}
