#pragma once

#include <bitset>
#include <chrono>
#include <complex>
#include <memory>
#include <optional>
#include <queue>
#include <ranges>
#include <stack>
#include <tuple>
#include <type_traits>
#include <variant>

#include <cohort/core/dims.hpp>
#include <cohort/core/half.hpp>
#include <cohort/serial/aggregate.hpp>
#include <cohort/serial/functions.hpp>

// A plain struct with one of Boost's functions has two encodings. It is written by the function,
// but stored bytes may hold all its fields instead: see `expect_fingerprint`.

namespace cohort {
class Tensor;
}

namespace cohort::detail {

template <class T, class... Enclosing>
constexpr bool is_encodable();

template <class... Enclosing, std::uint64_t Names, class... Fields>
constexpr bool are_encodable(FieldList<Names, Fields...>) {
  return (is_encodable<Fields, Enclosing...>() && ...);
}

template <class T>
concept HoldsValues = std::ranges::range<T> &&
    (TupleLike<T> || requires { typename T::allocator_type; });

template <class... Ts>
struct PartTypes {
  using List = FieldList<0, std::remove_const_t<Ts>...>;
};

/// For the other types that have a specialised `Codec`: the types that it is built from.
template <class T>
struct PartsOf {};

template <class T>
requires std::is_same_v<T, Tensor> || std::is_same_v<T, Dims> || std::is_same_v<T, Float16> ||
    std::is_same_v<T, BFloat16>
struct PartsOf<T> : PartTypes<> {
};

template <class... Ts>
struct PartsOf<std::tuple<Ts...>> : PartTypes<Ts...> {};
template <class... Ts>
struct PartsOf<std::variant<Ts...>> : PartTypes<Ts...> {};
template <class A, class B>
struct PartsOf<std::pair<A, B>> : PartTypes<A, B> {};
template <class T>
struct PartsOf<std::optional<T>> : PartTypes<T> {};
template <class T>
struct PartsOf<std::complex<T>> : PartTypes<T> {};
template <std::size_t Size>
struct PartsOf<std::bitset<Size>> : PartTypes<> {};
template <class Count, class Period>
struct PartsOf<std::chrono::duration<Count, Period>> : PartTypes<Count> {};
template <class Clock, class Duration>
struct PartsOf<std::chrono::time_point<Clock, Duration>> : PartTypes<Duration> {};
template <class T, class Container>
struct PartsOf<std::stack<T, Container>> : PartTypes<Container> {};
template <class T, class Container>
struct PartsOf<std::queue<T, Container>> : PartTypes<Container> {};
template <class T, class Container, class Order>
struct PartsOf<std::priority_queue<T, Container, Order>> : PartTypes<Container> {};

template <class T>  // NOLINTNEXTLINE(bugprone-sizeof-expression): it must be a complete type.
concept ConcreteObject = sizeof(T) > 0 && !std::is_array_v<T> && !std::is_abstract_v<T>;

template <ConcreteObject T>
struct PartsOf<std::unique_ptr<T>> : PartTypes<T> {};
template <ConcreteObject T>
struct PartsOf<std::shared_ptr<T>> : PartTypes<T> {};
template <ConcreteObject T>
struct PartsOf<std::weak_ptr<T>> : PartTypes<T> {};

/// Errs towards false. Asking `Codec` would be a compile error where the answer is no.
template <class T, class... Enclosing>
constexpr bool is_encodable() {
  if constexpr (std::is_array_v<T>) {
    return is_encodable<std::remove_extent_t<T>, Enclosing...>();
  } else if constexpr (!std::is_same_v<T, std::remove_cvref_t<T>>) {
    return false;
  } else if constexpr (!std::is_class_v<T>) {
    return std::is_arithmetic_v<T> || std::is_enum_v<T>;
  } else if constexpr ((std::is_same_v<T, Enclosing> || ...) || ListsFields<T>) {
    return true;
  } else if constexpr (HoldsValues<T>) {
    return is_encodable<typename T::value_type, Enclosing...>();
  } else if constexpr (requires { typename PartsOf<T>::List; }) {
    return are_encodable<Enclosing...>(typename PartsOf<T>::List());
  } else if constexpr (HasCerealFunctions<T>) {
    return CerealCodec<T>::origin != FunctionOrigin::inherited;
  } else if constexpr (Reflectable<T>) {
    using Fields = decltype(Reflection<count_fields<T>()>::fields(std::declval<T&>()));
    return are_encodable<T, Enclosing...>(Fields());
  } else {
    return false;
  }
}

[[noreturn]] void refuse_reflected(const std::type_info& type);

template <class T>
struct BoostStructCodec {
  static void describe(Description& type) {
    if constexpr (is_encodable<T>()) {
      if (type.reflects_boost_structs()) return AggregateCodec<T>::describe(type);
    }
    BoostCodec<T>::describe(type);
  }

  static void encode(ObjectWriter& out, const T& object) {
    out.note_boost_struct();
    BoostCodec<T>::encode(out, object);
  }

  static void decode(ObjectReader& in, T& object) {
    if (!in.reflects_boost_structs()) return BoostCodec<T>::decode(in, object);
    if constexpr (is_encodable<T>()) {
      AggregateCodec<T>::decode(in, object);
    } else {
      refuse_reflected(typeid(T));
    }
  }
};

}  // namespace cohort::detail
