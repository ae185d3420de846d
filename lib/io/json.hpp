#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <nlohmann/json_fwd.hpp>

// Reads the JSON of safetensors headers, checkpoint manifests and surrogate descriptions. The text
// may be damaged or hostile: nesting is bounded, and duplicate keys and zero bytes are refused.

namespace cohort::detail::io {

/// One step from a list or an object to a value in it.
struct JsonStep {
  bool in_list = false;
  std::size_t index = 0;
  std::string key{};
};

/// The place of a value in its document.
using JsonPath = std::span<const JsonStep>;

/// As in `inputs[1].shape`, with `quote` around each key.
std::string spell_path(JsonPath path, std::string_view quote = "");

/// What is wrong with a document.
struct JsonFault {
  enum class Kind : std::uint8_t {
    zero_byte,
    syntax,
    too_deep,
    duplicate_key,
    missing_key,
    wrong_value,
  };

  Kind kind;
  JsonPath path{};
  std::size_t byte = 0;       ///< Of a zero byte or a syntax error.
  std::string_view reason{};  ///< The syntax error, or what a wrong value must be.
  std::string_view value{};   ///< The wrong value, as JSON.
  std::string_view type{};    ///< Its type, such as "string".
};

/// What differs between kinds of document.
struct JsonFormat {
  std::size_t max_depth;
  bool allows_comments;
  /// Must throw, in the words that suit the kind.
  void (*refuse)(const JsonFault& fault);
};

struct JsonListStart {};
struct JsonObjectStart {};

/// A plain value, or the start of a list or an object. Only a negative integer is signed.
using JsonToken = std::variant<std::nullptr_t, bool, std::int64_t, std::uint64_t, double,
                               std::string, JsonListStart, JsonObjectStart>;

/// Sees a document as it is read, and so can refuse a value however much text follows.
class JsonVisitor {
 public:
  virtual ~JsonVisitor() = default;

  /// It may move from `token`.
  virtual void visit(JsonPath path, JsonToken& token) = 0;

  /// The list or object at `path` has ended.
  virtual void leave(JsonPath path) = 0;
};

void read_json(std::string_view text, const JsonFormat& format, JsonVisitor& visitor);

/// A value in a document that has been read whole, which it keeps alive. Asking for what the value
/// is not goes to the format's `refuse`.
class JsonValue {
 public:
  /// `format` must outlive the document.
  static JsonValue parse(std::string_view text, const JsonFormat& format);

  bool has(std::string_view key) const;
  JsonValue operator[](std::string_view key) const;
  std::vector<std::pair<std::string, JsonValue>> members() const;
  std::vector<JsonValue> elements() const;

  std::string text() const;

  /// `low` must not be negative.
  std::int64_t whole_number(std::int64_t low, std::int64_t high) const;

  /// Refuses the value, saying that it must be `wanted`, unless `holds`.
  void expect(bool holds, std::string_view wanted) const;

  /// Searches the document, so it is for messages only.
  std::vector<JsonStep> path() const;

  /// The value itself, which may be changed.
  nlohmann::json& json() const noexcept { return *value_; }

 private:
  struct Document;

  JsonValue(std::shared_ptr<Document> document, nlohmann::json& value) noexcept
      : document_(std::move(document)), value_(&value) {}

  std::shared_ptr<Document> document_;
  nlohmann::json* value_;
};

/// `text` as a JSON string. Throws `ArgumentError`, saying that `subject` must be UTF-8, if it is
/// not.
std::string json_string(const std::string& text, std::string_view subject);

}  // namespace cohort::detail::io
