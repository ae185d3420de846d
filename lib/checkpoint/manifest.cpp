#include "checkpoint/manifest.hpp"

#include <algorithm>
#include <charconv>
#include <limits>
#include <random>

#include <fmt/ranges.h>

#include "checkpoint/context.hpp"
#include "io/file.hpp"
#include "io/json.hpp"
#include "io/other_formats.hpp"

namespace cohort::detail::checkpoint {
namespace {

constexpr std::string_view shard_prefix = "rank-";
constexpr std::string_view shard_suffix = ".safetensors";
constexpr std::int64_t most_ranks = std::numeric_limits<int>::max();
constexpr std::int64_t most_elements = std::numeric_limits<std::int64_t>::max();

/// The number that all of `text` spells.
std::optional<std::uint64_t> number_in(std::string_view text, int base) noexcept {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return value;
}

std::string json_text(const std::string& text) {
  return io::json_string(text, "keys and metadata");
}

/// One item a line, so that the file reads and compares well.
std::string block(char open, const std::vector<std::string>& items, char close) {
  if (items.empty()) return {open, close};
  return fmt::format("{}\n    {}\n  {}", open, fmt::join(items, ",\n    "), close);
}

void refuse_manifest(const io::JsonFault& fault) {
  using Kind = io::JsonFault::Kind;
  const std::string place = fault.path.empty() ? "the document" : io::spell_path(fault.path, "\"");
  const bool is_nested = fault.type == "object" || fault.type == "array";
  switch (fault.kind) {
    case Kind::zero_byte:
      fail<IoError>("it is damaged, or not in UTF-8: byte {} is zero", fault.byte);
    case Kind::syntax: fail<IoError>("it is truncated or not valid JSON: {:.300}", fault.reason);
    case Kind::too_deep: fail<IoError>("it is nested more than {} deep", fault.path.size());
    case Kind::duplicate_key: fail<IoError>("{} appears twice", place);
    case Kind::missing_key: fail<IoError>("{} is missing", place);
    case Kind::wrong_value:
      fail<IoError>("{} must be {}, not {}{:.80}", place, fault.reason, is_nested ? "this " : "",
                    is_nested ? fault.type : fault.value);
  }
}

constexpr io::JsonFormat manifest_format{
    .max_depth = 32, .allows_comments = false, .refuse = refuse_manifest};

std::uint64_t parse_hash(const io::JsonValue& field) {
  const std::string digits = field.text();
  const auto value = number_in(digits, 16);
  field.expect(value && digits.size() == 16, "16 hexadecimal digits");
  return *value;
}

DType parse_dtype(const io::JsonValue& field) {
  const std::string name = field.text();
  int code = 0;
  while (code < dtype_count && to_string(static_cast<DType>(code)) != name) ++code;
  field.expect(code < dtype_count, "a dtype such as \"float32\"");
  return static_cast<DType>(code);
}

StoredTensor parse_tensor(const std::string& name, const io::JsonValue& field, int ranks) {
  StoredTensor tensor{parse_dtype(field["dtype"])};
  const std::vector<io::JsonValue> extents = field["shape"].elements();
  field["shape"].expect(extents.size() <= Dims::capacity, "at most 8 extents");
  for (const io::JsonValue& extent : extents)
    tensor.shape.push_back(extent.whole_number(0, most_elements));
  for (const io::JsonValue& run : field["pieces"].elements()) {
    tensor.runs.push_back({static_cast<int>(run["rank"].whole_number(0, ranks - 1)),
                           static_cast<int>(run["ranks"].whole_number(1, ranks)),
                           run["first"].whole_number(0, most_elements),
                           run["each"].whole_number(1, most_elements)});
  }
  if (const auto problem = tensor.arrange(ranks)) fail<IoError>("'{:.200}' {}", name, *problem);
  return tensor;
}

/// The empty key has no slash before it.
bool key_is_blank(std::string_view name) { return name.find('/') + 1 == name.size(); }

Manifest parse_document(const io::JsonValue& top) {
  top["format"].expect(top["format"].text() == format_name, fmt::format("\"{}\"", format_name));
  if (const auto version = top["version"].whole_number(1, most_ranks);
      version > Manifest::version) {
    fail<IoError>("it has format version {}, and this release reads up to {}; use a newer Cohort",
                  version, Manifest::version);
  }
  Manifest manifest{top["id"].text()};
  top["id"].expect(sequence_in(manifest.id).has_value(), "like \"000012-9f3a01bc\"");
  for (const auto& [key, value] : top["metadata"].members()) manifest.metadata[key] = value.text();

  std::uint64_t room = 0;
  for (const io::JsonValue& shard : top["shards"].elements()) {
    const std::string name = shard_name(manifest.ranks(), manifest.id);
    shard["file"].expect(shard["file"].text() == name, json_text(name));
    const auto bytes =
        static_cast<std::uint64_t>(shard["bytes"].whole_number(17, most_elements - room));
    manifest.shards.push_back({bytes, parse_hash(shard["xxh3"]), parse_hash(shard["table_xxh3"])});
    room += bytes;
  }
  const int ranks = manifest.ranks();
  top["ranks"].expect(top["ranks"].whole_number(1, most_ranks) == ranks,
                      fmt::format("the number of shards, {}", ranks));

  for (const auto& [name, entry] : top["entries"].members()) {
    if (!is_plain_name(name)) fail<IoError>("'{:.200}' cannot be an entry's name", name);
    const std::string scope = entry["scope"].text();
    entry["scope"].expect(scope == "replicated" || scope == "per_rank",
                          R"("replicated" or "per_rank")");
    manifest.entries[name] = {scope == "per_rank",
                              static_cast<int>(entry["holders"].whole_number(1, ranks)),
                              static_cast<int>(entry["first_holder"].whole_number(0, ranks - 1))};
  }
  for (const auto& [name, field] : top["tensors"].members()) {
    if (!manifest.entries.contains(name.substr(0, name.find('/'))) || key_is_blank(name)) {
      fail<IoError>("'{:.200}' belongs to no entry", name);
    }
    const StoredTensor& tensor = manifest.tensors[name] = parse_tensor(name, field, ranks);
    if (tensor.layout().nbytes() > room) fail<IoError>("its tensors are larger than its shards");
    room -= tensor.layout().nbytes();
  }
  return manifest;
}

}  // namespace

bool is_plain_name(std::string_view name) noexcept {
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.+=";
  return !name.empty() && name.size() <= 128 && name.front() != '.' &&
         name.find_first_not_of(allowed) == std::string_view::npos;
}

void require_plain_name(std::string_view what, std::string_view name) {
  if (is_plain_name(name)) return;
  fail("'{:.200}' cannot be {}. Use 1 to 128 letters, digits and \"-_.+=\", with no dot first",
       name, what);
}

std::string make_id(std::int64_t sequence) {
  return fmt::format("{:06}-{:08x}", sequence, static_cast<std::uint32_t>(std::random_device()()));
}

std::optional<std::int64_t> sequence_in(std::string_view id) noexcept {
  const std::size_t dash = id.find('-');
  if (dash > 18 || id.size() != dash + 9 || !number_in(id.substr(dash + 1), 16)) return {};
  const auto sequence = number_in(id.substr(0, dash), 10);
  if (sequence.value_or(0) == 0) return {};
  return static_cast<std::int64_t>(*sequence);
}

std::string shard_name(int rank, std::string_view id) {
  return fmt::format("{}{:05}.{}{}", shard_prefix, rank, id, shard_suffix);
}

std::optional<std::string> id_of_shard(std::string_view file_name) {
  if (!file_name.starts_with(shard_prefix) || !file_name.ends_with(shard_suffix)) return {};
  file_name.remove_prefix(shard_prefix.size());
  file_name.remove_suffix(shard_suffix.size());
  const std::size_t dot = file_name.find('.');
  const std::string_view id = file_name.substr(dot + 1);
  if (!number_in(file_name.substr(0, dot), 10) || !sequence_in(id)) return {};
  return std::string(id);
}

std::string shared_name(std::string_view entry, std::string_view key) {
  return fmt::format("{}{}{}", entry, key.empty() ? "" : "/", key);
}

std::string own_name(std::string_view entry, std::string_view key) {
  return fmt::format("@{}", shared_name(entry, key));
}

std::optional<std::string_view> key_in(std::string_view name, std::string_view stem) noexcept {
  if (name == stem) return "";
  if (!name.starts_with(stem) || name[stem.size()] != '/') return {};
  return name.substr(stem.size() + 1);
}

std::optional<std::string> StoredTensor::arrange(int ranks) {
  std::int64_t count = 0;
  try {
    count = layout().numel();
  } catch (const ArgumentError& error) {
    return fmt::format("has no valid shape: {}", error.what());
  }
  std::ranges::sort(runs, {}, &PieceRun::first);
  std::int64_t covered = 0;
  for (const PieceRun& run : runs) {
    if (run.first < covered) return fmt::format("has element {} in two pieces", run.first);
    if (run.first > covered) break;
    if (run.ranks > ranks - run.rank || run.each > (count - covered) / run.ranks) {
      return fmt::format("has a piece beyond its {} elements or the last rank", count);
    }
    covered = run.end();
  }
  if (covered == count && (runs.empty() || runs.back().first < count)) return {};
  return fmt::format("has {} elements, but its pieces break off at {}", count, covered);
}

std::string format_manifest(const Manifest& manifest) {
  std::vector<std::string> metadata;
  metadata.reserve(manifest.metadata.size());
  for (const auto& [key, value] : manifest.metadata) {
    metadata.push_back(json_text(key) + ": " + json_text(value));
  }
  std::vector<std::string> entries;
  entries.reserve(manifest.entries.size());
  for (const auto& [name, entry] : manifest.entries) {
    entries.push_back(fmt::format(R"("{}": {{"scope": "{}", "holders": {}, "first_holder": {}}})",
                                  name, entry.per_rank ? "per_rank" : "replicated", entry.holders,
                                  entry.first_holder));
  }
  std::vector<std::string> tensors;
  tensors.reserve(manifest.tensors.size());
  for (const auto& [name, tensor] : manifest.tensors) {
    std::vector<std::string> runs;
    runs.reserve(tensor.runs.size());
    for (const PieceRun& run : tensor.runs) {
      runs.push_back(fmt::format(R"({{"rank": {}, "ranks": {}, "first": {}, "each": {}}})",
                                 run.rank, run.ranks, run.first, run.each));
    }
    tensors.push_back(fmt::format(R"({}: {{"dtype": "{}", "shape": {}, "pieces": [{}]}})",
                                  json_text(name), to_string(tensor.dtype), to_string(tensor.shape),
                                  fmt::join(runs, ", ")));
  }
  std::vector<std::string> shards;
  shards.reserve(manifest.shards.size());
  for (const ShardRecord& shard : manifest.shards) {
    shards.push_back(
        fmt::format(R"({{"file": "{}", "bytes": {}, "xxh3": "{:016x}", "table_xxh3": "{:016x}"}})",
                    shard_name(static_cast<int>(shards.size()), manifest.id), shard.bytes,
                    shard.hash, shard.table_hash));
  }
  std::string text = fmt::format(R"({{
  "format": "{}",
  "version": {},
  "id": "{}",
  "ranks": {},
  "metadata": {},
  "entries": {},
  "tensors": {},
  "shards": {}
}}
)",
                                 format_name, Manifest::version, manifest.id, manifest.ranks(),
                                 block('{', metadata, '}'), block('{', entries, '}'),
                                 block('{', tensors, '}'), block('[', shards, ']'));
  if (text.size() > Manifest::max_bytes) {
    fail("the manifest would take {} bytes, and readers accept {}", text.size(),
         Manifest::max_bytes);
  }
  return text;
}

