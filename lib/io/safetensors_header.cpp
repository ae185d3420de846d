#include "io/safetensors_header.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <set>
#include <unordered_set>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

using Json = nlohmann::json;
using Entry = SafetensorsHeader::Entry;

constexpr std::string_view metadata_key = "__metadata__";
constexpr int max_nesting = 16;

/// Indexed by `DType`. The format has no complex128, which comes last.
constexpr std::array<std::string_view, dtype_count - 1> dtype_names{
    "BOOL", "I8",  "U8",  "I16",  "U16", "I32", "U32",
    "I64",  "U64", "F16", "BF16", "F32", "F64", "C64"};

std::string json_string(const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    fail("save_safetensors: names and metadata must be UTF-8, and {} is not",
         Json(text).dump(-1, ' ', true, Json::error_handler_t::replace));
  }
}

template <class Key>
std::vector<std::size_t> order_by(const std::vector<Entry>& entries, Key key) {
  std::vector<std::size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return key(entries[a]) < key(entries[b]); });
  return order;
}

/// Fills a header from the JSON parser's events. Unlike a document tree, this sees duplicate keys
/// and stops at the first value that is out of place, however large the rest is.
class HeaderReader {
 public:
  explicit HeaderReader(SafetensorsHeader& header) : header_(header) {}

  bool key(std::string& key) {
    if (depth_ == 1) begin_section(key);
    if (depth_ == 2) begin_field(key);
    return true;
  }

  bool start_object(std::size_t /*size*/) { return descend(depth_ <= 1); }
  bool start_array(std::size_t /*size*/) {
    return descend(depth_ == 2 && (field_ == Field::shape || field_ == Field::offsets));
  }
  bool end_array() {
    --depth_;
    return true;
  }
  bool end_object() {
    if (--depth_ == 1 && section_ != metadata_key) end_entry();
    return true;
  }

  bool string(std::string& text) {
    if (depth_ == 2 && field_ == Field::metadata) {
      header_.metadata[key_] = std::move(text);
    } else if (depth_ == 2 && field_ == Field::dtype) {
      entry().dtype = parse_dtype(text);
    } else {
      return other();
    }
    return true;
  }

  bool number_unsigned(std::uint64_t value) {
    if (depth_ == 3 && field_ == Field::shape) {
      add_extent(value);
    } else if (depth_ == 3 && field_ == Field::offsets && offset_count_ < 2) {
      (offset_count_++ == 0 ? entry().begin : entry().end) = value;
    } else {
      return other();
    }
    return true;
  }

  // Some writers spell "no metadata" as null.
  bool null() { return (depth_ == 1 && section_ == metadata_key) || other(); }
  bool boolean(bool /*value*/) { return other(); }
  bool number_integer(std::int64_t /*value*/) { return other(); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return other(); }
  bool binary(Json::binary_t& /*value*/) { return other(); }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    fail<IoError>("its header is not valid JSON at byte {}", position);
  }

 private:
  /// What the value being read is. Fields that the format does not define are ignored.
  enum class Field : std::uint8_t { section, metadata, dtype, shape, offsets, ignored };

  Entry& entry() { return header_.entries.back(); }

  void begin_section(const std::string& name) {
    if (!sections_.insert(name).second) fail<IoError>("its header lists '{:.200}' twice", name);
    section_ = name;
    field_ = Field::section;
    fields_.clear();
    offset_count_ = 0;
    if (name != metadata_key) header_.entries.emplace_back().name = name;
  }

  void begin_field(const std::string& name) {
    if (!fields_.insert(name).second) {
      fail<IoError>("'{:.200}' has the key '{:.200}' twice", section_, name);
    }
    key_ = name;
    field_ = section_ == metadata_key ? Field::metadata
             : name == "dtype"        ? Field::dtype
             : name == "shape"        ? Field::shape
             : name == "data_offsets" ? Field::offsets
                                      : Field::ignored;
  }

  void end_entry() {
    for (const char* name : {"dtype", "shape", "data_offsets"}) {
      if (!fields_.contains(name)) fail<IoError>("tensor '{:.200}' has no {}", section_, name);
    }
    if (offset_count_ != 2) refuse(Field::offsets);
  }

  DType parse_dtype(std::string_view name) const {
    const auto* found = std::find(dtype_names.begin(), dtype_names.end(), name);
    if (found == dtype_names.end()) {
      fail<IoError>("tensor '{:.200}' has dtype '{:.200}'; Cohort reads {}", section_, name,
                    fmt::join(dtype_names, ", "));
    }
    return static_cast<DType>(found - dtype_names.begin());
  }

  void add_extent(std::uint64_t extent) {
    if (entry().shape.size() == Dims::capacity) {
      fail<IoError>("tensor '{:.200}' has more than {} dimensions", section_, Dims::capacity);
    }
    if (extent > std::numeric_limits<std::int64_t>::max()) {
      fail<IoError>("tensor '{:.200}' has too many elements: one extent is {}", section_, extent);
    }
    entry().shape.push_back(static_cast<std::int64_t>(extent));
  }

  bool descend(bool expected) {
    if (++depth_ > max_nesting) fail<IoError>("its header nests deeper than {}", max_nesting);
    return expected || other();
  }

  bool other() const {
    if (field_ != Field::ignored) refuse(field_);
    return true;
  }

  [[noreturn]] void refuse(Field field) const {
    switch (field) {
      case Field::metadata: fail<IoError>("metadata '{:.200}' must be a string", key_);
      case Field::dtype: fail<IoError>("the dtype of '{:.200}' must be a string", section_);
      case Field::shape:
        fail<IoError>("the shape of '{:.200}' must be a list of non-negative integers", section_);
      case Field::offsets:
        fail<IoError>("the data_offsets of '{:.200}' must be two non-negative integers", section_);
      default: fail<IoError>("'{:.200}' must be a JSON object", section_);
    }
  }

  SafetensorsHeader& header_;
  // Not hash sets: a file chooses the keys, and clearing one costs as much as it has ever held.
  std::set<std::string> sections_;
  std::set<std::string> fields_;
  std::string section_;
  std::string key_;
  Field field_ = Field::section;
  int depth_ = 0;
  int offset_count_ = 0;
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
      pairs.push_back(json_string(key) + ":" + json_string(value));
    }
    members.push_back(fmt::format(R"("{}":{{{}}})", metadata_key, fmt::join(pairs, ",")));
  }
  for (const Entry& entry : header.entries) {
    members.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                  json_string(entry.name),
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
  // The JSON parser would take a zero byte for the end of the text.
  if (!text.substr(start).starts_with('{') || text.find('\0') != std::string_view::npos) {
    fail<IoError>("it is not a safetensors file: its header is not a JSON object");
  }
  SafetensorsHeader header;
  HeaderReader reader(header);
  Json::sax_parse(text.begin(), text.end(), &reader);
  check_tiling(header, data_bytes);
  return header;
}

}  // namespace cohort::detail
