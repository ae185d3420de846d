#include "surrogate/model/description_object.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <limits>
#include <numeric>

#include <nlohmann/json.hpp>

#include "core/error/report.hpp"

namespace cohort::detail::surrogate {
namespace {

using nlohmann::json;

std::string joined(const std::string& path, std::string_view key) {
  return fmt::format("{}{}{}", path, path.empty() ? "" : ".", key);
}

void refuse_description(const io::JsonFault& fault) {
  using Kind = io::JsonFault::Kind;
  constexpr std::size_t longest = 60;
  const std::string place = io::spell_path(fault.path);
  switch (fault.kind) {
    case Kind::zero_byte: fail("it has zero bytes, as UTF-16 does; save it as UTF-8");
    case Kind::syntax: fail("it is not valid JSON: {}", fault.reason);
    case Kind::too_deep: fail("it is nested more than {} deep", fault.path.size());
    case Kind::duplicate_key: fail("'{}' appears twice; keep one", place);
    case Kind::missing_key: fail("'{}' is missing", place);
    case Kind::wrong_value:
      if (fault.path.empty()) fail("it must be {}, not {}", fault.reason, fault.type);
      fail("'{}' must be {}, not {}{}{}", place, fault.reason,
           fault.type == "string" ? "the string " : "", fault.value.substr(0, longest),
           fault.value.size() > longest ? "..." : "");
  }
}

constexpr io::JsonFormat description_format{
    .max_depth = 32, .allows_comments = true, .refuse = refuse_description};

/// Takes 1e4 and 64.0 too, as programs and people write them.
std::int64_t integer_in(const io::JsonValue& field, std::int64_t least) {
  constexpr auto most = std::numeric_limits<std::int64_t>::max();
  json& value = field.json();
  if (value.is_number_float()) {
    const auto real = value.get<double>();
    if (std::abs(real) <= 0x1p53 && std::trunc(real) == real)
      value = static_cast<std::int64_t>(real);
  }
  field.expect(!value.is_number_unsigned() || value.get<std::uint64_t>() <= std::uint64_t{most},
               "an integer below 2^63");
  field.expect(value.is_number_integer() && value.get<std::int64_t>() >= least,
               fmt::format("an integer of at least {}", least));
  return value.get<std::int64_t>();
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const bool same = std::tolower(static_cast<unsigned char>(letter)) == b[j - 1];
      const std::size_t best = std::min({diagonal + (same ? 0 : 1), row[j] + 1, row[j - 1] + 1});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

std::optional<std::string_view> closest(std::string_view word, DescriptionObject::Words words) {
  // What other libraries call the same things.
  constexpr std::array<std::array<std::string_view, 2>, 12> synonyms{{{"learning_rate", "lr"},
                                                                      {"type", "kind"},
                                                                      {"size", "shape"},
                                                                      {"normalize", "standardize"},
                                                                      {"hidden_layers", "hidden"},
                                                                      {"layers", "hidden"},
                                                                      {"lr_scheduler", "schedule"},
                                                                      {"mlp", "dense"},
                                                                      {"l1", "mae"},
                                                                      {"double", "float64"},
                                                                      {"gpu", "cuda"},
                                                                      {"path", "file"}}};
  for (const auto& [theirs, ours] : synonyms) {
    if (word == theirs && std::ranges::count(words, ours) > 0) return ours;
  }
  std::optional<std::string_view> best;
  std::size_t limit = std::max<std::size_t>(2, word.size() / 3);
  for (const std::string_view candidate : words) {
    const std::size_t distance = edit_distance(word, candidate);
    if (distance > limit || distance >= candidate.size() + (word.size() == 2 ? 1 : 0)) continue;
    best = candidate;
    if (distance == 0) break;
    limit = distance - 1;
  }
  return best;
}

void add_lines(const json& value, const std::string& path, std::vector<std::string>& lines) {
  if (value.is_object()) {
    for (auto entry = value.begin(); entry != value.end(); ++entry) {
      add_lines(entry.value(), joined(path, entry.key()), lines);
    }
  } else if (value.is_array() && !value.empty() && value.front().is_object()) {
    for (std::size_t i = 0; i < value.size(); ++i) {
      add_lines(value[i], fmt::format("{}[{}]", path, i), lines);
    }
  } else {
    lines.push_back(fmt::format("{} = {}", path, value.dump()));
  }
}

}  // namespace

std::string suggestion(std::string_view word, DescriptionObject::Words words,
                       std::string_view what) {
  std::string text;
  if (const auto meant = closest(word, words)) text = fmt::format(" Did you mean '{}'?", *meant);
  text += fmt::format(" The {} are:", what);
  for (const std::string_view known : words) text += fmt::format(" {}", known);
  return text;
}

DescriptionObject::DescriptionObject(io::JsonValue value) : value_(std::move(value)) {
  value_.expect(value_.json().is_object(), "an object in braces");
}

DescriptionObject DescriptionObject::parse(std::string_view text) {
  return DescriptionObject(io::JsonValue::parse(text, description_format));
}

void DescriptionObject::allow(const std::vector<std::string_view>& keys) const {
  std::optional<std::string> unknown;
  for (const auto& [key, value] : value_.members()) {
    if (std::ranges::count(keys, key) > 0) continue;
    // A misspelt "kind" makes the keys of that kind unknown too, so prefer what looks like a slip.
    if (!unknown || (!closest(*unknown, keys) && closest(key, keys))) unknown = key;
  }
  if (unknown)
    fail("{} is not a key.{}", quoted(*unknown), suggestion(*unknown, keys, "keys here"));
}

template <class T>
io::JsonValue DescriptionObject::value_of(std::string_view key,
                                          const std::optional<T>& fallback) const {
  if (fallback && !has(key)) value_.json()[std::string(key)] = *fallback;
  return value_[key];
}

bool DescriptionObject::flag(std::string_view key, bool fallback) const {
  const io::JsonValue value = value_of(key, std::optional(fallback));
  value.expect(value.json().is_boolean(), "true or false");
  return value.json().get<bool>();
}

double DescriptionObject::number(std::string_view key, std::optional<double> fallback) const {
  const io::JsonValue value = value_of(key, fallback);
  value.expect(value.json().is_number(), "a number");
  const auto real = value.json().get<double>();
  value.expect(real >= 0, "at least 0");
  value.json() = real;
  return real;
}

std::int64_t DescriptionObject::integer(std::string_view key, std::int64_t least,
                                        std::optional<std::int64_t> fallback) const {
  return integer_in(value_of(key, fallback), least);
}

std::string DescriptionObject::text(std::string_view key,
                                    std::optional<std::string_view> fallback) const {
  const io::JsonValue value = value_of(key, std::optional<std::string>(fallback));
  value.expect(value.json().is_string() && !value.text().empty(), "a string that is not empty");
  return value.text();
}

std::size_t DescriptionObject::choice(std::string_view key, Words words) const {
  const io::JsonValue value = value_of(key, std::optional<std::string>(words.front()));
  const std::string word = value.json().is_string() ? value.text() : "";
  const auto found = std::ranges::find(words, word);
  if (found == words.end()) {
    fail("{} cannot be {}.{}", quoted(key), value.json().dump(),
         suggestion(word, words, "choices"));
  }
  return static_cast<std::size_t>(found - words.begin());
}

std::vector<std::int64_t> DescriptionObject::extents(
    std::string_view key, const std::vector<std::int64_t>& fallback) const {
  const io::JsonValue list = value_of(key, std::optional(fallback));
  if (list.json().is_number()) list.json() = json::array({integer_in(list, 1)});
  list.expect(list.json().is_array(), "a list of integers, such as [64, 32]");
  std::vector<std::int64_t> extents;
  for (const io::JsonValue& extent : list.elements()) extents.push_back(integer_in(extent, 1));
  return extents;
}

DescriptionObject DescriptionObject::object(std::string_view key) const {
  if (!has(key)) value_.json()[std::string(key)] = json::object();
  return DescriptionObject(value_[key]);
}

std::vector<DescriptionObject> DescriptionObject::objects(std::string_view key) const {
  const io::JsonValue list = value_[key];
  list.expect(list.json().is_array() && !list.json().empty(), "a list of objects: [{...}]");
  std::vector<DescriptionObject> objects;
  for (const io::JsonValue& element : list.elements())
    objects.push_back(DescriptionObject(element));
  return objects;
}

std::string DescriptionObject::quoted(std::string_view key) const {
  return fmt::format("'{}'", joined(io::spell_path(value_.path()), key));
}

std::string DescriptionObject::dump() const { return value_.json().dump(); }

std::vector<std::string> DescriptionObject::lines() const {
  std::vector<std::string> lines;
  add_lines(value_.json(), io::spell_path(value_.path()), lines);
  return lines;
}

}  // namespace cohort::detail::surrogate
