#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include <cohort/serial/boost.hpp>
#include <cohort/serial/cereal.hpp>
#include <cohort/serial/description.hpp>
#include <cohort/serial/inheritance.hpp>

// Types that a user's functions save and load, and what those functions pass to an archive.

namespace cohort::detail {

template <class T>
std::uint32_t class_version() {
  const std::uint32_t version = cereal::detail::Version<T>::version;
  return version != 0 ? version : boost_version<T>();
}

template <class T, class Form, class... Version>
struct FunctionCodec {
  using Check = Inheritance<Form, Version...>;
  static constexpr FunctionOrigin origin = Check::template origin<T>();
  static constexpr bool versioned = sizeof...(Version) > 0;

  static void describe(Description& type) {
    type.named<T>();
    type.number(versioned);
    type.needs_contents();
  }

  static void encode(ObjectWriter& out, const T& object) {
    const Archive::ObjectScope scope(out);
    const auto level = out.nest();
    const std::size_t before = out.size();
    {
      const auto owner = out.within(object);
      encode_as_base(out, object);
    }
    out.require_unchanged(typeid(T));
    if (out.size() == before) out.write_number(0);
  }

  static void decode(ObjectReader& in, T& object) {
    const Archive::ObjectScope scope(in);
    const auto level = in.nest();
    const std::size_t before = in.remaining();
    decode_as_base(in, object);
    if (in.remaining() == before) in.read_choice(1, "an empty object");
  }

  static void encode_as_base(ObjectWriter& out, const T& object) {
    if constexpr (origin == FunctionOrigin::unknown) {
      OwnFieldCheck check;
      Check::prepare(check, object);
      if (!check.passed) {
        const auto checking = out.checking(check);
        save(out, object);
        if (!check.passed) check.refuse(typeid(T));
        return;
      }
    }
    save(out, object);
  }

  static void decode_as_base(ObjectReader& in, T& object) {
    require_own();
    if constexpr (versioned) {
      const std::size_t version = in.read_choice(std::size_t{1} << 32, "a class version");
      Form::get(in, object, static_cast<std::uint32_t>(version));
    } else {
      Form::get(in, object);
    }
  }

 private:
  static void require_own() {
    static_assert(origin != FunctionOrigin::inherited,
                  "cohort: this type inherits its serialize or save function, which would leave "
                  "out its own fields. Give it one of its own, or COHORT_FIELDS");
  }

