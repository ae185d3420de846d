#pragma once

#include <cstdint>
#include <type_traits>

#include <cereal/access.hpp>
#include <cereal/details/helpers.hpp>
#include <cereal/specialize.hpp>

#include <cohort/serial/boost.hpp>
#include <cohort/serial/decoder.hpp>
#include <cohort/serial/encoder.hpp>
#include <cohort/serial/inheritance.hpp>

// The forms of cereal's functions. Only its conventions are used, not its archives, which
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

// `owner` gives the class that declares a member, if that is public and has no overloads.
#define COHORT_DETAIL_MEMBER(name)                                                    \
  static constexpr bool is_member = true;                                             \
  template <class T>                                                                  \
  static auto owner(T*, int)->decltype(owner_of(&T::template name<serial::Encoder>)); \
  template <class T>                                                                  \
  static auto owner(T*, long)->decltype(owner_of(&T::name));

// `put_exactly` compiles unless a free function converts the object, as to a base. The probe
// overload then matches the object better and the archive worse, so the call is ambiguous.
#define COHORT_DETAIL_OVERLOAD_PROBE(test, name)                 \
  template <class T>                                             \
  void name(AnyArchive, T&, ...);                                \
  auto test(serial::Encoder& out, auto& object, auto... version) \
      ->decltype(void(name(out, object, version...)));

// clang-format off
namespace overload_probes {
struct AnyArchive {
  AnyArchive(const serial::Encoder&);
};
COHORT_DETAIL_OVERLOAD_PROBE(try_serialize, CEREAL_SERIALIZE_FUNCTION_NAME)
COHORT_DETAIL_OVERLOAD_PROBE(try_save, CEREAL_SAVE_FUNCTION_NAME)
COHORT_DETAIL_OVERLOAD_PROBE(try_save_minimal, CEREAL_SAVE_MINIMAL_FUNCTION_NAME)
}  // namespace overload_probes

template <>
struct CerealForm<cereal::specialization::member_serialize> {
  COHORT_DETAIL_MEMBER(CEREAL_SERIALIZE_FUNCTION_NAME)
  template <class T>
  static auto put(serial::Encoder& out, const T& object, auto... version) COHORT_DETAIL_RETURNS(
      cereal::access::member_serialize(out, const_cast<T&>(object), version...))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      cereal::access::member_serialize(in, object, version...))
};

template <>
struct CerealForm<cereal::specialization::non_member_serialize> {
  static constexpr bool is_member = false;
  template <class T>
  static auto put_exactly(serial::Encoder& out, const T& object, auto... version)
      -> decltype(overload_probes::try_serialize(out, const_cast<T&>(object), version...));
  template <class T>
  static auto put(serial::Encoder& out, const T& object, auto... version) COHORT_DETAIL_RETURNS(
      CEREAL_SERIALIZE_FUNCTION_NAME(out, const_cast<T&>(object), version...))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      CEREAL_SERIALIZE_FUNCTION_NAME(in, object, version...))
};

template <>
struct CerealForm<cereal::specialization::member_load_save> {
  COHORT_DETAIL_MEMBER(CEREAL_SAVE_FUNCTION_NAME)
  static auto put(serial::Encoder& out, const auto& object, auto... version) COHORT_DETAIL_RETURNS(
      cereal::access::member_save(out, object, version...))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      cereal::access::member_load(in, object, version...))
};

template <>
struct CerealForm<cereal::specialization::non_member_load_save> {
  static constexpr bool is_member = false;
  template <class T>
  static auto put_exactly(serial::Encoder& out, const T& object, auto... version)
      -> decltype(overload_probes::try_save(out, object, version...));
  static auto put(serial::Encoder& out, const auto& object, auto... version) COHORT_DETAIL_RETURNS(
      CEREAL_SAVE_FUNCTION_NAME(out, object, version...))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      CEREAL_LOAD_FUNCTION_NAME(in, object, version...))
};

template <class T>
T take_minimal(serial::Decoder& in) {
  T value{};
  in(value);
  return value;
}

template <>
struct CerealForm<cereal::specialization::member_load_save_minimal> {
  COHORT_DETAIL_MEMBER(CEREAL_SAVE_MINIMAL_FUNCTION_NAME)
  static auto put(serial::Encoder& out, const auto& object, auto... version) COHORT_DETAIL_RETURNS(
      void(out(cereal::access::member_save_minimal(out, object, version...))))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      cereal::access::member_load_minimal(in, object, take_minimal<std::decay_t<decltype(
          cereal::access::member_save_minimal(in, object, version...))>>(in), version...))
};

template <>
struct CerealForm<cereal::specialization::non_member_load_save_minimal> {
  static constexpr bool is_member = false;
  template <class T>
  static auto put_exactly(serial::Encoder& out, const T& object, auto... version)
      -> decltype(overload_probes::try_save_minimal(out, object, version...));
  static auto put(serial::Encoder& out, const auto& object, auto... version) COHORT_DETAIL_RETURNS(
      void(out(CEREAL_SAVE_MINIMAL_FUNCTION_NAME(out, object, version...))))
  static auto get(serial::Decoder& in, auto& object, auto... version) COHORT_DETAIL_RETURNS(
      CEREAL_LOAD_MINIMAL_FUNCTION_NAME(in, object, take_minimal<std::decay_t<decltype(
          CEREAL_SAVE_MINIMAL_FUNCTION_NAME(in, object, version...))>>(in), version...))
};
// clang-format on

#undef COHORT_DETAIL_MEMBER
#undef COHORT_DETAIL_RETURNS
#undef COHORT_DETAIL_OVERLOAD_PROBE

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
    if (!specialised && with_version && may_split(Candidate) && SeesBoost<T>) return;
    complete = specialised ? 1 : complete + 1;
    form = Candidate;
    versioned = with_version;
  }

  /// In Boost's style, a `serialize` with a version passes the work on to `save` and `load`.
  constexpr bool may_split(cereal::specialization pair) const {
    using Form = cereal::specialization;
    return complete == 1 && versioned &&
           (form == Form::member_serialize
                ? pair == Form::member_load_save
                : form == Form::non_member_serialize && pair == Form::non_member_load_save);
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

}  // namespace cohort::detail
