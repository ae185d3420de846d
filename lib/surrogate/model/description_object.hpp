#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/error/namespaces.hpp"
#include "io/json.hpp"

namespace cohort::detail::surrogate {

/// An object in a description, which a person wrote. Whatever is wrong throws `ArgumentError` with
/// the key's path. Reading a key writes its value back in a standard form, or its fallback if it is
/// absent, so documents that mean the same end up the same. A key with no fallback is required.
class DescriptionObject {
 public:
  using Words = std::span<const std::string_view>;

  /// Allows comments, and refuses duplicate keys.
  static DescriptionObject parse(std::string_view text);

  /// Refuses all other keys.
  void allow(const std::vector<std::string_view>& keys) const;

  bool has(std::string_view key) const { return value_.has(key); }
  bool flag(std::string_view key, bool fallback) const;
  /// Not negative.
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  std::int64_t integer(std::string_view key, std::int64_t least,
                       std::optional<std::int64_t> fallback = {}) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;

  /// The position among `words`, of which the first is the fallback.
  std::size_t choice(std::string_view key, Words words) const;

  /// Positive integers. One alone counts as a list.
  std::vector<std::int64_t> extents(std::string_view key,
                                    const std::vector<std::int64_t>& fallback) const;

  /// Empty if absent.
  DescriptionObject object(std::string_view key) const;

  /// A list of at least one.
  std::vector<DescriptionObject> objects(std::string_view key) const;

  /// As in "'inputs[0].shape'", with the quotes.
  std::string quoted(std::string_view key) const;

  std::string dump() const;

  /// A line such as "model.hidden = [64,64]" for each value.
  std::vector<std::string> lines() const;

 private:
  explicit DescriptionObject(io::JsonValue value);

  template <class T>
  io::JsonValue value_of(std::string_view key, const std::optional<T>& fallback) const;

  io::JsonValue value_;
};

/// " Did you mean 'x'?" if one of the words is close, and then the list of all, which are `what`.
std::string suggestion(std::string_view word, DescriptionObject::Words words,
                       std::string_view what);

}  // namespace cohort::detail::surrogate
