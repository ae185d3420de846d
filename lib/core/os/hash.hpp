#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace cohort::detail::inline core {

/// A 64-bit fingerprint of a sequence of values, the same on every rank and compiler. It detects
/// accidents; it does not resist an adversary.
class Hash {
 public:
  template <class... Values>
  constexpr Hash& add(const Values&... values) noexcept {
    (add_one(values), ...);
    return *this;
  }

  constexpr std::uint64_t value() const noexcept { return state_; }

  /// 63 bits of it, for a field in which a negative number means that there is no hash.
  constexpr std::int64_t non_negative() const noexcept {
    return static_cast<std::int64_t>(state_ >> 1);
  }

 private:
  template <class T>
  constexpr void add_one(const T& value) noexcept {
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      const std::string_view text = value;
      add_one(text.size());
      for (const char letter : text) add_one(static_cast<unsigned char>(letter));
    } else {
      state_ = (state_ ^ static_cast<std::uint64_t>(value)) * 0x9e3779b97f4a7c15U;
      state_ ^= state_ >> 29;
    }
  }

  std::uint64_t state_ = 0x243f6a8885a308d3U;
};

template <class... Values>
constexpr std::uint64_t hash_of(const Values&... values) noexcept {
  return Hash().add(values...).value();
}

}  // namespace cohort::detail::inline core
