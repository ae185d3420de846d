#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include <cohort/serial/fields.hpp>

// Reflection of plain structs. The field count is the most `{}` that initialise the struct: empty
// braces take exactly one field each, C arrays included, so brace elision cannot confuse it. A
// structured binding then names the fields, and the compiler refuses it if the count is wrong.

namespace cohort::detail {

inline constexpr std::size_t max_reflected_fields = 32;

template <std::size_t Count>
struct Reflection;

template <>
struct Reflection<0> {
  template <class T>
  static FieldList<0> fields(T&);

  static void transfer(const auto&, ObjectWriter& out) { out.write_number(0); }
  static void transfer(auto&, ObjectReader& in) { in.read_choice(1, "an empty struct"); }
};

// clang-format off
#define COHORT_DETAIL_REST_1(each)
#define COHORT_DETAIL_REST_2(each) COHORT_DETAIL_REST_1(each) each(f2)
#define COHORT_DETAIL_REST_3(each) COHORT_DETAIL_REST_2(each) each(f3)
#define COHORT_DETAIL_REST_4(each) COHORT_DETAIL_REST_3(each) each(f4)
#define COHORT_DETAIL_REST_5(each) COHORT_DETAIL_REST_4(each) each(f5)
#define COHORT_DETAIL_REST_6(each) COHORT_DETAIL_REST_5(each) each(f6)
#define COHORT_DETAIL_REST_7(each) COHORT_DETAIL_REST_6(each) each(f7)
#define COHORT_DETAIL_REST_8(each) COHORT_DETAIL_REST_7(each) each(f8)
#define COHORT_DETAIL_REST_9(each) COHORT_DETAIL_REST_8(each) each(f9)
#define COHORT_DETAIL_REST_10(each) COHORT_DETAIL_REST_9(each) each(f10)
#define COHORT_DETAIL_REST_11(each) COHORT_DETAIL_REST_10(each) each(f11)
#define COHORT_DETAIL_REST_12(each) COHORT_DETAIL_REST_11(each) each(f12)
#define COHORT_DETAIL_REST_13(each) COHORT_DETAIL_REST_12(each) each(f13)
#define COHORT_DETAIL_REST_14(each) COHORT_DETAIL_REST_13(each) each(f14)
#define COHORT_DETAIL_REST_15(each) COHORT_DETAIL_REST_14(each) each(f15)
#define COHORT_DETAIL_REST_16(each) COHORT_DETAIL_REST_15(each) each(f16)
#define COHORT_DETAIL_REST_17(each) COHORT_DETAIL_REST_16(each) each(f17)
#define COHORT_DETAIL_REST_18(each) COHORT_DETAIL_REST_17(each) each(f18)
#define COHORT_DETAIL_REST_19(each) COHORT_DETAIL_REST_18(each) each(f19)
#define COHORT_DETAIL_REST_20(each) COHORT_DETAIL_REST_19(each) each(f20)
#define COHORT_DETAIL_REST_21(each) COHORT_DETAIL_REST_20(each) each(f21)
#define COHORT_DETAIL_REST_22(each) COHORT_DETAIL_REST_21(each) each(f22)
#define COHORT_DETAIL_REST_23(each) COHORT_DETAIL_REST_22(each) each(f23)
#define COHORT_DETAIL_REST_24(each) COHORT_DETAIL_REST_23(each) each(f24)
#define COHORT_DETAIL_REST_25(each) COHORT_DETAIL_REST_24(each) each(f25)
#define COHORT_DETAIL_REST_26(each) COHORT_DETAIL_REST_25(each) each(f26)
#define COHORT_DETAIL_REST_27(each) COHORT_DETAIL_REST_26(each) each(f27)
#define COHORT_DETAIL_REST_28(each) COHORT_DETAIL_REST_27(each) each(f28)
#define COHORT_DETAIL_REST_29(each) COHORT_DETAIL_REST_28(each) each(f29)
#define COHORT_DETAIL_REST_30(each) COHORT_DETAIL_REST_29(each) each(f30)
#define COHORT_DETAIL_REST_31(each) COHORT_DETAIL_REST_30(each) each(f31)
#define COHORT_DETAIL_REST_32(each) COHORT_DETAIL_REST_31(each) each(f32)
#define COHORT_DETAIL_REST_33(each) COHORT_DETAIL_REST_32(each) each(f33)

#define COHORT_DETAIL_NAME(field) , field
#define COHORT_DETAIL_TYPE(field) , decltype(field)
#define COHORT_DETAIL_BRACES(field) , {}
#define COHORT_DETAIL_REFLECT(count)                                                            \
  template <>                                                                                   \
  struct Reflection<count> {                                                                    \
    template <class T>                                                                          \
    static auto initialise(T*)                                                                  \
        -> decltype(void(T{{} COHORT_DETAIL_REST_##count(COHORT_DETAIL_BRACES)}));              \
                                                                                                \
    static auto fields(auto& self) {                                                            \
      [[maybe_unused]] auto& [f1 COHORT_DETAIL_REST_##count(COHORT_DETAIL_NAME)] = self;        \
      return FieldList<0, decltype(f1) COHORT_DETAIL_REST_##count(COHORT_DETAIL_TYPE)>();       \
    }                                                                                           \
                                                                                                \
    static void transfer(auto& self, auto& archive) {                                           \
      auto& [f1 COHORT_DETAIL_REST_##count(COHORT_DETAIL_NAME)] = self;                         \
      COHORT_DETAIL_TRANSFER(f1) COHORT_DETAIL_REST_##count(COHORT_DETAIL_TRANSFER)             \
    }                                                                                           \
  };

// Counting tries too few initialisers on purpose.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
// One more than the most, to tell a struct that has too many.
COHORT_DETAIL_REFLECT(1) COHORT_DETAIL_REFLECT(2) COHORT_DETAIL_REFLECT(3)
COHORT_DETAIL_REFLECT(4) COHORT_DETAIL_REFLECT(5) COHORT_DETAIL_REFLECT(6)
COHORT_DETAIL_REFLECT(7) COHORT_DETAIL_REFLECT(8) COHORT_DETAIL_REFLECT(9)
COHORT_DETAIL_REFLECT(10) COHORT_DETAIL_REFLECT(11) COHORT_DETAIL_REFLECT(12)
COHORT_DETAIL_REFLECT(13) COHORT_DETAIL_REFLECT(14) COHORT_DETAIL_REFLECT(15)
COHORT_DETAIL_REFLECT(16) COHORT_DETAIL_REFLECT(17) COHORT_DETAIL_REFLECT(18)
COHORT_DETAIL_REFLECT(19) COHORT_DETAIL_REFLECT(20) COHORT_DETAIL_REFLECT(21)
COHORT_DETAIL_REFLECT(22) COHORT_DETAIL_REFLECT(23) COHORT_DETAIL_REFLECT(24)
COHORT_DETAIL_REFLECT(25) COHORT_DETAIL_REFLECT(26) COHORT_DETAIL_REFLECT(27)
COHORT_DETAIL_REFLECT(28) COHORT_DETAIL_REFLECT(29) COHORT_DETAIL_REFLECT(30)
COHORT_DETAIL_REFLECT(31) COHORT_DETAIL_REFLECT(32) COHORT_DETAIL_REFLECT(33)
#pragma GCC diagnostic pop

template <class T, std::size_t Count = 0>
constexpr std::size_t count_fields() {
  // clang-format on
  if constexpr (Count > max_reflected_fields) {
    return Count;
  } else if constexpr (requires(T * type) { Reflection<Count + 1>::initialise(type); }) {
    return count_fields<T, Count + 1>();
  } else {
    return Count;
  }
}

template <class T>
struct AnyBaseOf {
  template <class Base>
  requires(std::is_base_of_v<Base, T> && !std::is_same_v<Base, T>) operator Base() const;
};

template <class T, class... First>
concept Initialisable = requires {
  T{First()...};
};

/// A first field such as `std::any` takes anything, so the first test alone would mistake it.
template <class T>
concept HasBase = Initialisable<T, AnyBaseOf<T>> && !Initialisable<T, AnyBaseOf<void>>;

/// It would be bound through its `get`, which need not cover its fields.
template <class T>
concept TupleLike = requires {
  std::tuple_size<T>::value;
};

template <class T>
concept Reflectable =
    std::is_aggregate_v<T> && std::is_class_v<T> && Initialisable<T> && !HasBase<T> &&
    !TupleLike<T> && (count_fields<T>() <= max_reflected_fields) &&
    (count_fields<T>() > 0 || std::is_empty_v<T>);

template <class T>
struct AggregateCodec {
  using Reflected = Reflection<count_fields<T>()>;
  using Fields = decltype(Reflected::fields(std::declval<T&>()));

  static constexpr bool is_plain() {
    if constexpr (std::is_trivially_copyable_v<T> && Fields::bytes == sizeof(T)) {
      return Fields::all_plain();
    } else {
      return false;
    }
  }
  static constexpr bool plain = is_plain();

  static void describe(Description& type) {
    // Bit-field widths cannot be seen, but what they do to the size can.
    if constexpr (std::is_trivially_copyable_v<T>) type.number(sizeof(T));
    Fields::template describe<T>(type);
  }

  static void encode(ObjectWriter& out, const T& object) {
    const auto level = out.nest();
    Reflected::transfer(object, out);
  }

  static void decode(ObjectReader& in, T& object) {
    const auto level = in.nest();
    Reflected::transfer(object, in);
  }
};

}  // namespace cohort::detail