std::optional<std::int64_t> peek_sequence(const std::filesystem::path& folder) {
  constexpr std::string_view label = R"("id": ")";
  std::string head;
  try {
    head = io::InputFile(folder / manifest_name).read_start(128);
  } catch (const IoError&) {
    return {};
  }
  const std::size_t at = head.find(label);
  if (at == std::string::npos) return {};
  head.erase(0, at + label.size());
  const std::string id = head.substr(0, head.find('"'));
  std::error_code ignored;
  if (!std::filesystem::exists(folder / shard_name(0, id), ignored)) return {};
  return sequence_in(id);
}

std::string read_manifest_text(const std::filesystem::path& folder) {
  return about(folder / manifest_name, [&] {
    const io::InputFile file(folder / manifest_name);
    if (file.size() > Manifest::max_bytes) {
      fail<IoError>("it has {} bytes, and the limit is {}", file.size(), Manifest::max_bytes);
    }
    return file.read_start(file.size());
  });
}

Manifest parse_manifest(const std::filesystem::path& folder, std::string_view text) {
  return about(folder / manifest_name, [&] {
    if (!text.starts_with('{')) io::refuse_other_formats(text, "Put back the file that was saved");
    return parse_document(io::JsonValue::parse(text, manifest_format));
  });
}

}  // namespace cohort::detail::checkpoint
