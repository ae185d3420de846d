#pragma once

// Objects to bytes and back. docs/objects.md lists the types.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <cohort/serial/containers.hpp>
#include <cohort/serial/fields.hpp>
#include <cohort/serial/pointers.hpp>
#include <cohort/serial/vocabulary.hpp>

namespace cohort {
namespace detail {

/// The fingerprint, and then the encoder's one object with its payloads in their places.
std::vector<std::byte> flatten(const TypeInfo& type, ObjectWriter& encoder);

/// Reads the fingerprint, which also tells how structs with Boost's functions were written.
/// `reflected` gives the one that the type has if they are described by their fields.
void expect_fingerprint(ObjectReader& in, const TypeInfo& type, std::uint64_t (*reflected)());

template <class T>
std::uint64_t reflected_fingerprint() {
  Description description;
  description.reflect_boost_structs();
  description.parts<T>();
  return description.finish(typeid(T)).fingerprint;
}

}  // namespace detail

namespace serial {

/// A hash of a type's structure and of the names of the user's types in it. It is the same in every
/// program and under every compiler.
template <class T>
std::uint64_t fingerprint() {
  return detail::type_info_of<T>().fingerprint;
}

/// The name by which error messages call a type.
template <class T>
const std::string& type_name() {
  return detail::type_info_of<T>().name;
}

/// The bytes that stand for `object`, starting with its type's fingerprint. Local.
template <class T>
std::vector<std::byte> encode(const T& object) {
  detail::ObjectWriter out;
  out.put_object(object);
  return detail::flatten(detail::type_info_of<T>(), out);
}

/// The object that `encode` made these bytes from. Throws `DecodeError` if they are truncated,
/// malformed or of another type. There is no checksum: a changed number decodes as that number.
template <class T>
T decode(std::span<const std::byte> bytes) {
  detail::ObjectReader in("decode", bytes);
  detail::expect_fingerprint(in, detail::type_info_of<T>(), detail::reflected_fingerprint<T>);
  T object = detail::make_blank<T>();
  in.get_object(object);
  return object;
}

}  // namespace serial
}  // namespace cohort
