#include "surrogate/json_object.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include <nlohmann/json.hpp>

#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

using nlohmann::json;

std::string joined(const std::string& path, std::string_view key) {
  return fmt::format("{}{}{}", path, path.empty() ? "" : ".", key);
}

/// Follows the parser, which would keep the last of two equal keys without a word.
class DuplicateGuard {
 public:
  void see(json::parse_event_t event, const json& parsed) {
    using Event = json::parse_event_t;
    if (event == Event::object_start || event == Event::array_start) {
      if (open_.size() == deepest) fail("it is nested more than {} deep", deepest);
      open_.push_back({event == Event::array_start});
    } else if (event == Event::key) {
      Level& level = open_.back();
      level.key = parsed.get<std::string>();
      if (!level.keys.insert(level.key).second) fail("'{}' appears twice; keep one", path());
    } else {
      if (event != Event::value) open_.pop_back();
      if (!open_.empty()) ++open_.back().index;
    }
  }

 private:
  static constexpr std::size_t deepest = 32;

  struct Level {
    bool is_list;
    std::size_t index = 0;
    std::string key{};
    std::set<std::string> keys{};
  };

  std::string path() const {
    std::string path;
    for (const Level& level : open_) {
      path = level.is_list ? fmt::format("{}[{}]", path, level.index) : joined(path, level.key);
    }
    return path;
  }

  std::vector<Level> open_;
};

[[noreturn]] void refuse(const std::string& path, std::string_view wanted, const json& value) {
  constexpr std::size_t longest = 60;
  std::string shown = value.dump(-1, ' ', /*ensure_ascii=*/true);
  if (shown.size() > longest) shown.replace(longest, std::string::npos, "...");
  fail("'{}' must be {}, not {}{}", path, wanted, value.is_string() ? "the string " : "", shown);
}

