#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include <cereal/access.hpp>
#include <cereal/details/helpers.hpp>
#include <cereal/specialize.hpp>

#include <cohort/serial/decoder.hpp>
#include <cohort/serial/description.hpp>
#include <cohort/serial/encoder.hpp>

// Types with cereal's functions. Only cereal's conventions are used, not its archives, which
// allocate several tables each and trust the lengths that they read.

namespace cereal {
template <class Base>
struct base_class;  // NOLINT(readability-identifier-naming)
template <class Base>
struct virtual_base_class;  // NOLINT(readability-identifier-naming)
}  // namespace cereal

namespace cohort::detail {

// The six ways to write the functions. `version` is one number or nothing.

template <cereal::specialization>
struct CerealForm;

#define COHORT_DETAIL_RETURNS(...) \
  ->decltype(__VA_ARGS__) { return __VA_ARGS__; }

// clang-format off
template <>
struct CerealForm<cereal::specialization::member_serialize> {
  template <class T>
  static auto put(serial::Encoder& out, const T& object, auto... version) COHORT_DETAIL_RETURNS(
      cereal::access::member_serialize(out, const_cast<T&>(object), version...))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      cereal::access::member_serialize(in, object, version...))
};

template <>
struct CerealForm<cereal::specialization::non_member_serialize> {
  template <class T>
  static auto put(serial::Encoder& out, const T& object, auto... version) COHORT_DETAIL_RETURNS(
      CEREAL_SERIALIZE_FUNCTION_NAME(out, const_cast<T&>(object), version...))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      CEREAL_SERIALIZE_FUNCTION_NAME(in, object, version...))
};

template <>
struct CerealForm<cereal::specialization::member_load_save> {
  static auto put(serial::Encoder& out, const auto& object, auto... version) COHORT_DETAIL_RETURNS(
      cereal::access::member_save(out, object, version...))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      cereal::access::member_load(in, object, version...))
};

template <>
struct CerealForm<cereal::specialization::non_member_load_save> {
  static auto put(serial::Encoder& out, const auto& object, auto... version) COHORT_DETAIL_RETURNS(
      CEREAL_SAVE_FUNCTION_NAME(out, object, version...))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      CEREAL_LOAD_FUNCTION_NAME(in, object, version...))
};

template <class T>
T take_minimal(serial::Decoder& in) {
  T value{};
  in.get(value);
  return value;
}

template <>
struct CerealForm<cereal::specialization::member_load_save_minimal> {
  static auto put(serial::Encoder& out, const auto& object, auto... version) COHORT_DETAIL_RETURNS(
      void(out(cereal::access::member_save_minimal(out, object, version...))))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      cereal::access::member_load_minimal(in, object, take_minimal<std::decay_t<decltype(
          cereal::access::member_save_minimal(in, object, version...))>>(in), version...))
};

template <>
struct CerealForm<cereal::specialization::non_member_load_save_minimal> {
  static auto put(serial::Encoder& out, const auto& object, auto... version) COHORT_DETAIL_RETURNS(
      void(out(CEREAL_SAVE_MINIMAL_FUNCTION_NAME(out, object, version...))))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      CEREAL_LOAD_MINIMAL_FUNCTION_NAME(in, object, take_minimal<std::decay_t<decltype(
          CEREAL_SAVE_MINIMAL_FUNCTION_NAME(in, object, version...))>>(in), version...))
};
// clang-format on

#undef COHORT_DETAIL_RETURNS

template <class Form, class T, class... Version>
concept SavesAs = requires(serial::Encoder& out, const T& object, Version... version) {
  Form::put(out, object, version...);
};

template <class Form, class T, class... Version>
concept LoadsAs = requires(serial::Decoder& in, T& object, Version... version) {
  Form::get(in, object, version...);
};

/// Which of the forms a type has.
struct CerealChoice {
  cereal::specialization form{};
  bool versioned = false;
  int complete = 0;  ///< Forms that can both save and load.
  bool any = false;  ///< Whether any function exists, even half of a pair.
  bool specialised = false;

  template <class T, cereal::specialization Candidate>
  constexpr void consider() {
    using Form = CerealForm<Candidate>;
    constexpr bool with_version =
        SavesAs<Form, T, std::uint32_t> && LoadsAs<Form, T, std::uint32_t>;
    any |= SavesAs<Form, T> || LoadsAs<Form, T> || SavesAs<Form, T, std::uint32_t> ||
           LoadsAs<Form, T, std::uint32_t>;
    if (specialised || !(with_version || (SavesAs<Form, T> && LoadsAs<Form, T>))) return;
    specialised =
        !std::is_base_of_v<std::false_type, cereal::specialize<serial::Encoder, T, Candidate>>;
    complete = specialised ? 1 : complete + 1;
    form = Candidate;
    versioned = with_version;
  }
};

template <class T>
constexpr CerealChoice choose_cereal_form() {
  using Form = cereal::specialization;
  CerealChoice choice;
  choice.consider<T, Form::member_serialize>();
  choice.consider<T, Form::non_member_serialize>();
  choice.consider<T, Form::member_load_save>();
  choice.consider<T, Form::non_member_load_save>();
  choice.consider<T, Form::member_load_save_minimal>();
  choice.consider<T, Form::non_member_load_save_minimal>();
  return choice;
}

