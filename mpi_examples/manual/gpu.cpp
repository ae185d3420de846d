// The code of docs/gpu.md. Without a GPU, it only trains.

#include <cuda_runtime_api.h>

#include <cstdio>

#include <cohort/comm/comm.hpp>
#include <cohort/core/cuda.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/optim.hpp>

using namespace cohort;

namespace {

struct Batch {
  std::vector<float> samples;
  std::vector<std::int64_t> labels;
};

void train(const nn::Linear& model, const std::vector<Batch>& batches) {
  const Device device = cuda::is_available() ? Device::cuda : Device::cpu;
  model.to(device);
  optim::Adam optimizer(model.parameters(), {.lr = 0.1});

  int step = 0;
  for (const auto& [samples, labels] : batches) {
    optimizer.zero_grad();
    Tensor inputs = Tensor::from(samples, {labels.size(), 1}).to(device);
    Tensor loss = cross_entropy(model(inputs), Tensor::from(labels).to(device));
    loss.backward();
    optim::clip_grad_norm(model.parameters(), 1.0);
    optimizer.step();  // Nothing so far has waited for the GPU. `item` does.
    if (++step % 100 == 0) std::printf("loss: %.1f\n", loss.item());
  }
}

void check(cudaError_t result) {
  if (result != cudaSuccess) throw DeviceError(cudaGetErrorString(result));
}

/// Stands for a kernel of your own.
void apply(float* field, const Tensor& prediction, cudaStream_t stream) {
  check(cudaMemcpyAsync(field, prediction.view().data(), sizeof(float), cudaMemcpyDeviceToDevice,
                        stream));
}

void predict(const nn::Linear& model, float* field, int cells, cudaStream_t my_stream) {
  cuda::StreamGuard guard(Stream{my_stream});
  const View cells_view = View(field, {cells, 1}).on(Device::cuda, Stream{my_stream});
  Tensor prediction = model(Tensor::wrap(cells_view));
  apply(field, prediction, my_stream);
}

void communicate(const Group& world, const Tensor& loss, const Tensor& field) {
  all_reduce(world, loss);                             // Queued after the work that computes it.
  Future<void> done = all_reduce_async(world, field);  // Runs beside what is queued next.
  done.wait();                                         // The stream waits; the host does not.
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, [](const Group& world) {
    const nn::Linear model(1, 2);
    train(model, std::vector(100, Batch{{-1, 1}, {0, 1}}));
    if (!cuda::is_available()) return;

    const Tensor field = Tensor::ones({4}, DType::float32, Device::cuda);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    predict(model, static_cast<float*>(field.mutable_view().data()), 4, stream);
    check(cudaStreamDestroy(stream));

    const Tensor loss = Tensor::ones({}, DType::float32, Device::cuda);
    communicate(world, loss, field);
    const std::vector<float> sums = field.to_vector<float>();
    std::printf("loss: %g, first cell %s, last cell: %g\n", loss.item(),
                sums.front() < 0 ? "negative" : "positive", sums.back());
  });
}