/// Takes 1e4 and 64.0 too, as programs and people write them.
std::int64_t whole_number(json& value, const std::string& path, std::int64_t least) {
  constexpr auto most = std::numeric_limits<std::int64_t>::max();
  if (value.is_number_float()) {
    const auto real = value.get<double>();
    if (std::abs(real) <= 0x1p53 && std::trunc(real) == real)
      value = static_cast<std::int64_t>(real);
  }
  if (value.is_number_unsigned() && value.get<std::uint64_t>() > std::uint64_t{most}) {
    refuse(path, "an integer below 2^63", value);
  }
  if (!value.is_number_integer() || value.get<std::int64_t>() < least) {
    refuse(path, fmt::format("an integer of at least {}", least), value);
  }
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

std::optional<std::string_view> closest(std::string_view word, JsonObject::Words words) {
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

std::string suggestion(std::string_view word, JsonObject::Words words, std::string_view what) {
  std::string text;
  if (const auto meant = closest(word, words)) text = fmt::format(" Did you mean '{}'?", *meant);
  text += fmt::format(" The {} are:", what);
  for (const std::string_view known : words) text += fmt::format(" {}", known);
  return text;
}

JsonObject::JsonObject(std::shared_ptr<json> value, std::string path)
    : value_(std::move(value)), path_(std::move(path)) {
  if (value_->is_object()) return;
  if (path_.empty()) fail("it must be an object in braces, not {}", value_->type_name());
  refuse(path_, "an object in braces", *value_);
}

JsonObject JsonObject::parse(std::string_view text) {
  // The parser would take a zero byte for the end.
  if (text.find('\0') != std::string_view::npos) {
    fail("it has zero bytes, as UTF-16 does; save it as UTF-8");
  }
  DuplicateGuard guard;
  const auto watch = [&guard](int /*depth*/, json::parse_event_t event, json& parsed) {
    guard.see(event, parsed);
    return true;
  };
  try {
    return {
        std::make_shared<json>(json::parse(text.begin(), text.end(), watch,
                                           /*allow_exceptions=*/true, /*ignore_comments=*/true)),
        ""};
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    fail("it is not valid JSON: {}", message.substr(message.find(' ') + 1));
  }
}

void JsonObject::allow(const std::vector<std::string_view>& keys) const {
  std::optional<std::string> unknown;
  for (auto entry = value_->begin(); entry != value_->end(); ++entry) {
    if (std::ranges::count(keys, entry.key()) > 0) continue;
    // A misspelt "kind" makes the keys of that kind unknown too, so prefer what looks like a slip.
    if (!unknown || (!closest(*unknown, keys) && closest(entry.key(), keys))) unknown = entry.key();
  }
  if (unknown)
    fail("{} is not a key.{}", quoted(*unknown), suggestion(*unknown, keys, "keys here"));
}

bool JsonObject::has(std::string_view key) const { return value_->contains(std::string(key)); }

json& JsonObject::required(std::string_view key) const {
  if (!has(key)) fail("{} is missing", quoted(key));
  return (*value_)[std::string(key)];
}

template <class T>
json& JsonObject::value_of(std::string_view key, const std::optional<T>& fallback) const {
  if (fallback && !has(key)) (*value_)[std::string(key)] = *fallback;
  return required(key);
}

bool JsonObject::flag(std::string_view key, bool fallback) const {
  const json& value = value_of(key, std::optional(fallback));
  if (!value.is_boolean()) refuse(joined(path_, key), "true or false", value);
  return value.get<bool>();
}

double JsonObject::number(std::string_view key, std::optional<double> fallback) const {
  json& value = value_of(key, fallback);
  if (!value.is_number()) refuse(joined(path_, key), "a number", value);
  const auto real = value.get<double>();
  if (real < 0) refuse(joined(path_, key), "at least 0", value);
  value = real;
  return real;
}

std::int64_t JsonObject::integer(std::string_view key, std::int64_t least,
                                 std::optional<std::int64_t> fallback) const {
  return whole_number(value_of(key, fallback), joined(path_, key), least);
}

std::string JsonObject::text(std::string_view key, std::optional<std::string_view> fallback) const {
  const json& value = value_of(key, std::optional<std::string>(fallback));
  if (!value.is_string() || value.get<std::string>().empty()) {
    refuse(joined(path_, key), "a string that is not empty", value);
  }
  return value.get<std::string>();
}

std::size_t JsonObject::choice(std::string_view key, Words words) const {
  const json& value = value_of(key, std::optional<std::string>(words.front()));
  const std::string word = value.is_string() ? value.get<std::string>() : "";
  const auto found = std::ranges::find(words, word);
  if (found == words.end()) {
    fail("{} cannot be {}.{}", quoted(key), value.dump(), suggestion(word, words, "choices"));
  }
  return static_cast<std::size_t>(found - words.begin());
}

std::vector<std::int64_t> JsonObject::extents(std::string_view key,
                                              const std::vector<std::int64_t>& fallback) const {
  json& list = value_of(key, std::optional(fallback));
  const std::string path = joined(path_, key);
  if (list.is_number()) list = json::array({whole_number(list, path, 1)});
  if (!list.is_array()) refuse(path, "a list of integers, such as [64, 32]", list);
  std::vector<std::int64_t> extents(list.size());
  for (std::size_t i = 0; i < extents.size(); ++i) {
    extents[i] = whole_number(list[i], fmt::format("{}[{}]", path, i), 1);
  }
  return extents;
}

JsonObject JsonObject::object(std::string_view key) const {
  if (!has(key)) (*value_)[std::string(key)] = json::object();
  return {{value_, &required(key)}, joined(path_, key)};
}

std::vector<JsonObject> JsonObject::objects(std::string_view key) const {
  json& list = required(key);
  const std::string path = joined(path_, key);
  if (!list.is_array() || list.empty()) refuse(path, "a list of objects: [{...}]", list);
  std::vector<JsonObject> objects;
  objects.reserve(list.size());
  for (std::size_t i = 0; i < list.size(); ++i) {
    objects.push_back({{value_, &list[i]}, fmt::format("{}[{}]", path, i)});
  }
  return objects;
}

std::string JsonObject::quoted(std::string_view key) const {
  return fmt::format("'{}'", joined(path_, key));
}

std::string JsonObject::dump() const { return value_->dump(); }

std::vector<std::string> JsonObject::lines() const {
  std::vector<std::string> lines;
  add_lines(*value_, path_, lines);
  return lines;
}

}  // namespace cohort::detail
