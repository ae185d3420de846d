#include "io/safetensors_header.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <unordered_set>

#include <fmt/ranges.h>

#include "core/error/report.hpp"
#include "io/json.hpp"

namespace cohort::detail::io {
namespace {

using Entry = SafetensorsHeader::Entry;

constexpr std::string_view metadata_key = "__metadata__";
constexpr const char* not_an_object =
    "it is not a safetensors file: its header is not a JSON object";

/// Indexed by `DType`. The format has no complex128, which comes last.
constexpr std::array<std::string_view, dtype_count - 1> dtype_names{
    "BOOL", "I8",  "U8",  "I16",  "U16", "I32", "U32",
    "I64",  "U64", "F16", "BF16", "F32", "F64", "C64"};

std::string header_string(const std::string& text) {
  return json_string(text, "save_safetensors: names and metadata");
}

template <class Key>
std::vector<std::size_t> order_by(const std::vector<Entry>& entries, Key key) {
  std::vector<std::size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return key(entries[a]) < key(entries[b]); });
  return order;
}

void refuse_header(const JsonFault& fault) {
  using Kind = JsonFault::Kind;
  const JsonPath path = fault.path;
  switch (fault.kind) {
    case Kind::syntax: fail<IoError>("its header is not valid JSON at byte {}", fault.byte);
    case Kind::too_deep: fail<IoError>("its header nests deeper than {}", path.size());
    case Kind::duplicate_key:
      if (path.size() == 1) fail<IoError>("its header lists '{:.200}' twice", path[0].key);
      fail<IoError>("'{:.200}' has the key '{:.200}' twice", path[0].key, path.back().key);
    default: throw IoError(not_an_object);
  }
}

constexpr JsonFormat header_format{
    .max_depth = 16, .allows_comments = false, .refuse = refuse_header};

/// Fills a header as it is read, and stops at the first value that is out of place. Fields that the
/// format does not define are ignored.
class HeaderReader final : public JsonVisitor {
 public:
  explicit HeaderReader(SafetensorsHeader& header) : header_(header) {}

  void visit(JsonPath path, JsonToken& token) override {
    if (path.empty()) return;
    if (path.size() == 1) return begin_section(path[0].key, token);
    const std::string_view field = path[1].key;
    if (in_metadata_) return read_metadata(path[1].key, token);
    if (field == "dtype") return read_dtype(token);
    if (field == "shape") return read_shape(path, token);
    if (field == "data_offsets") return read_offsets(path, token);
  }

  void leave(JsonPath path) override {
    if (path.size() != 1 || in_metadata_) return;
    const char* const missing = !seen_.dtype     ? "dtype"
                                : !seen_.shape   ? "shape"
                                : !seen_.offsets ? "data_offsets"
                                                 : nullptr;
    if (missing != nullptr) fail<IoError>("tensor '{:.200}' has no {}", entry().name, missing);
    if (!seen_.end_offset) refuse_offsets();
  }

 private:
  Entry& entry() { return header_.entries.back(); }

  void begin_section(const std::string& name, const JsonToken& token) {
    in_metadata_ = name == metadata_key;
    // Some writers spell "no metadata" as null.
    if (in_metadata_ && std::holds_alternative<std::nullptr_t>(token)) return;
    if (!std::holds_alternative<JsonObjectStart>(token)) {
      fail<IoError>("'{:.200}' must be a JSON object", name);
    }
    if (!in_metadata_) header_.entries.emplace_back().name = name;
    seen_ = {};
  }

  void read_metadata(const std::string& key, JsonToken& token) {
    auto* const text = std::get_if<std::string>(&token);
    if (text == nullptr) fail<IoError>("metadata '{:.200}' must be a string", key);
    header_.metadata[key] = std::move(*text);
  }

  void read_dtype(const JsonToken& token) {
    const auto* const name = std::get_if<std::string>(&token);
    if (name == nullptr) fail<IoError>("the dtype of '{:.200}' must be a string", entry().name);
    const auto* found = std::find(dtype_names.begin(), dtype_names.end(), *name);
    if (found == dtype_names.end()) {
      fail<IoError>("tensor '{:.200}' has dtype '{:.200}'; Cohort reads {}", entry().name, *name,
                    fmt::join(dtype_names, ", "));
    }
    entry().dtype = static_cast<DType>(found - dtype_names.begin());
    seen_.dtype = true;
  }

  void read_shape(JsonPath path, const JsonToken& token) {
    seen_.shape = true;
    if (path.size() == 2 && std::holds_alternative<JsonListStart>(token)) return;
    const std::string& name = entry().name;
    const auto* const extent = std::get_if<std::uint64_t>(&token);
    if (path.size() == 2 || extent == nullptr) {
      fail<IoError>("the shape of '{:.200}' must be a list of non-negative integers", name);
    }
    if (entry().shape.size() == Dims::capacity) {
      fail<IoError>("tensor '{:.200}' has more than {} dimensions", name, Dims::capacity);
    }
    if (*extent > std::numeric_limits<std::int64_t>::max()) {
      fail<IoError>("tensor '{:.200}' has too many elements: one extent is {}", name, *extent);
    }
    entry().shape.push_back(static_cast<std::int64_t>(*extent));
  }

