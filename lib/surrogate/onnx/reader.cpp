#include "surrogate/onnx/reader.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include <protozero/pbf_builder.hpp>
#include <protozero/pbf_message.hpp>

#include "core/error/report.hpp"
#include "io/file.hpp"
#include "surrogate/onnx/schema.hpp"

namespace cohort::detail::surrogate::onnx {
namespace {

using Wire = protozero::pbf_wire_type;

/// Protocol Buffers allow no more.
constexpr std::uint64_t most_model_bytes = (std::uint64_t{1} << 31) - 1;

/// The current field of a message. A field that the visitor does not read is skipped.
class WireField {
 public:
  explicit WireField(protozero::pbf_reader& reader) noexcept : reader_(reader) {}

  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::int64_t integer() { return take(Wire::varint).get_int64(); }

  // These append one number, or a packed list.
  template <class T>
  void integers(std::vector<T>& to) {
    if (!is_packed()) return to.push_back(static_cast<T>(integer()));
    append(take(Wire::length_delimited).get_packed_int64(), to);
  }
  void floats(std::vector<double>& to) {
    if (!is_packed()) return to.push_back(take(Wire::fixed32).get_float());
    append(take(Wire::length_delimited).get_packed_float(), to);
  }
  void doubles(std::vector<double>& to) {
    if (!is_packed()) return to.push_back(take(Wire::fixed64).get_double());
    append(take(Wire::length_delimited).get_packed_double(), to);
  }

  void finish() {
    if (!is_read_) reader_.skip();
  }

 private:
  bool is_packed() const { return reader_.wire_type() == Wire::length_delimited; }

  template <class Range, class T>
  static void append(const Range& values, std::vector<T>& to) {
    for (const auto value : values) to.push_back(static_cast<T>(value));
  }

  protozero::pbf_reader& take(Wire wire) {
    if (reader_.wire_type() != wire) {
      fail<IoError>("it is damaged: field {} of a message has the wrong type", reader_.tag());
    }
    is_read_ = true;
    return reader_;
  }

