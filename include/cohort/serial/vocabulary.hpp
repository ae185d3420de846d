#pragma once

#include <chrono>
#include <complex>
#include <optional>
#include <tuple>
#include <utility>
#include <variant>

#include <cohort/core/dims.hpp>
#include <cohort/core/dtype.hpp>
#include <cohort/serial/dispatch.hpp>

// Optionals, variants, tuples, and the numbers that are classes.

namespace cohort::detail {

template <class T>
struct Codec<std::complex<T>> {
  static constexpr bool plain = true;

  static void describe(Description& type) {
    type.word("complex");
    type.parts<T>();
  }
};

template <class T>
requires is_any_of<T, Float16, BFloat16>
struct Codec<T> {
  static constexpr bool plain = true;

  static void describe(Description& type) { type.named<T>(); }
};

template <>
struct Codec<Dims> {
  static void describe(Description& type) { type.word("dims"); }
  static void encode(ObjectWriter& out, const Dims& dims) {
    out.write_number(static_cast<std::uint64_t>(dims.size()));
    for (const std::int64_t value : dims) out.write_number(static_cast<std::uint64_t>(value));
  }
  static void decode(ObjectReader& in, Dims& dims) {
    dims = {};
    for (auto left = in.read_choice(Dims::capacity + 1, "a dimension count"); left > 0; --left) {
      dims.push_back(static_cast<std::int64_t>(in.read_number()));
    }
  }
};

template <class Count, class Period>
struct Codec<std::chrono::duration<Count, Period>> {
  static_assert(std::is_arithmetic_v<Count>, "cohort: a duration must count in plain numbers");
  static constexpr bool plain = true;

  static void describe(Description& type) {
    type.word("duration");
    type.number(Period::num);
    type.number(Period::den);
    type.parts<Count>();
  }
};

template <class Clock, class Duration>
struct Codec<std::chrono::time_point<Clock, Duration>> {
  static constexpr bool plain = true;

  static void describe(Description& type) { type.named<Clock, Duration>(); }
};

template <class T>
T& emplace_blank(std::optional<T>& optional) {
  if constexpr (std::is_default_constructible_v<T>) {
    return optional.emplace();
  } else {
    return optional.emplace(make_blank<T>());
  }
}

template <class T>
struct Codec<std::optional<T>> {
  static void describe(Description& type) {
    type.word("optional");
    type.parts<T>();
  }
  static void encode(ObjectWriter& out, const std::optional<T>& optional) {
    out.put(optional.has_value());
    if (optional) out.put(*optional);
  }
  static void decode(ObjectReader& in, std::optional<T>& optional) {
    optional.reset();
    if (in.take<bool>()) in.get(emplace_blank(optional));
  }
};

[[noreturn]] void refuse_valueless_variant();

template <class... Ts>
struct Codec<std::variant<Ts...>> {
  using Variant = std::variant<Ts...>;

  static void describe(Description& type) {
    type.word("variant");
    type.parts<Ts...>();
  }
  static void encode(ObjectWriter& out, const Variant& variant) {
    if (variant.valueless_by_exception()) refuse_valueless_variant();
    out.write_number(variant.index());
    std::visit([&out](const auto& held) { out.put(held); }, variant);
  }
  static void decode(ObjectReader& in, Variant& variant) {
    decode_alternative<0>(in, variant, in.read_choice(sizeof...(Ts), "a variant's index"));
  }

  template <std::size_t Index>
  static void decode_alternative(ObjectReader& in, Variant& variant, std::size_t index) {
    if constexpr (Index + 1 < sizeof...(Ts)) {
      if (index != Index) return decode_alternative<Index + 1>(in, variant, index);
    }
    using T = std::variant_alternative_t<Index, Variant>;
    in.get(variant.template emplace<Index>(make_blank<T>()));
  }
};

template <class Tuple, class... Ts>
struct TupleCodec {
  static void describe(Description& type) {
    type.word(std::is_same_v<Tuple, std::tuple<Ts...>> ? "tuple" : "pair");
    type.parts<Ts...>();
  }
  static void encode(ObjectWriter& out, const Tuple& tuple) {
    if (sizeof...(Ts) == 0) out.write_number(0);
    std::apply([&](const auto&... parts) { (out.put(parts), ...); }, tuple);
  }
  static void decode(ObjectReader& in, Tuple& tuple) {
    if (sizeof...(Ts) == 0) in.read_choice(1, "an empty tuple");
    std::apply([&](auto&... parts) { (in.get(parts), ...); }, tuple);
  }
};

template <class... Ts>
struct Codec<std::tuple<Ts...>> : TupleCodec<std::tuple<Ts...>, Ts...> {};

template <class A, class B>
struct Codec<std::pair<A, B>> : TupleCodec<std::pair<A, B>, A, B> {};

}  // namespace cohort::detail
