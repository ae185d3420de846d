// The predictor beside ONNX Runtime's C++ API, one thread each, on every model in the folder that
// ONNX_MODELS names. onnx_networks.py writes some. The contender "fortran" calls the predictor from
// Fortran on t(ncol, nlev), while ONNX Runtime gets each sample's values packed, as it needs them.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

#include <cohort/cohort.h>
#include <cohort/autograd/ops.hpp>
#include <cohort/surrogate/predictor.hpp>
#include <cohort/tensor/tensor.hpp>

#include "harness.hpp"

using PredictColumns = void(cohort_predictor* const* predictor, const void* t, void* q, int ncol,
                            int nlev, int nout, int column);
extern "C" PredictColumns predict_columns_r4, predict_columns_r8;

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

#ifdef WITH_FORTRAN
/// For a model from `x` to `y`, which the predictor has written. A single sample is one column of
/// a wider array.
Contender from_fortran(const std::filesystem::path& path, const Tensor& x, const Tensor& y) {
  const std::int64_t batch = x.size(0);
  const std::int64_t ncol = batch == 1 ? 60 : batch;
  const Tensor t = Tensor::zeros({x.numel() / batch, ncol}, x.dtype());
  const Tensor q = Tensor::zeros({y.numel() / batch, ncol}, x.dtype());
  t.copy_from(transpose(reshape(x, {batch, -1})));
  cohort_predictor* handle = nullptr;
  cohort_check(cohort_predictor_create(path.c_str(), nullptr, &handle));
  const auto call = [=, owner = std::shared_ptr<cohort_predictor>(handle, cohort_destroy),
                     predict =
                         x.dtype() == DType::float32 ? predict_columns_r4 : predict_columns_r8,
                     arrays = std::pair(t, q), in = t.view().data(), out = q.mutable_view().data(),
                     nlev = static_cast<int>(t.size(0)), nout = static_cast<int>(q.size(0))] {
    predict(&handle, in, out, static_cast<int>(ncol), nlev, nout, batch == 1 ? 1 : 0);
  };
  call();
  if (transpose(slice(q, 1, 0, batch)).to_vector<double>() != y.to_vector<double>()) {
    throw Error("Fortran and C++ disagree on " + path.string());
  }
  return {"fortran", call};
}
#endif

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
  std::vector<Contender> contenders{{"cohort", ours}, {"onnxruntime", theirs}};
  ours();
#ifdef WITH_FORTRAN
  if (x->tensors.size() == 1 && y->tensors.size() == 1) {
    contenders.push_back(from_fortran(path, x->tensors.front(), y->tensors.front()));
  }
#endif
  const std::vector<double> expected = y->tensors.front().to_vector<double>();
  theirs();
  const auto agree = [](double a, double b) { return std::abs(a - b) <= 1e-4 * (1 + std::abs(a)); };
  if (!std::ranges::equal(expected, y->tensors.front().to_vector<double>(), agree)) {
    throw Error("ONNX Runtime and the predictor disagree on " + path.string());
  }
  return contenders;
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