  protozero::pbf_reader& reader_;
  bool is_read_ = false;
};

/// Calls `visit(tag, field)` for each field. With `kept`, appends to it the fields for which that
/// returns true.
template <class Tag, class Visit>
void for_each_field(std::string_view bytes, Visit visit, std::string* kept = nullptr) {
  try {
    protozero::pbf_reader reader(bytes.data(), bytes.size());
    for (std::size_t start = 0; reader.next(); start = bytes.size() - reader.length()) {
      WireField field(reader);
      const auto tag = static_cast<Tag>(reader.tag());
      bool keeps = false;
      if constexpr (std::is_void_v<decltype(visit(tag, field))>) {
        visit(tag, field);
      } else {
        keeps = visit(tag, field);
      }
      field.finish();
      if (keeps) *kept += bytes.substr(start, bytes.size() - reader.length() - start);
    }
  } catch (const protozero::end_of_buffer_exception&) {
    fail<IoError>("it is truncated, since it ends within a message. Copy or export it again");
  } catch (const protozero::exception& error) {
    fail<IoError>("it is damaged ({})", error.what());
  }
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(std::string_view domain, std::string_view name, std::string_view overload) {
  std::string text =
      is_default_domain(domain) ? std::string(name) : fmt::format("{}.{}", domain, name);
  return overload.empty() ? text : fmt::format("{}:{}", text, overload);
}

void parse_opset(std::string_view bytes, std::int64_t& opset) {
  std::string_view domain;
  std::int64_t version = 0;
  for_each_field<OpsetField>(bytes, [&](OpsetField tag, WireField& field) {
    if (tag == OpsetField::domain) domain = field.bytes();
    if (tag == OpsetField::version) version = field.integer();
  });
  if (is_default_domain(domain)) opset = version;
}

AttributeProto parse_attribute(std::string_view bytes) {
  using enum AttributeField;
  AttributeProto attribute;
  std::int64_t kind = 0;
  for_each_field<AttributeField>(bytes, [&](AttributeField tag, WireField& field) {
    if (tag == name) attribute.name = field.bytes();
    if (tag == ref_attr_name) attribute.reference = field.bytes();
    if (tag == f || tag == floats) field.floats(attribute.numbers);
    if (tag == i || tag == ints) field.integers(attribute.numbers);
    if (tag == s || tag == t || tag == g) attribute.bytes = field.bytes();
    if (tag == type) kind = field.integer();
  });
  // Some writers leave a zero out.
  if (kind == float_attribute || kind == int_attribute) attribute.numbers.resize(1);
  return attribute;
}

NodeProto parse_node(std::string_view bytes) {
  using enum NodeField;
  NodeProto node;
  std::array<std::string_view, 3> parts;
  for_each_field<NodeField>(bytes, [&](NodeField tag, WireField& field) {
    if (tag == input) node.inputs.push_back(field.bytes());
    if (tag == output) node.outputs.push_back(field.bytes());
    if (tag == name) node.name = field.bytes();
    if (tag == attribute) node.attributes.push_back(parse_attribute(field.bytes()));
    if (tag == domain) parts[0] = field.bytes();
    if (tag == op_type) parts[1] = field.bytes();
    if (tag == overload) parts[2] = field.bytes();
  });
  node.op_type = qualified(parts[0], parts[1], parts[2]);
  return node;
}

std::vector<std::int64_t> parse_shape(std::string_view bytes) {
  std::vector<std::int64_t> dims;
  for_each_field<ShapeField>(bytes, [&](ShapeField outer, WireField& dim) {
    if (outer != ShapeField::dim) return;
    dims.push_back(-1);
    for_each_field<DimensionField>(dim.bytes(), [&](DimensionField tag, WireField& field) {
      if (tag == DimensionField::dim_value)
        dims.back() = std::max<std::int64_t>(field.integer(), -1);
    });
  });
  return dims;
}

ValueInfoProto parse_value_info(std::string_view bytes) {
  ValueInfoProto info;
  std::string_view type;
  std::string_view tensor_type;
  for_each_field<ValueInfoField>(bytes, [&](ValueInfoField tag, WireField& field) {
    if (tag == ValueInfoField::name) info.name = field.bytes();
    if (tag == ValueInfoField::type) type = field.bytes();
  });
  for_each_field<TypeField>(type, [&](TypeField tag, WireField& field) {
    if (tag == TypeField::tensor_type) tensor_type = field.bytes();
  });
  for_each_field<TensorTypeField>(tensor_type, [&](TensorTypeField tag, WireField& field) {
    if (tag == TensorTypeField::elem_type) info.type = field.integer();
    if (tag == TensorTypeField::shape) info.dims = parse_shape(field.bytes());
  });
  return info;
}

FunctionProto parse_function(std::string_view bytes) {
  using enum FunctionField;
  FunctionProto function;
  NodeProto& signature = function.signature;
  std::array<std::string_view, 3> parts;
  for_each_field<FunctionField>(bytes, [&](FunctionField tag, WireField& field) {
    if (tag == input) signature.inputs.push_back(field.bytes());
    if (tag == output) signature.outputs.push_back(field.bytes());
    if (tag == attribute_proto) signature.attributes.push_back(parse_attribute(field.bytes()));
    if (tag == node) function.nodes.push_back(parse_node(field.bytes()));
    if (tag == opset_import) parse_opset(field.bytes(), function.opset);
    if (tag == domain) parts[0] = field.bytes();
    if (tag == name) parts[1] = field.bytes();
    if (tag == overload) parts[2] = field.bytes();
  });
  signature.op_type = qualified(parts[0], parts[1], parts[2]);
  return function;
}

std::shared_ptr<const std::string> contents_of(const io::InputFile& file) {
  auto contents = std::make_shared<std::string>(file.size(), '\0');
  file.read(0, contents->data(), contents->size());
  return contents;
}

std::optional<std::uint64_t> external_number(const TensorProto& tensor, std::string_view key) {
  const auto found = tensor.external.find(key);
  if (found == tensor.external.end()) return {};
  const std::string_view text = found->second;
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) {
    fail<IoError>("tensor '{}' has '{}' for its {} in the weights file", tensor.name, text, key);
  }
  return number;
}

std::int64_t elements_in(const TensorProto& tensor) {
  double count = 1;
  double span = 1;  // Strides are products of the extents, even in an empty tensor.
  for (const std::int64_t extent : tensor.dims) {
    count *= static_cast<double>(extent);
    span *= static_cast<double>(std::max<std::int64_t>(extent, 1));
    if (extent < 0 || span >= 0x1p31) {
      fail<IoError>("tensor '{}' must have from 0 to 2^31 - 1 elements", tensor.name);
    }
  }
  return static_cast<std::int64_t>(count);
}

}  // namespace

ModelProto parse_model(std::string_view bytes) {
  if (bytes.empty()) fail<IoError>("it is empty");
  // Writers put fields in order, and the first is the format's version.
  constexpr char version_key = static_cast<int>(ModelField::ir_version) << 3;
  if (bytes.front() != version_key) fail<IoError>("it is not an ONNX model");
  ModelProto model;
  bool has_graph = false;
  bool has_opsets = false;
  for_each_field<ModelField>(bytes, [&](ModelField tag, WireField& field) {
    if (tag == ModelField::graph) {
      model.graph = parse_graph(field.bytes());
      has_graph = true;
    } else if (tag == ModelField::opset_import) {
      parse_opset(field.bytes(), model.opset);
      has_opsets = true;
    } else if (tag == ModelField::functions) {
      FunctionProto function = parse_function(field.bytes());
      const std::string name = function.signature.op_type;
      model.functions[name] = std::move(function);
    }
  });
  if (!has_graph || !has_opsets) {
    fail<IoError>("it is truncated, or no whole model, since it has no {}",
                  has_graph ? "opset" : "graph");
  }
  return model;
}

GraphProto parse_graph(std::string_view bytes) {
  using enum GraphField;
  GraphProto graph;
  for_each_field<GraphField>(bytes, [&](GraphField tag, WireField& field) {
    if (tag == node) graph.nodes.push_back(parse_node(field.bytes()));
    if (tag == initializer) graph.initializers.push_back(field.bytes());
    if (tag == input) graph.inputs.push_back(parse_value_info(field.bytes()));
    if (tag == output) graph.outputs.push_back(parse_value_info(field.bytes()));
    if (tag == sparse_initializer) graph.has_sparse_initializers = true;
  });
  return graph;
}

TensorProto parse_tensor(std::string_view bytes) {
  using enum TensorField;
  TensorProto tensor;
  for_each_field<TensorField>(bytes, [&](TensorField tag, WireField& field) {
    if (tag == name) tensor.name = field.bytes();
    if (tag == dims) field.integers(tensor.dims);
    if (tag == data_type) tensor.type = field.integer();
    if (tag == raw_data) tensor.raw = field.bytes();
    if (tag == float_data) field.floats(tensor.listed);
    if (tag == double_data) field.doubles(tensor.listed);
    if (tag == int32_data || tag == int64_data || tag == uint64_data) field.integers(tensor.listed);
    if (tag == data_location) tensor.is_external = field.integer() != 0;
    if (tag != external_data) return;
    std::string_view key;
    std::string_view value;
    for_each_field<EntryField>(field.bytes(), [&](EntryField part, WireField& text) {
      if (part == EntryField::key) key = text.bytes();
      if (part == EntryField::value) value = text.bytes();
    });
    tensor.external[key] = value;
  });
  return tensor;
}

DType dtype_from(std::int64_t type) {
  for (const auto& [number, dtype] : element_types) {
    if (number == type) return dtype;
  }
  fail<Unsupported>("it has elements of ONNX type {}", type);
}

ModelFiles::ModelFiles(const std::filesystem::path& path)
    : folder_(std::filesystem::absolute(path).parent_path()) {
  const io::InputFile file(path);
  if (file.size() > most_model_bytes) {
    fail<IoError>("it has {} bytes, but an ONNX model has under 2 GiB", file.size());
  }
  bytes_ = contents_of(file);
}

ModelFiles ModelFiles::from_bytes(std::string bytes) {
  ModelFiles files;
  files.bytes_ = std::make_shared<const std::string>(std::move(bytes));
  return files;
}

std::pair<ModelFiles::Contents, std::string_view> ModelFiles::external_data(
    const TensorProto& tensor) {
  namespace fs = std::filesystem;
  const auto location = tensor.external.find("location");
  if (!folder_ || location == tensor.external.end()) {
    fail<IoError>("tensor '{}' is in another file, which cannot be found from here", tensor.name);
  }
  const fs::path name = location->second;
  // Links are followed first, so that none leads out either. That stops at a part that does not
  // exist, so "absent/../link" must become "link" beforehand.
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(*folder_, error);
  const fs::path path = fs::weakly_canonical(folder / name.lexically_normal(), error);
  const fs::path inside = path.lexically_relative(folder);
  if (error || name.is_absolute() || location->second.find('\0') != std::string_view::npos ||
      inside.empty() || *inside.begin() == "..") {
    fail<IoError>("its weights file '{}' is not within the model's folder, where it must be",
                  name.string());
  }
  Contents& contents = weights_[path];
  try {
    if (!contents) contents = contents_of(io::InputFile(path));
  } catch (const IoError& cause) {
    fail<IoError>("its weights file '{}' is {}: {}. Copy that file along with the model",
                  path.string(), fs::exists(path, error) ? "unreadable" : "missing", cause.what());
  }
  const std::uint64_t offset = external_number(tensor, "offset").value_or(0);
  const std::uint64_t length =
      external_number(tensor, "length")
          .value_or(elements_in(tensor) * size_of(dtype_from(tensor.type)));
  if (offset > contents->size() || length > contents->size() - offset) {
    fail<IoError>(
        "its weights file '{}' is truncated: it has {} bytes, but tensor '{}' takes {} from byte "
        "{}",
        path.string(), contents->size(), tensor.name, length, offset);
  }
  return {contents, std::string_view(*contents).substr(offset, length)};
}

std::int64_t ModelFiles::bytes_read() const noexcept {
  std::int64_t total = std::ssize(*bytes_);
  for (const auto& [path, contents] : weights_) total += contents ? std::ssize(*contents) : 0;
  return total;
}

Array ModelFiles::values_of(const TensorProto& tensor) {
  const DType dtype = dtype_from(tensor.type);
  const std::int64_t count = elements_in(tensor);
  if (tensor.is_external || tensor.raw) {
    const auto [owner, data] =
        tensor.is_external ? external_data(tensor) : std::pair(bytes_, *tensor.raw);
    if (data.size() != count * size_of(dtype)) {
      fail<IoError>("tensor '{}' has {} bytes for {} elements of {}", tensor.name, data.size(),
                    count, to_string(dtype));
    }
    return {std::shared_ptr<const void>(owner, data.data()), dtype, count};
  }
  if (std::ssize(tensor.listed) != count) {
    fail<IoError>("tensor '{}' has {} values for {} elements", tensor.name, tensor.listed.size(),
                  count);
  }
  if (!is_floating(dtype) || size_of(dtype) > 2) return Array(tensor.listed);
  // Half-precision numbers are listed as their bits.
  const auto bits = std::make_shared<std::vector<std::uint16_t>>();
  for (const double value : tensor.listed) {
    bits->push_back(static_cast<std::uint16_t>(value >= 0 && value < 0x1p16 ? value : 0));
  }
  return {std::shared_ptr<const void>(bits, bits->data()), dtype, count};
}

std::string ModelFiles::with_weights_embedded() {
  const auto append = [](std::string& to, auto tag, std::string_view bytes) {
    if (to.size() + bytes.size() > most_model_bytes) {
      fail<IoError>("with its weights it has over 2 GiB, which is the limit for training");
    }
    protozero::pbf_builder<decltype(tag)>(to).add_bytes(tag, bytes.data(), bytes.size());
  };
  const auto embed_tensor = [&](std::string_view bytes) {
    std::string tensor;
    const auto keeps = [](TensorField tag, WireField&) {
      return tag != TensorField::external_data && tag != TensorField::data_location;
    };
    for_each_field<TensorField>(bytes, keeps, &tensor);
    const TensorProto parsed = parse_tensor(bytes);
    if (parsed.is_external) append(tensor, TensorField::raw_data, external_data(parsed).second);
    return tensor;
  };
  const auto rewrite = [&](std::string_view bytes, auto changed, auto change) {
    std::string message;
    const auto keeps = [&](decltype(changed) tag, WireField& field) {
      if (tag == changed) append(message, tag, change(field.bytes()));
      return tag != changed;
    };
    for_each_field<decltype(changed)>(bytes, keeps, &message);
    return message;
  };
  const auto embed_attributes = [&](std::string_view node) {
    return rewrite(node, NodeField::attribute, [&](std::string_view attribute) {
      return rewrite(attribute, AttributeField::t, embed_tensor);
    });
  };
  return rewrite(*bytes_, ModelField::graph, [&](std::string_view graph) {
    return rewrite(rewrite(graph, GraphField::node, embed_attributes), GraphField::initializer,
                   embed_tensor);
  });
}

}  // namespace cohort::detail::surrogate::onnx
