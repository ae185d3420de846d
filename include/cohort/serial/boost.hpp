#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include <cohort/serial/decoder.hpp>
#include <cohort/serial/encoder.hpp>

// The conventions of Boost.Serialization that cereal's do not cover. Boost is only declared here: a
// type that uses it has included its headers.

namespace boost::serialization {
// NOLINTBEGIN(readability-identifier-naming)
class access;
struct binary_object;
template <class T>
class array_wrapper;
template <class T>
class nvp;
template <class T>
struct version;
// NOLINTEND(readability-identifier-naming)
}  // namespace boost::serialization

namespace cohort::detail {

/// Boost's class `access`, looked at only once `T` is known.
template <class T>
using BoostAccess = std::conditional_t<never<T>, T, boost::serialization::access>;

template <class T>
concept SeesBoost = requires {
  sizeof(BoostAccess<T>);
};

/// What `BOOST_CLASS_VERSION` gives.
template <class T>
std::uint32_t boost_version() {
  if constexpr (requires { boost::serialization::version<T>::value; }) {
    return boost::serialization::version<T>::value;
  } else {
    return 0;
  }
}

struct NamesSerialize {
  int serialize;
};

template <class T>
struct NamesSerializeToo : T, NamesSerialize {};

/// Boost's `access` cannot be asked what it can call, so this detects a private member by making
/// its name ambiguous in a derived class. A final class cannot be derived from, and is taken to
/// have the member unless it can be serialised without.
template <class T>
constexpr bool hides_serialize() {
  if constexpr (
      !std::is_class_v<T> || requires { &T::serialize; } ||
      requires(T & object) { object.serialize(); }) {
    return false;
  } else if constexpr (std::is_final_v<T>) {
    return !std::is_aggregate_v<T>;
  } else {
    return !requires { &NamesSerializeToo<T>::serialize; };
  }
}

/// A private `serialize`, in a class that befriends `access`.
struct BoostMemberForm {
  static constexpr bool is_member = true;

  template <SeesBoost T>
  requires(hides_serialize<T>()) static void put(serial::Encoder& out, const T& object,
                                                 std::uint32_t version) {
    BoostAccess<T>::serialize(out, const_cast<T&>(object), version);
  }

  template <class T>
  static void get(serial::Decoder& in, T& object, std::uint32_t version) {
    BoostAccess<T>::serialize(in, object, version);
  }
};

namespace boost_lookup {

/// A version that makes argument-dependent lookup search the namespace of `Member`.
template <class Member = boost::serialization::access>
struct Version {
  template <std::integral Number>
  operator Number() const noexcept {
    return static_cast<Number>(number);
  }

  std::uint32_t number;
};

/// Boost has such a function for all types. This one is ambiguous with it, so a call compiles only
/// if the user has a better match.
template <class Archive, class T>
Version<> serialize(Archive&, T&, unsigned);

template <class T>
concept HasOverload = requires(serial::Encoder& out, T& object, Version<> version) {
  requires !std::is_same_v<decltype(serialize(out, object, version)), Version<>>;
};

/// A `serialize` in namespace `boost::serialization`, for just this type.
struct FreeForm {
  static constexpr bool is_member = false;

  template <HasOverload T>
  static void put(serial::Encoder& out, const T& object, std::uint32_t version) {
    serialize(out, const_cast<T&>(object), Version<>{version});
  }

  template <HasOverload T>
  static void put_exactly(serial::Encoder& out, const T& object, std::uint32_t version);

  static void get(serial::Decoder& in, auto& object, std::uint32_t version) {
    serialize(in, object, Version<>{version});
  }
};

}  // namespace boost_lookup

using BoostFreeForm = boost_lookup::FreeForm;

}  // namespace cohort::detail
