#include "surrogate/prediction/model_file.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "core/error/report.hpp"
#include "surrogate/cpu/no_traps.hpp"
#include "surrogate/onnx/importer.hpp"
#include "surrogate/prediction/independence.hpp"
#include "surrogate/prediction/library_engine.hpp"

namespace cohort::detail::surrogate {
namespace {

std::atomic<LibraryOpener>& opener_of(FileFormat format) {
  static std::array<std::atomic<LibraryOpener>, 3> openers{};
  return openers[static_cast<std::size_t>(format)];
}

std::unique_ptr<PredictionEngine> open_natively(onnx::ModelFiles& files, std::size_t slots) {
  onnx::ImportedModel model = onnx::import_model(files);
  surrogate::Description description;
  description.inputs = std::move(model.inputs);
  description.outputs = std::move(model.outputs);
  description.kind = onnx_kind;
  description.dtype = model.dtype;
  return make_graph_engine(model.graph, description, Scalers(description), slots);
}

/// The importer may have stopped before it came to them.
void require_weights_files(const onnx::ModelProto& model, onnx::ModelFiles& files) {
  for (const std::string_view bytes : model.graph.initializers) {
    try {
      const onnx::TensorProto tensor = onnx::parse_tensor(bytes);
      if (tensor.is_external) files.values_of(tensor);
    } catch (const onnx::Unsupported&) {  // A type that only ONNX Runtime reads.
    }
  }
}

std::unique_ptr<PredictionEngine> open_onnx(const std::filesystem::path& path, std::size_t slots) {
  onnx::ModelFiles files(path);
  std::string refusal;
  Mixing mixing = Mixing::unknown;
  try {
    return open_natively(files, slots);
  } catch (const onnx::MixesSamples& error) {
    refusal = error.what();
    mixing = Mixing::certain;
  } catch (const onnx::Unsupported& error) {
    refusal = error.what();
  }
  const LibraryOpener open = opener_of(FileFormat::onnx);
  if (open == nullptr) {
    fail("{}. Such a model needs ONNX Runtime: link the program with cohort::onnxruntime", refusal);
  }
  const onnx::ModelProto proto = onnx::parse_model(files.bytes());
  require_weights_files(proto, files);
  std::unique_ptr<LibraryModel> model;
  try {
    model = open(path, slots);
  } catch (const ArgumentError& error) {
    fail("{}. ONNX Runtime cannot run it either: {}", refusal, error.what());
  }
  if (mixing == Mixing::unknown && has_independent_samples(proto, files)) mixing = Mixing::never;
  return make_library_engine(std::move(model), {"onnxruntime", refusal}, mixing, slots);
}

std::unique_ptr<PredictionEngine> open_with_libtorch(FileFormat format,
                                                     const std::filesystem::path& path,
                                                     std::size_t slots) {
  const LibraryOpener open = opener_of(format);
  if (open == nullptr) {
    fail("it is {}, which needs LibTorch: link the program with cohort::libtorch",
         format_in_words(format));
  }
  return make_library_engine(
      open(path, slots),
      {format == FileFormat::torchscript ? "torchscript" : "aotinductor",
       fmt::format("the file is {}, which LibTorch runs", format_in_words(format))},
      Mixing::unknown, slots);
}

}  // namespace

void register_library(FileFormat format, LibraryOpener opener) noexcept {
  opener_of(format) = opener;
}

bool is_model_file(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  if (exists(status)) return !is_directory(status);
  return std::ranges::any_of(std::array{".onnx", ".pt", ".pt2", ".pth", ".ts"},
                             [&](const char* extension) { return path.extension() == extension; });
}

std::unique_ptr<PredictionEngine> open_model_file(std::string_view operation,
                                                  const std::filesystem::path& path,
                                                  std::size_t slots) {
  const NoTraps no_traps;  // A library may compute as it loads.
  try {
    const FileFormat format = format_of_file(path);
    return format == FileFormat::onnx ? open_onnx(path, slots)
                                      : open_with_libtorch(format, path, slots);
  } catch (const ArgumentError& error) {
    fail("{}: '{}': {}", operation, path.string(), error.what());
  } catch (const IoError& error) {
    fail<IoError>("{}: '{}': {}", operation, path.string(), error.what());
  }
}

}  // namespace cohort::detail::surrogate