  static void save(ObjectWriter& out, const T& object) {
    require_own();
    if constexpr (versioned) {
      const std::uint32_t version = class_version<T>();
      out.write_number(version);
      Form::put(out, object, version);
    } else {
      Form::put(out, object);
    }
  }
};

template <class T>
concept HasCerealFunctions = (choose_cereal_form<T>().complete == 1);

template <class T, class Form = CerealForm<choose_cereal_form<T>().form>>
using CerealCodec =
    std::conditional_t<choose_cereal_form<T>().versioned, FunctionCodec<T, Form, std::uint32_t>,
                       FunctionCodec<T, Form>>;

template <class T>
concept HasBoostFunctions = SavesAs<BoostFreeForm, T, std::uint32_t> ||
    (!SavesAs<CerealForm<cereal::specialization::member_serialize>, T, std::uint32_t> &&
     !SavesAs<CerealForm<cereal::specialization::member_serialize>, T> &&
     SavesAs<BoostMemberForm, T, std::uint32_t>);

template <class T>
using BoostCodec = FunctionCodec<
    T, std::conditional_t<SavesAs<BoostFreeForm, T, std::uint32_t>, BoostFreeForm, BoostMemberForm>,
    std::uint32_t>;

/// cereal's functions take precedence, unless they are inherited and the type has others.
template <class T>
concept UsesCerealFunctions = HasCerealFunctions<T> &&
    (CerealCodec<T>::origin != FunctionOrigin::inherited || !HasBoostFunctions<T>);

/// A new object to decode into. cereal and Boost let a default constructor be private.
template <class T>
std::unique_ptr<T> allocate_blank() {
  if constexpr (std::is_default_constructible_v<T> || !HasBoostFunctions<T>) {
    return std::unique_ptr<T>(cereal::access::construct<T>());
  } else {
    static_assert(
        !requires { T::operator new(sizeof(T)); },
        "cohort: a type with its own operator new needs a public default constructor");
    const auto release = [](T* memory) { std::allocator<T>().deallocate(memory, 1); };
    std::unique_ptr<T, decltype(release)> memory(std::allocator<T>().allocate(1));
    BoostAccess<T>::construct(memory.get());
    return std::unique_ptr<T>(memory.release());
  }
}

template <class T>
T make_blank() {
  if constexpr (std::is_default_constructible_v<T>) {
    return T();
  } else {
    static_assert(choose_cereal_form<T>().any || HasBoostFunctions<T>,
                  "cohort: this type needs a default constructor");
    return std::move(*allocate_blank<T>());
  }
}

/// How an argument of an archive is handled: cereal's and Boost's wrappers are taken apart here.
template <class T>
struct ArchiveArgument {
  static void save(ObjectWriter& out, const T& value) {
    out.check_argument(value);
    const auto arrays = out.argument_at(std::addressof(value));
    out.put(value);
  }
  static void load(ObjectReader& in, auto& value) { in.get(value); }
};

template <class T>
struct ArchiveArgument<cereal::NameValuePair<T>> {
  static void save(ObjectWriter& out, const auto& pair) { out(pair.value); }
  static void load(ObjectReader& in, auto& pair) { in(pair.value); }
};

template <class T>
struct ArchiveArgument<boost::serialization::nvp<T>> {
  static void save(ObjectWriter& out, const auto& pair) { out(pair.value()); }
  static void load(ObjectReader& in, auto& pair) { in(pair.value()); }
};

template <class Key, class Value>
struct ArchiveArgument<cereal::MapItem<Key, Value>> {
  static void save(ObjectWriter& out, const auto& item) { out(item.key, item.value); }
  static void load(ObjectReader& in, auto& item) { in(item.key, item.value); }
};

template <class T>
struct ArchiveArgument<cereal::SizeTag<T>> {
  static void save(ObjectWriter& out, const auto& tag) { out.write_number(tag.size); }
  static void load(ObjectReader& in, auto& tag) {
    tag.size = static_cast<std::remove_reference_t<T>>(in.read_length(1));
  }
};

inline void save_bytes(ObjectWriter& out, const void* data, std::size_t size) {
  out.check_argument(data, size, typeid(void));
  const auto arrays = out.argument_at(data);
  out.put_array(data, size);
}

template <class T>
struct ArchiveArgument<cereal::BinaryData<T>> {
  static void save(ObjectWriter& out, const auto& bytes) {
    save_bytes(out, bytes.data, bytes.size);
  }
  static void load(ObjectReader& in, auto& bytes) { in.get_array(bytes.data, bytes.size); }
};

template <>
struct ArchiveArgument<boost::serialization::binary_object> {
  static void save(ObjectWriter& out, const auto& bytes) {
    save_bytes(out, bytes.m_t, bytes.m_size);
  }
  static void load(ObjectReader& in, auto& bytes) {
    in.get_array(const_cast<void*>(bytes.m_t), bytes.m_size);
  }
};

template <class T>
struct ArchiveArgument<boost::serialization::array_wrapper<T>> {
  static void save(ObjectWriter& out, const auto& array) {
    if constexpr (PlainData<std::remove_const_t<T>>) {
      save_bytes(out, array.address(), array.count() * sizeof(T));
    } else {
      for (const T& element : std::span(array.address(), array.count())) out(element);
    }
  }
  static void load(ObjectReader& in, auto& array) {
    in.get_elements(array.address(), array.count());
  }
};

template <class Base>
struct ArchiveArgument<cereal::base_class<Base>> {
  static void save(ObjectWriter& out, const auto& base) {
    if constexpr (UsesCerealFunctions<Base>) {
      out.check_argument(base.base_ptr, sizeof(Base), typeid(Base));
      CerealCodec<Base>::encode_as_base(out, *base.base_ptr);
    } else {
      out(*base.base_ptr);
    }
  }
  static void load(ObjectReader& in, auto& base) {
    if constexpr (UsesCerealFunctions<Base>) {
      CerealCodec<Base>::decode_as_base(in, *base.base_ptr);
    } else {
      in(*base.base_ptr);
    }
  }
};

template <class Base>
struct ArchiveArgument<cereal::virtual_base_class<Base>> {
  using Once = ArchiveArgument<cereal::base_class<Base>>;

  static void save(ObjectWriter& out, const auto& base) {
    out.check_argument(base.base_ptr, sizeof(Base), typeid(Base));
    if (out.first_visit(typeid(Base))) Once::save(out, base);
  }
  static void load(ObjectReader& in, auto& base) {
    if (in.first_visit(typeid(Base))) Once::load(in, base);
  }
};

template <class T>
void save_argument(serial::Encoder& out, const T& argument) {
  ArchiveArgument<T>::save(static_cast<ObjectWriter&>(out), argument);
}

// Boost's wrappers are const.
template <class T>
void load_argument(serial::Decoder& in, T& argument) {
  ArchiveArgument<std::remove_const_t<T>>::load(static_cast<ObjectReader&>(in), argument);
}

}  // namespace cohort::detail
