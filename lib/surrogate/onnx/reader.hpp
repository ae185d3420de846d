#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <cohort/core/error.hpp>

#include "surrogate/graph/array.hpp"

// An ONNX file's messages. They point into the file's bytes. What is malformed throws `IoError`
// with the cause alone; callers add the operation and the path.

namespace cohort::detail::surrogate::onnx {

/// The model may be valid, but the native engine cannot run it. Another engine may.
class Unsupported : public ArgumentError {
 public:
  using ArgumentError::ArgumentError;
};

/// A sample's result may depend on its batch, so no engine may split or pad a batch.
class MixesSamples : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

struct TensorProto {
  std::string_view name;
  std::int64_t type = 0;
  std::vector<std::int64_t> dims;
  std::optional<std::string_view> raw;
  std::vector<double> listed;  ///< The values, if they are not raw.
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

struct AttributeProto {
  std::string_view name;
  std::string_view reference;  ///< To an attribute of the function's caller.
  std::vector<double> numbers;
  /// A string, or a tensor or a graph that has yet to be parsed, so that parsing never recurses.
  std::string_view bytes;
};

struct NodeProto {
  std::string_view name;
  std::string op_type;  ///< With its domain and overload, unless they are the defaults.
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string_view name;
  std::int64_t type = 0;
  std::optional<std::vector<std::int64_t>> dims;  ///< -1 for one that is not fixed.
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<std::string_view> initializers;  ///< Yet to be parsed.
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  bool has_sparse_initializers = false;
};

struct FunctionProto {
  NodeProto signature;  ///< Its attributes are the defaults.
  std::vector<NodeProto> nodes;
  std::int64_t opset = 0;
};

struct ModelProto {
  GraphProto graph;
  std::map<std::string, FunctionProto> functions;
  std::int64_t opset = 0;  ///< Of the default domain, or 0.
};

ModelProto parse_model(std::string_view bytes);
GraphProto parse_graph(std::string_view bytes);
TensorProto parse_tensor(std::string_view bytes);

/// Throws `Unsupported` for strings, complex numbers and types of under 16 bits.
DType dtype_from(std::int64_t type);

/// A model's bytes, and the files beside it that hold its weights.
class ModelFiles {
 public:
  explicit ModelFiles(const std::filesystem::path& path);
  /// A model with no folder, which must hold its own weights.
  static ModelFiles from_bytes(std::string bytes);

  std::string_view bytes() const noexcept { return *bytes_; }
  /// Of the model, and of the weights files that it has needed so far.
  std::int64_t bytes_read() const noexcept;

  /// The values of a tensor in these bytes. They keep their file's contents alive.
  Array values_of(const TensorProto& tensor);

  /// The model as one file, with the weights from the others in it.
  std::string with_weights_embedded();

 private:
  using Contents = std::shared_ptr<const std::string>;

  ModelFiles() = default;
  std::pair<Contents, std::string_view> external_data(const TensorProto& tensor);

  Contents bytes_;
  std::optional<std::filesystem::path> folder_;
  std::map<std::filesystem::path, Contents> weights_;
};

}  // namespace cohort::detail::surrogate::onnx
