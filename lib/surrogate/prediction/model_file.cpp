#include "surrogate/prediction/model_file.hpp"

#include "core/error/report.hpp"
#include "surrogate/onnx/importer.hpp"

namespace cohort::detail::surrogate {
namespace {

std::unique_ptr<PredictionEngine> open_natively(const std::filesystem::path& path,
                                                std::size_t slots) {
  onnx::ModelFiles files(path);
  onnx::ImportedModel model = onnx::import_model(files);
  surrogate::Description description;
  description.inputs = std::move(model.inputs);
  description.outputs = std::move(model.outputs);
  description.kind = onnx_kind;
  description.dtype = model.dtype;
  return make_graph_engine(model.graph, description, Scalers(description), slots);
}

}  // namespace

bool is_model_file(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  return exists(status) ? !is_directory(status) : path.extension() == ".onnx";
}

std::unique_ptr<PredictionEngine> open_model_file(std::string_view operation,
                                                  const std::filesystem::path& path,
                                                  std::size_t slots) {
  try {
    return open_natively(path, slots);
  } catch (const onnx::Unsupported& error) {
    fail("{}: '{}': {}. Such a model needs ONNX Runtime", operation, path.string(), error.what());
  } catch (const IoError& error) {
    fail<IoError>("{}: '{}': {}", operation, path.string(), error.what());
  }
}

}  // namespace cohort::detail::surrogate
