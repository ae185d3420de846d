#pragma once

#include <limits>
#include <span>
#include <type_traits>

#include <cohort/serial/aggregate.hpp>
#include <cohort/serial/boost_structs.hpp>
#include <cohort/serial/fields.hpp>
#include <cohort/serial/functions.hpp>
#include <cohort/serial/library_types.hpp>

// The codec of a type that has no specialisation: numbers, enums and users' types.

namespace cohort::detail {

template <class T>
struct NumberCodec {
  static constexpr bool plain = true;

  static void describe(Description& type) {
    if constexpr (std::is_floating_point_v<T>) {
      type.word("float");
      type.number(std::numeric_limits<T>::digits);
    } else if constexpr (std::is_same_v<T, char>) {
      type.word("char");  // Its sign differs between platforms.
    } else {
      type.word(std::is_signed_v<T> ? "int" : "unsigned");
    }
    type.number(sizeof(T));
  }
};

template <class T>
struct EnumCodec {
  using Number = std::underlying_type_t<T>;
  static constexpr bool plain = !std::is_same_v<Number, bool>;

  static void describe(Description& type) { type.named<T, Number>(); }
  static void encode(ObjectWriter& out, T value) { out.put(static_cast<Number>(value)); }
  static void decode(ObjectReader& in, T& value) { value = static_cast<T>(in.take<Number>()); }
};

/// Stands in after a failed assertion, so that the assertion is the only error.
struct RefusedCodec {
  static void describe(Description&) {}
  static void encode(ObjectWriter&, const auto&) {}
  static void decode(ObjectReader&, auto&) {}
};

template <class T>
auto choose_codec() {
  if constexpr (std::is_reference_v<T> || std::is_const_v<T> || std::is_volatile_v<T>) {
    static_assert(never<T>, "cohort: a reference, const or volatile member cannot be decoded");
    return RefusedCodec();
  } else if constexpr (std::is_pointer_v<T> || std::is_member_pointer_v<T>) {
    static_assert(never<T>,
                  "cohort: a raw pointer means nothing on another rank. Send the value, a "
                  "container or a smart pointer");
    return RefusedCodec();
  } else if constexpr (std::is_arithmetic_v<T>) {
    return NumberCodec<T>();
  } else if constexpr (std::is_enum_v<T>) {
    return EnumCodec<T>();
  } else if constexpr (ListsFields<T>) {
    return ListedCodec<T>();
  } else if constexpr (UsesCerealFunctions<T>) {
    return CerealCodec<T>();
  } else if constexpr (IsValarray<T>) {
    return ValarrayCodec<T>();
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    return PathCodec<T>();
  } else if constexpr (EigenDense<T>) {
    return EigenDenseCodec<T>();
  } else if constexpr (EigenSparse<T>) {
    return EigenSparseCodec<T>();
  } else if constexpr (HasBoostFunctions<T>) {
    return std::conditional_t<Reflectable<T>, BoostStructCodec<T>, BoostCodec<T>>();
  } else if constexpr (choose_cereal_form<T>().any) {
    static_assert(never<T>,
                  "cohort: this type needs exactly one serialize function, or one pair of a const "
                  "save and a load");
    return RefusedCodec();
  } else if constexpr (std::ranges::enable_borrowed_range<T>) {
    static_assert(never<T>,
                  "cohort: a view such as string_view or span does not own its elements. Send a "
                  "string or a vector");
    return RefusedCodec();
  } else if constexpr (Reflectable<T>) {
    return AggregateCodec<T>();
  } else if constexpr (std::is_union_v<T>) {
    static_assert(never<T>,
                  "cohort: a union does not say which member it holds. Use std::variant, or write "
                  "a serialize function");
    return RefusedCodec();
  } else {
    static_assert(
        never<T>,
        "cohort: cannot encode this type. Only a struct of at most 32 public fields, with "
        "no base or constructor, needs no code: add COHORT_FIELDS or a serialize function");
    return RefusedCodec();
  }
}

template <class T>
struct Codec : decltype(choose_codec<T>()) {};

template <>
struct Codec<bool> {
  static void describe(Description& type) { type.word("bool"); }
  static void encode(ObjectWriter& out, bool value) { out.write_number(value ? 1 : 0); }
  static void decode(ObjectReader& in, bool& value) { value = in.read_choice(2, "a bool") == 1; }
};

}  // namespace cohort::detail
