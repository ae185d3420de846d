#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include <cohort/serial/decoder.hpp>
#include <cohort/serial/description.hpp>
#include <cohort/serial/encoder.hpp>

/// Lists the fields that make up a type's value, inherited ones included. Others keep what the
/// default constructor gives them. Write it in the type's namespace or, to reach private fields or
/// for a template, in the class after `friend`:
///
///     COHORT_FIELDS(Cell, id, mass, position);
///     friend COHORT_FIELDS(Cell, id_, mass_);
#define COHORT_FIELDS(Type, ...)                                                     \
  auto cohort_fields(::std::type_identity<Type>, auto& self, auto& archive) {        \
    static_assert(::cohort::detail::are_distinct(#__VA_ARGS__),                      \
                  "cohort: a field is listed twice");                                \
    COHORT_DETAIL_EACH(COHORT_DETAIL_TRANSFER_MEMBER, __VA_ARGS__)                   \
    return ::cohort::detail::FieldList<::cohort::detail::hash_field_names(           \
        #__VA_ARGS__) COHORT_DETAIL_EACH(COHORT_DETAIL_MEMBER_TYPE, __VA_ARGS__)>(); \
  }

#define COHORT_DETAIL_TRANSFER_MEMBER(field) COHORT_DETAIL_TRANSFER(self.field)
#define COHORT_DETAIL_MEMBER_TYPE(field) , decltype(self.field)

// A scalar is assigned, because a reference cannot bind to a bit-field or a packed one.
#define COHORT_DETAIL_TRANSFER(field)                                                \
  if constexpr (::cohort::detail::AssignedField<decltype(archive), decltype(field)>) \
    field = archive.template take<decltype(field)>();                                \
  else                                                                               \
    ::cohort::detail::transfer_field(archive, field);

// Applies a macro to each of up to 256 arguments. Every rescan expands one more.
#define COHORT_DETAIL_EACH(macro, ...) COHORT_DETAIL_SCAN3(COHORT_DETAIL_STEP(macro, __VA_ARGS__))
#define COHORT_DETAIL_STEP(macro, first, ...) \
  macro(first) __VA_OPT__(COHORT_DETAIL_NEXT COHORT_DETAIL_PARENTHESES(macro, __VA_ARGS__))
#define COHORT_DETAIL_NEXT() COHORT_DETAIL_STEP
#define COHORT_DETAIL_PARENTHESES ()
#define COHORT_DETAIL_SCAN3(...) \
  COHORT_DETAIL_SCAN2(COHORT_DETAIL_SCAN2(COHORT_DETAIL_SCAN2(COHORT_DETAIL_SCAN2(__VA_ARGS__))))
#define COHORT_DETAIL_SCAN2(...) \
  COHORT_DETAIL_SCAN1(COHORT_DETAIL_SCAN1(COHORT_DETAIL_SCAN1(COHORT_DETAIL_SCAN1(__VA_ARGS__))))
#define COHORT_DETAIL_SCAN1(...) \
  COHORT_DETAIL_SCAN0(COHORT_DETAIL_SCAN0(COHORT_DETAIL_SCAN0(COHORT_DETAIL_SCAN0(__VA_ARGS__))))
#define COHORT_DETAIL_SCAN0(...) \
  COHORT_DETAIL_SAME(COHORT_DETAIL_SAME(COHORT_DETAIL_SAME(__VA_ARGS__)))
#define COHORT_DETAIL_SAME(...) __VA_ARGS__

namespace cohort::detail {

/// The declared types of a struct's fields, and a hash of their names where those are known.
template <std::uint64_t Names, class... Fields>
struct FieldList {
  static constexpr std::size_t bytes = (sizeof(Fields) + ... + 0);

  static constexpr bool all_plain() { return (PlainData<Fields> && ...); }

  template <class T>
  static void describe(Description& type) {
    type.number(Names);
    type.named<T, Fields...>();
  }
};

// These take a list of names with commas between.

constexpr std::uint64_t hash_field_names(std::string_view names) {
  std::uint64_t hash = 0;
  for (const char letter : names) {
    if (letter != ' ') hash = hash * 1000003 + static_cast<unsigned char>(letter);
  }
  return hash;
}

constexpr bool are_distinct(std::string_view names) {
  std::array<std::uint64_t, 256> seen{};
  auto last = seen.begin();
  for (std::size_t start = 0, end = 0; start < names.size(); start = end + 1, ++last) {
    end = std::min(names.find(',', start), names.size());
    *last = hash_field_names(names.substr(start, end - start));
    if (std::find(seen.begin(), last, *last) != last) return false;
  }
  return true;
}

template <class Archive, class Field>
concept AssignedField =
    std::is_same_v<Archive, ObjectReader&> && std::is_scalar_v<Field> && !std::is_const_v<Field>;

template <class T>
void transfer_field(ObjectWriter& out, const T& field) {
  out.put(field);
}

template <class T>
void transfer_field(ObjectReader& in, T& field) {
  in.get(field);
}

template <class T>
using ListedFields = decltype(cohort_fields(std::type_identity<T>(), std::declval<T&>(),
                                            std::declval<ObjectWriter&>()));

template <class T>
concept ListsFields = requires {
  typename ListedFields<T>;
};

template <class T>
struct ListedCodec {
  static void describe(Description& type) { ListedFields<T>::template describe<T>(type); }

  static void encode(ObjectWriter& out, const T& object) {
    const auto level = out.nest();
    cohort_fields(std::type_identity<T>(), object, out);
  }

  static void decode(ObjectReader& in, T& object) {
    const auto level = in.nest();
    cohort_fields(std::type_identity<T>(), object, in);
  }
};

}  // namespace cohort::detail
