// Copies a safetensors file, transposing its matrices, for pytorch_test.py.

#include <cohort/io/safetensors.hpp>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  cohort::NamedTensors tensors = cohort::load_safetensors(argv[1]);
  for (auto& [name, tensor] : tensors) {
    if (tensor.ndim() != 2) continue;
    const cohort::Layout transposed(tensor.dtype(), {tensor.size(1), tensor.size(0)},
                                    {1, tensor.size(1)});
    tensor = cohort::Tensor(tensor.storage(), transposed);
  }
  cohort::save_safetensors(tensors, argv[2], cohort::load_safetensors_metadata(argv[1]));
}
