// Runs the ONNX models that the native engine refuses.

#include <onnxruntime_cxx_api.h>

#include "core/error/report.hpp"
#include "surrogate/onnx/reader.hpp"
#include "surrogate/prediction/library_model.hpp"

namespace cohort::detail::onnxruntime {
namespace {

using namespace surrogate;

TensorInfo tensor_info(const char* name, const Ort::TypeInfo& type) {
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) fail("'{}' is not a tensor", name);
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  TensorInfo info{name, onnx::dtype_from(tensor.GetElementType()), Shape(tensor.GetShape())};
  for (const char* const symbol : tensor.GetSymbolicDimensions()) info.symbols.emplace_back(symbol);
  return info;
}

Ort::SessionOptions on_calling_thread() {
  Ort::SessionOptions options;
  // A solver's ranks and threads have the cores already.
  options.SetIntraOpNumThreads(1).SetInterOpNumThreads(1);
  return options;
}

class RuntimeSession final : public LibraryModel {
 public:
  explicit RuntimeSession(const std::filesystem::path& path)
      : session_(environment_, path.c_str(), on_calling_thread()) {
    const Ort::AllocatorWithDefaultOptions allocator;
    for (std::size_t i = 0; i < session_.GetInputCount(); ++i) {
      const Ort::TypeInfo type = session_.GetInputTypeInfo(i);
      inputs.push_back(tensor_info(session_.GetInputNameAllocated(i, allocator).get(), type));
      input_types_.push_back(type.GetTensorTypeAndShapeInfo().GetElementType());
    }
    for (std::size_t i = 0; i < session_.GetOutputCount(); ++i) {
      outputs.push_back(tensor_info(session_.GetOutputNameAllocated(i, allocator).get(),
                                    session_.GetOutputTypeInfo(i)));
    }
    for (const TensorInfo& input : inputs) input_names_.push_back(input.name.c_str());
    for (const TensorInfo& output : outputs) output_names_.push_back(output.name.c_str());
  }

  /// ONNX Runtime reports a tensor of unknown rank as a scalar, but the file tells them apart.
  void forget_unknown_shapes(const onnx::GraphProto& graph) {
    const auto forget = [](std::vector<TensorInfo>& tensors, const onnx::ValueInfoProto& declared) {
      for (TensorInfo& tensor : tensors) {
        if (tensor.name == declared.name && !declared.dims && tensor.shape &&
            tensor.shape->empty()) {
          tensor.shape.reset();
        }
      }
    };
    for (const onnx::ValueInfoProto& declared : graph.inputs) forget(inputs, declared);
    for (const onnx::ValueInfoProto& declared : graph.outputs) forget(outputs, declared);
  }

  void run(Arrays arrays, const Receiver& take_outputs) const override {
    try {
      std::vector<Ort::Value> values;
      values.reserve(arrays.size());
      for (const ConstView& x : arrays) {
        values.push_back(Ort::Value::CreateTensor(host_, const_cast<void*>(x.data()), x.nbytes(),
                                                  x.shape().begin(), x.ndim(),
                                                  input_types_[values.size()]));
      }
      const std::vector<Ort::Value> results =
          session_.Run(Ort::RunOptions(nullptr), input_names_.data(), values.data(), values.size(),
                       output_names_.data(), output_names_.size());
      std::vector<ConstView> views;
      views.reserve(results.size());
      for (const Ort::Value& y : results) {
        views.emplace_back(y.GetTensorRawData(), Layout(*outputs[views.size()].dtype,
                                                        y.GetTensorTypeAndShapeInfo().GetShape()));
      }
      take_outputs(views);
    } catch (const Ort::Exception& error) {
      throw Error(error.what());
    }
  }

 private:
  // Errors are thrown, so a log would only repeat them on every rank.
  Ort::Env environment_{ORT_LOGGING_LEVEL_FATAL, "cohort"};
  Ort::MemoryInfo host_ = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  mutable Ort::Session session_;  ///< `Run` is thread-safe, though not const.
  std::vector<ONNXTensorElementDataType> input_types_;
  std::vector<const char*> input_names_;
  std::vector<const char*> output_names_;
};

std::unique_ptr<LibraryModel> open_session(const std::filesystem::path& path,
                                           std::size_t /*threads*/) {
  try {
    auto session = std::make_unique<RuntimeSession>(path);
    session->forget_unknown_shapes(onnx::parse_model(onnx::ModelFiles(path).bytes()).graph);
    return session;
  } catch (const Ort::Exception& error) {
    throw ArgumentError(error.what());
  }
}

}  // namespace
}  // namespace cohort::detail::onnxruntime

// The link line names this symbol, so that a static link keeps this file.
extern "C" const bool cohort_onnxruntime_started = [] {
  using namespace cohort::detail::surrogate;
  register_library(FileFormat::onnx, cohort::detail::onnxruntime::open_session);
  return true;
}();
