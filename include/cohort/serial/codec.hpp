#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <cohort/core/error.hpp>

namespace cohort {

namespace serial {

class Encoder;
class Decoder;

/// How deep structs and classes may nest, so that no input can overflow the stack.
inline constexpr int max_depth = 1000;

}  // namespace serial

namespace detail {

class ObjectWriter;
class ObjectReader;

/// The hook through which a layer teaches the encoder a type. A specialisation has
///
///     static void describe(Description&);
///     static void encode(ObjectWriter&, const T&);  // Writes at least one byte.
///     static void decode(ObjectReader&, T&);        // Replaces whatever the object held.
///
/// `decode` fills each part where it will stay, and does not look at it afterwards: a large array
/// may be filled only later. A codec that cannot promise this calls `Description::needs_contents`.
template <class T>
struct Codec;

/// A type that travels as its own bytes: it has no padding, and every bit pattern is a value. Its
/// codec says `plain = true`, and needs only `describe`.
template <class T>
concept PlainData = requires {
  requires Codec<T>::plain;
};

/// The length from which an array of bytes is kept out of the stream, to be moved in place.
inline constexpr std::size_t payload_threshold = std::size_t{32} << 10;

/// An array that belongs at `offset` in an object's stream of bytes, but lies elsewhere.
struct Payload {
  std::size_t offset = 0;
  std::size_t size = 0;
  std::byte* data = nullptr;
};

/// Gives a variable a value until the end of the scope.
template <class T>
class [[nodiscard]] ScopedValue {
 public:
  ScopedValue(T& variable, T value) noexcept : variable_(variable), previous_(variable) {
    variable = value;
  }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = previous_; }

 private:
  T& variable_;
  T previous_;
};

template <class...>
inline constexpr bool never = false;

}  // namespace detail
}  // namespace cohort
