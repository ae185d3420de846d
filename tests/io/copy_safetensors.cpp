// For pytorch_test.py: copy_safetensors transposed|float32|float64 FROM TO

#include <string_view>

#include <cohort/io/safetensors.hpp>
#include <cohort/nn/module.hpp>

namespace {

using namespace cohort;

NamedTensors with_matrices_transposed(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) {
    if (tensor.ndim() != 2) continue;
    const Layout transposed(tensor.dtype(), {tensor.size(1), tensor.size(0)}, {1, tensor.size(1)});
    tensor = Tensor(tensor.storage(), transposed);
  }
  return tensors;
}

NamedTensors through_a_model(const NamedTensors& tensors, DType dtype) {
  const nn::Module model;
  for (const auto& [name, tensor] : tensors) {
    model.register_parameter(name, Tensor::zeros(tensor.shape(), dtype));
  }
  model.load_state_dict(tensors);
  return model.state_dict();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const std::string_view mode = argv[1];
  const NamedTensors tensors = load_safetensors(argv[2]);
  const DType dtype = mode == "float32" ? DType::float32 : DType::float64;
  save_safetensors(
      mode == "transposed" ? with_matrices_transposed(tensors) : through_a_model(tensors, dtype),
      argv[3], load_safetensors_metadata(argv[2]));
}