  void read_offsets(JsonPath path, const JsonToken& token) {
    seen_.offsets = true;
    if (path.size() == 2 && std::holds_alternative<JsonListStart>(token)) return;
    const auto* const offset = std::get_if<std::uint64_t>(&token);
    if (path.size() == 2 || offset == nullptr || seen_.end_offset) refuse_offsets();
    seen_.end_offset = path.back().index == 1;
    (seen_.end_offset ? entry().end : entry().begin) = *offset;
  }

  [[noreturn]] void refuse_offsets() {
    fail<IoError>("the data_offsets of '{:.200}' must be two non-negative integers", entry().name);
  }

  /// What the present tensor's entry has had so far.
  struct Seen {
    bool dtype = false;
    bool shape = false;
    bool offsets = false;
    bool end_offset = false;
  };

  SafetensorsHeader& header_;
  Seen seen_;
  bool in_metadata_ = false;
};

void check_length(const Entry& entry) {
  Layout layout;
  try {
    layout = Layout(entry.dtype, entry.shape);
  } catch (const ArgumentError& error) {
    fail<IoError>("tensor '{:.200}': {}", entry.name, error.what());
  }
  if (entry.end < entry.begin || entry.end - entry.begin != layout.nbytes()) {
    fail<IoError>("tensor '{:.200}' is {}, which takes {} bytes, but its data_offsets are [{}, {}]",
                  entry.name, to_string(layout), layout.nbytes(), entry.begin, entry.end);
  }
}

void check_tiling(const SafetensorsHeader& header, std::uint64_t data_bytes) {
  std::uint64_t covered = 0;
  for (const std::size_t index : header.data_order()) {
    const Entry& entry = header.entries[index];
    check_length(entry);
    if (entry.begin != covered) {
      fail<IoError>("tensor '{:.200}' starts at offset {} instead of {}, {}", entry.name,
                    entry.begin, covered,
                    entry.begin > covered ? "leaving a gap" : "overlapping another");
    }
    covered = entry.end;
  }
  if (covered != data_bytes) {
    fail<IoError>("it {}: its header describes {} bytes of data, and {} follow",
                  covered > data_bytes ? "is truncated" : "has trailing bytes", covered,
                  data_bytes);
  }
}

}  // namespace

std::vector<std::size_t> SafetensorsHeader::data_order() const {
  return order_by(entries, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
}

SafetensorsHeader plan_header(const NamedTensors& tensors, const SafetensorsMetadata& metadata) {
  SafetensorsHeader header{.entries = {}, .metadata = metadata};
  std::unordered_set<std::string_view> names;
  for (const auto& [name, tensor] : tensors) {
    if (name == metadata_key) fail("save_safetensors: the format reserves the name '{}'", name);
    if (!names.insert(name).second) fail("save_safetensors: two tensors are named '{}'", name);
    if (!tensor.defined()) fail("save_safetensors: tensor '{}' is undefined", name);
    if (tensor.dtype() == DType::complex128) {
      fail(
          "save_safetensors: tensor '{}' is complex128, which the format lacks; save it as "
          "complex64 or as pairs of float64",
          name);
    }
    header.entries.push_back({name, tensor.dtype(), tensor.shape()});
  }

  const auto narrowness = [](const Entry& entry) {
    return -static_cast<int>(size_of(entry.dtype));
  };
  std::uint64_t offset = 0;
  for (const std::size_t index : order_by(header.entries, narrowness)) {
    header.entries[index].begin = offset;
    offset += tensors[index].tensor.layout().nbytes();
    header.entries[index].end = offset;
  }
  return header;
}

std::string format_header(const SafetensorsHeader& header) {
  std::vector<std::string> members;
  if (!header.metadata.empty()) {
    std::vector<std::string> pairs;
    for (const auto& [key, value] : header.metadata) {
      pairs.push_back(header_string(key) + ":" + header_string(value));
    }
    members.push_back(fmt::format(R"("{}":{{{}}})", metadata_key, fmt::join(pairs, ",")));
  }
  for (const Entry& entry : header.entries) {
    members.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                  header_string(entry.name),
                                  dtype_names.at(static_cast<std::size_t>(entry.dtype)),
                                  fmt::join(entry.shape, ","), entry.begin, entry.end));
  }
  std::string text = fmt::format("{{{}}}", fmt::join(members, ","));
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > SafetensorsHeader::max_bytes) {
    fail("save_safetensors: the names and metadata take {} bytes, and readers accept {}",
         text.size(), SafetensorsHeader::max_bytes);
  }
  return text;
}

SafetensorsHeader parse_header(std::string_view text, std::uint64_t data_bytes) {
  const std::size_t start = std::min(text.find_first_not_of(" \t\n\r"), text.size());
  if (!text.substr(start).starts_with('{')) throw IoError(not_an_object);
  SafetensorsHeader header;
  HeaderReader reader(header);
  read_json(text, header_format, reader);
  check_tiling(header, data_bytes);
  return header;
}

}  // namespace cohort::detail::io
