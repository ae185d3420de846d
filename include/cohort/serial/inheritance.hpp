#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <typeinfo>

#include <cohort/serial/encoder.hpp>

// Whether the function that saves a class is a base's, and would leave out the class's own fields.
// A `Form` is one way to write the functions: see cereal.hpp. `Version` is one type or nothing.

namespace cohort::detail {

template <class T>
struct WithNextByte : T {
  char next_byte;
};

template <class T>
requires std::is_final_v<T>
struct WithNextByte<T> {
  [[no_unique_address]] T object;
  char next_byte;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
/// The size less the tail padding, in which a derived class may put its fields.
template <class T>
inline constexpr std::size_t data_size = offsetof(WithNextByte<T>, next_byte);
#pragma GCC diagnostic pop

template <class Base, class T>
concept HasAllFieldsOf =
    std::is_base_of_v<Base, T> && sizeof(Base) == sizeof(T) && data_size<Base> == data_size<T>;

/// Whether a class is an instance of a template that has been given `T`.
template <class Base, class T>
inline constexpr bool is_given = false;

template <template <class...> class Base, class... Arguments, class T>
inline constexpr bool is_given<Base<Arguments...>, T> = (HasAllFieldsOf<Arguments, T> || ...);

template <template <class, auto, auto...> class Base, class First, auto Next, auto... More, class T>
inline constexpr bool is_given<Base<First, Next, More...>, T> = HasAllFieldsOf<First, T>;

/// Whether a function of `Base` can reach all the fields of `T`. That of a CRTP mixin can.
template <class Base, class T>
concept Covers = HasAllFieldsOf<Base, T> ||(std::is_empty_v<Base>&& is_given<Base, T>);

template <class T>
struct CoveringBaseOf {
  template <class Base>
  requires HasAllFieldsOf<std::remove_const_t<Base>, T>
  operator Base&() const;
};

template <class... Bases>
struct BaseList {};

/// Only GCC can list a class's direct bases.
template <class T>
struct DirectBases {
#if defined(__GNUC__) && !defined(__clang__)
  static constexpr bool known = true;
  using List = BaseList<__direct_bases(T)...>;
#else
  static constexpr bool known = false;
  using List = BaseList<>;
#endif
};

/// The ABI describes a class with bases by another kind of `type_info`.
template <class T>
bool has_bases() noexcept {
  const std::type_info& type = typeid(T);
  const std::type_info& baseless = typeid(BaseList<>);
  return typeid(type) != typeid(baseless);
}

template <class Function, class Owner>
Owner* owner_of(Function Owner::*);

template <class Form, class T, class... Version>
concept SavesAs = requires(serial::Encoder& out, const T& object, Version... version) {
  Form::put(out, object, version...);
};

template <class Form, class T, class... Version>
concept SavesExactly = requires(serial::Encoder& out, const T& object, Version... version) {
  Form::put_exactly(out, object, version...);
};

enum class FunctionOrigin : std::uint8_t {
  own,        ///< Or a base's that covers the class.
  inherited,  ///< From a base that does not.
  unknown,    ///< It is private, overloaded or generic.
};

template <class Form, class... Version>
struct Inheritance {
  template <class T>
  static constexpr FunctionOrigin origin() {
    if constexpr (!std::is_class_v<T>) {
      return FunctionOrigin::own;
    } else if constexpr (requires(T * type) { Form::owner(type, 0); }) {
      using Owner = std::remove_pointer_t<decltype(Form::owner(std::declval<T*>(), 0))>;
      return std::is_same_v<Owner, T> || Covers<Owner, T> ? FunctionOrigin::own
                                                          : FunctionOrigin::inherited;
    } else if constexpr (Form::is_member) {
      return FunctionOrigin::unknown;
    } else if constexpr (!SavesExactly<Form, T, Version...>) {
      return SavesAs<Form, CoveringBaseOf<T>, Version...> ||
                     any_covers<T>(typename DirectBases<T>::List())
                 ? FunctionOrigin::own
                 : FunctionOrigin::inherited;
    } else if constexpr (std::is_standard_layout_v<T>) {
      return FunctionOrigin::own;
    } else {
      // A template that would take any derived class may have been written for a base.
      return SavesExactly<Form, WithNextByte<T>, Version...> ? FunctionOrigin::unknown
                                                             : FunctionOrigin::own;
    }
  }

  /// For a function of unknown origin: sets what it must pass to the archive, if there is doubt.
  template <class T>
  static void prepare(OwnFieldCheck& check, const T& object) {
    if constexpr (DirectBases<T>::known) {
      [&]<class... Bases>(BaseList<Bases...>) {
        (prepare_for<Bases>(check, object), ...);
      }(typename DirectBases<T>::List());
    } else if constexpr (!std::is_standard_layout_v<T>) {
      if (has_bases<T>()) {
        check = {.object = data_of(object), .passed = false, .object_type = &typeid(T)};
      }
    }
  }

 private:
  template <class T, class... Bases>
  static constexpr bool any_covers(BaseList<Bases...>) {
    return (covers<Bases, T>() || ...);
  }

  template <class Base, class T>
  static constexpr bool covers() {
    if constexpr (Covers<Base, T> && SavesAs<Form, Base, Version...>) {
      return origin<Base>() != FunctionOrigin::inherited;
    } else {
      return false;
    }
  }

  template <class Base, class T>
  static void prepare_for(OwnFieldCheck& check, const T& object) {
    if constexpr (SavesAs<Form, Base, Version...>) {
      const Base& base = (const Base&)object;  // No other cast reaches a private base.
      if constexpr (Covers<Base, T>) {
        prepare(check, base);
      } else {
        check = {data_of(object), data_of(base), &typeid(Base), false};
      }
    }
  }

  template <class T>
  static std::span<const std::byte> data_of(const T& object) noexcept {
    return {reinterpret_cast<const std::byte*>(std::addressof(object)), data_size<T>};
  }
};

}  // namespace cohort::detail
