// The predictor beside ONNX Runtime's C++ API, one thread each, on every model in the folder that
// ONNX_MODELS names. onnx_networks.py writes some.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

#include <cohort/surrogate/predictor.hpp>
#include <cohort/tensor/tensor.hpp>

#include "harness.hpp"

namespace cohort::bench {
namespace {

/// An array for each field, which ONNX Runtime also uses in place.
struct Arrays {
  Arrays(const std::vector<surrogate::Field>& described, std::int64_t batch) : fields(described) {
    const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    for (const surrogate::Field& field : fields) {
      Shape shape{batch};
      for (const std::int64_t extent : field.shape) shape.push_back(extent);
      const View view = tensors.emplace_back(Tensor::randn(shape, field.dtype)).mutable_view();
      names.push_back(field.name.c_str());
      read.emplace_back(view, 0);
      written.emplace_back(view, 0);
      values.push_back(Ort::Value::CreateTensor(
          host, view.data(), view.nbytes(), shape.begin(), shape.size(),
          field.dtype == DType::float32 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
                                        : ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE));
    }
  }

  std::vector<surrogate::Field> fields;
  std::vector<Tensor> tensors;
  std::vector<const char*> names;
  std::vector<surrogate::Samples> read;
  std::vector<surrogate::MutableSamples> written;
  std::vector<Ort::Value> values;
};

std::vector<Contender> predictions(const std::filesystem::path& path, std::int64_t batch) {
  static const Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  const auto session = std::make_shared<Ort::Session>(environment, path.c_str(), options);
  const auto predictor = std::make_shared<surrogate::Predictor>(path);
  const auto x = std::make_shared<Arrays>(predictor->description().inputs, batch);
  const auto y = std::make_shared<Arrays>(predictor->description().outputs, batch);
  const auto ours = [=] { predictor->predict(x->read, y->written); };
  const auto theirs = [=, run = std::make_shared<Ort::RunOptions>()] {
    session->Run(*run, x->names.data(), x->values.data(), x->values.size(), y->names.data(),
                 y->values.data(), y->values.size());
  };
  ours();
  const std::vector<double> expected = y->tensors.front().to_vector<double>();
  theirs();
  const auto agree = [](double a, double b) { return std::abs(a - b) <= 1e-4 * (1 + std::abs(a)); };
  if (!std::ranges::equal(expected, y->tensors.front().to_vector<double>(), agree)) {
    throw Error("ONNX Runtime and the predictor disagree on " + path.string());
  }
  return {{"cohort", ours}, {"onnxruntime", theirs}};
}

[[maybe_unused]] const bool registered = [] {
  const char* const folder = std::getenv("ONNX_MODELS");
  if (folder == nullptr) return false;
  for (const auto& path :
       std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    if (path.extension() != ".onnx") continue;
    for (const std::int64_t batch : {1, 64, 4096}) {
      add_comparison(
          "predict_onnx/" + path.stem().string() + "/" + std::to_string(batch),
          [=] { return predictions(path, batch); }, batch == 4096 ? 9 : 30);
    }
  }
  return true;
}();

}  // namespace
}  // namespace cohort::bench
