#include "io/json.hpp"

#include <cstdlib>
#include <set>
#include <type_traits>

#include <nlohmann/json.hpp>

#include "core/error/report.hpp"

namespace cohort::detail::io {
namespace {

using Json = nlohmann::json;

[[noreturn]] void raise_fault(const JsonFormat& format, const JsonFault& fault) {
  format.refuse(fault);
  std::abort();  // `refuse` has thrown.
}

/// Takes the parser's events, checks the nesting and the keys, and gives each value its path.
class PathTracker {
 public:
  PathTracker(const JsonFormat& format, JsonVisitor& visitor) noexcept
      : format_(format), visitor_(visitor) {}

  bool null() { return plain(nullptr); }
  bool boolean(bool value) { return plain(value); }
  bool number_integer(std::int64_t value) { return plain(value); }
  bool number_unsigned(std::uint64_t value) { return plain(value); }
  bool number_float(double value, const std::string& /*text*/) { return plain(value); }
  bool string(std::string& text) { return plain(std::move(text)); }
  static bool binary(Json::binary_t& /*value*/) { return false; }  // JSON text has none.

  bool start_array(std::size_t /*size*/) { return enter(JsonListStart()); }
  bool start_object(std::size_t /*size*/) { return enter(JsonObjectStart()); }
  bool end_array() { return leave(); }
  bool end_object() { return leave(); }

  bool key(std::string& key) {
    path_.back().key = key;
    if (keys_.back().insert(std::move(key)).second) return true;
    raise_fault(format_, {JsonFault::Kind::duplicate_key, path_});
  }

  bool parse_error(std::size_t byte, const std::string& /*token*/, const std::exception& error) {
    const std::string_view message = error.what();  // It starts with the parser's error code.
    raise_fault(format_,
                {JsonFault::Kind::syntax, {}, byte, message.substr(message.find(' ') + 1)});
  }

 private:
  bool plain(JsonToken token) {
    visitor_.visit(path_, token);
    return step_on();
  }

  bool enter(JsonToken token) {
    if (path_.size() == format_.max_depth) raise_fault(format_, {JsonFault::Kind::too_deep, path_});
    visitor_.visit(path_, token);
    path_.push_back({std::holds_alternative<JsonListStart>(token)});
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    path_.pop_back();
    keys_.pop_back();
    visitor_.leave(path_);
    return step_on();
  }

  bool step_on() noexcept {
    if (!path_.empty()) ++path_.back().index;
    return true;
  }

  const JsonFormat& format_;
  JsonVisitor& visitor_;
  std::vector<JsonStep> path_;
  std::vector<std::set<std::string>> keys_;  ///< Not hash sets, since the text chooses the keys.
};

class TreeBuilder final : public JsonVisitor {
 public:
  explicit TreeBuilder(Json& root) noexcept : root_(root) {}

  void visit(JsonPath path, JsonToken& token) override {
    Json& slot = path.empty()          ? root_
                 : path.back().in_list ? open_.back()->emplace_back()
                                       : (*open_.back())[path.back().key];
    std::visit(
        [&slot]<class T>(T& value) {
          if constexpr (std::is_same_v<T, JsonListStart>) {
            slot = Json::array();
          } else if constexpr (std::is_same_v<T, JsonObjectStart>) {
            slot = Json::object();
          } else {
            slot = std::move(value);
          }
        },
        token);
    if (slot.is_structured()) open_.push_back(&slot);
  }

  void leave(JsonPath /*path*/) override { open_.pop_back(); }

 private:
  Json& root_;
  std::vector<Json*> open_;
};

/// Whether `target` is within `value`. If so, it adds the steps to there.
bool find_path(const Json& value, const Json* target, std::vector<JsonStep>& path) {
  if (&value == target) return true;
  if (!value.is_structured()) return false;
  std::size_t index = 0;
  for (auto item = value.begin(); item != value.end(); ++item, ++index) {
    path.push_back({value.is_array(), index, value.is_array() ? "" : item.key()});
    if (find_path(*item, target, path)) return true;
    path.pop_back();
  }
  return false;
}

}  // namespace

std::string spell_path(JsonPath path, std::string_view quote) {
  std::string text;
  for (const JsonStep& step : path) {
    text += step.in_list
                ? fmt::format("[{}]", step.index)
                : fmt::format("{0}{1}{2:.200}{1}", text.empty() ? "" : ".", quote, step.key);
  }
  return text;
}

void read_json(std::string_view text, const JsonFormat& format, JsonVisitor& visitor) {
  // The parser would take a zero byte for the end of the text.
  if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
    raise_fault(format, {JsonFault::Kind::zero_byte, {}, zero});
  }
  PathTracker tracker(format, visitor);
  Json::sax_parse(text.begin(), text.end(), &tracker, Json::input_format_t::json, /*strict=*/true,
                  format.allows_comments);
}

struct JsonValue::Document {
  explicit Document(const JsonFormat& its_format) : format(its_format) {}

  const JsonFormat& format;
  Json root;
};

JsonValue JsonValue::parse(std::string_view text, const JsonFormat& format) {
  const auto document = std::make_shared<Document>(format);
  TreeBuilder builder(document->root);
  read_json(text, format, builder);
  return {document, document->root};
}

bool JsonValue::has(std::string_view key) const { return value_->contains(std::string(key)); }

JsonValue JsonValue::operator[](std::string_view key) const {
  expect(value_->is_object(), "an object");
  const auto found = value_->find(std::string(key));
  if (found != value_->end()) return {document_, *found};
  std::vector<JsonStep> steps = path();
  steps.push_back({.key = std::string(key)});
  raise_fault(document_->format, {JsonFault::Kind::missing_key, steps});
}

std::vector<std::pair<std::string, JsonValue>> JsonValue::members() const {
  expect(value_->is_object(), "an object");
  std::vector<std::pair<std::string, JsonValue>> all;
  for (auto item = value_->begin(); item != value_->end(); ++item) {
    all.emplace_back(item.key(), JsonValue(document_, *item));
  }
  return all;
}

std::vector<JsonValue> JsonValue::elements() const {
  expect(value_->is_array(), "a list");
  std::vector<JsonValue> all;
  all.reserve(value_->size());
  for (Json& element : *value_) all.push_back({document_, element});
  return all;
}

std::string JsonValue::text() const {
  expect(value_->is_string(), "a string");
  return value_->get<std::string>();
}

std::int64_t JsonValue::whole_number(std::int64_t low, std::int64_t high) const {
  const std::uint64_t value = value_->is_number_unsigned() ? value_->get<std::uint64_t>() : -1;
  if (std::cmp_less(value, low) || std::cmp_greater(value, high)) {
    expect(false, fmt::format("a whole number from {} to {}", low, high));
  }
  return static_cast<std::int64_t>(value);
}

void JsonValue::expect(bool holds, std::string_view wanted) const {
  if (holds) return;
  const std::vector<JsonStep> steps = path();
  const std::string shown = value_->dump(-1, ' ', /*ensure_ascii=*/true);
  raise_fault(document_->format,
              {JsonFault::Kind::wrong_value, steps, 0, wanted, shown, value_->type_name()});
}

std::vector<JsonStep> JsonValue::path() const {
  std::vector<JsonStep> steps;
  find_path(document_->root, value_, steps);
  return steps;
}

std::string json_string(const std::string& text, std::string_view subject) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    fail("{} must be UTF-8, and {} is not", subject,
         Json(text).dump(-1, ' ', true, Json::error_handler_t::replace));
  }
}

}  // namespace cohort::detail::io