/// Whether a member function comes from a base that lacks some of `T`'s fields. A base with no
/// fields is taken for a mixin that knows the derived class.
template <class T, class Function, class Owner>
constexpr bool covers_only_base(Function Owner::*) {
  return !std::is_empty_v<Owner> && sizeof(Owner) < sizeof(T);
}

template <class T>
concept InheritsSerialize = requires {
  requires covers_only_base<T>(&T::template CEREAL_SERIALIZE_FUNCTION_NAME<serial::Encoder>);
};

template <class T>
concept InheritsSave = requires {
  requires covers_only_base<T>(&T::template CEREAL_SAVE_FUNCTION_NAME<serial::Encoder>);
};

template <class T>
struct CerealCodec {
  static constexpr CerealChoice choice = choose_cereal_form<T>();
  using Form = CerealForm<choice.form>;

  static constexpr bool inherited =
      choice.form == cereal::specialization::member_serialize
          ? InheritsSerialize<T>
          : choice.form == cereal::specialization::member_load_save && InheritsSave<T>;

  static void describe(Description& type) {
    type.named<T>();
    type.number(choice.versioned);
    type.needs_contents();
  }

  static void encode(serial::Encoder& out, const T& object) {
    const Archive::ObjectScope scope(out);
    const auto level = out.nest();
    const auto owner = out.within(std::addressof(object), sizeof(T));
    const std::size_t before = out.size();
    encode_as_base(out, object);
    if (out.size() == before) out.write_number(0);
  }

  static void decode(serial::Decoder& in, T& object) {
    const Archive::ObjectScope scope(in);
    const auto level = in.nest();
    const std::size_t before = in.remaining();
    decode_as_base(in, object);
    if (in.remaining() == before) in.read_choice(1, "an empty object");
  }

  static void encode_as_base(serial::Encoder& out, const T& object) {
    if constexpr (choice.versioned) {
      const std::uint32_t version = cereal::detail::Version<T>::version;
      out.write_number(version);
      Form::put(out, object, version);
    } else {
      Form::put(out, object);
    }
  }

  static void decode_as_base(serial::Decoder& in, T& object) {
    if constexpr (choice.versioned) {
      const std::size_t version = in.read_choice(std::size_t{1} << 32, "a class version");
      Form::get(in, object, static_cast<std::uint32_t>(version));
    } else {
      Form::get(in, object);
    }
  }
};

/// A new object to decode into. cereal lets a default constructor be private.
template <class T>
T make_blank() {
  if constexpr (std::is_default_constructible_v<T>) {
    return T();
  } else {
    static_assert(choose_cereal_form<T>().any, "cohort: this type needs a default constructor");
    return std::move(*std::unique_ptr<T>(cereal::access::construct<T>()));
  }
}

/// How an argument of an archive is handled: cereal's wrappers are taken apart here.
template <class T>
struct CerealArgument {
  static void save(serial::Encoder& out, const T& value) {
    const auto arrays = out.argument_at(std::addressof(value));
    out.put(value);
  }
  static void load(serial::Decoder& in, T& value) { in.get(value); }
};

template <class T>
struct CerealArgument<cereal::NameValuePair<T>> {
  static void save(serial::Encoder& out, const auto& pair) { out(pair.value); }
  static void load(serial::Decoder& in, auto& pair) { in(pair.value); }
};

template <class Key, class Value>
struct CerealArgument<cereal::MapItem<Key, Value>> {
  static void save(serial::Encoder& out, const auto& item) { out(item.key, item.value); }
  static void load(serial::Decoder& in, auto& item) { in(item.key, item.value); }
};

template <class T>
struct CerealArgument<cereal::SizeTag<T>> {
  static void save(serial::Encoder& out, const auto& tag) { out.write_number(tag.size); }
  static void load(serial::Decoder& in, auto& tag) {
    tag.size = static_cast<std::remove_reference_t<T>>(in.read_length(1));
  }
};

template <class T>
struct CerealArgument<cereal::BinaryData<T>> {
  static void save(serial::Encoder& out, const auto& bytes) {
    const auto arrays = out.argument_at(bytes.data);
    out.put_array(bytes.data, bytes.size);
  }
  static void load(serial::Decoder& in, auto& bytes) { in.get_array(bytes.data, bytes.size); }
};

template <class Base>
struct CerealArgument<cereal::base_class<Base>> {
  static void save(serial::Encoder& out, const auto& base) {
    if constexpr (choose_cereal_form<Base>().complete == 1) {
      CerealCodec<Base>::encode_as_base(out, *base.base_ptr);
    } else {
      out(*base.base_ptr);
    }
  }
  static void load(serial::Decoder& in, auto& base) {
    if constexpr (choose_cereal_form<Base>().complete == 1) {
      CerealCodec<Base>::decode_as_base(in, *base.base_ptr);
    } else {
      in(*base.base_ptr);
    }
  }
};

template <class Base>
struct CerealArgument<cereal::virtual_base_class<Base>> {
  static void save(serial::Encoder& out, const auto& base) {
    if (out.first_visit(typeid(Base))) CerealArgument<cereal::base_class<Base>>::save(out, base);
  }
  static void load(serial::Decoder& in, auto& base) {
    if (in.first_visit(typeid(Base))) CerealArgument<cereal::base_class<Base>>::load(in, base);
  }
};

template <class T>
void save_argument(serial::Encoder& out, const T& argument) {
  CerealArgument<T>::save(out, argument);
}

template <class T>
void load_argument(serial::Decoder& in, T& argument) {
  CerealArgument<T>::load(in, argument);
}

}  // namespace cohort::detail
