#pragma once

#include <array>
#include <bitset>
#include <deque>
#include <forward_list>
#include <iterator>
#include <list>
#include <map>
#include <queue>
#include <set>
#include <stack>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <cohort/serial/dispatch.hpp>

// The standard containers are matched by name, not by interface: a class that merely looks like
// one may have state that its elements do not show.

namespace cohort::detail {

/// Asks for huge pages under memory that is about to be written for the first time.
void prefer_huge_pages(void* data, std::size_t size) noexcept;

template <class Array, class T, std::size_t Size>
struct FixedArrayCodec {
  static constexpr bool plain = PlainData<T> && sizeof(Array) == Size * sizeof(T);

  static void describe(Description& type) {
    type.word("array");
    type.number(Size);
    type.parts<T>();
  }
  static void encode(ObjectWriter& out, const Array& array) {
    if (Size == 0) out.write_number(0);
    for (const T& element : array) out.put(element);
  }
  static void decode(ObjectReader& in, Array& array) {
    if (Size == 0) in.read_choice(1, "an empty array");
    for (T& element : array) in.get(element);
  }
};

template <class T, std::size_t Size>
struct Codec<T[Size]> : FixedArrayCodec<T[Size], T, Size> {};

template <class T, std::size_t Size>
struct Codec<std::array<T, Size>> : FixedArrayCodec<std::array<T, Size>, T, Size> {};

enum class ContainerKind : std::uint8_t {
  string,
  vector,
  deque,
  list,
  forward_list,
  set,
  multiset,
  unordered_set,
  unordered_multiset,
  stack,
  queue,
  priority_queue,
};

template <class... Parts>
void describe_container(Description& type, ContainerKind kind) {
  type.word("container");
  type.number(static_cast<std::uint64_t>(kind));
  type.parts<Parts...>();
}

template <class Sequence>
auto& append_blank(Sequence& sequence) {
  using T = typename Sequence::value_type;
  if constexpr (std::is_default_constructible_v<T>) {
    return sequence.emplace_back();
  } else {
    return sequence.emplace_back(make_blank<T>());
  }
}

template <class Sequence, ContainerKind Kind>
struct SequenceCodec {
  using T = typename Sequence::value_type;
  static constexpr bool contiguous = Kind == ContainerKind::string || Kind == ContainerKind::vector;

  static void describe(Description& type) { describe_container<T>(type, Kind); }

  static void encode(ObjectWriter& out, const Sequence& sequence) {
    out.write_number(static_cast<std::uint64_t>(std::ranges::distance(sequence)));
    if constexpr (contiguous && PlainData<T>) {
      out.put_array(sequence.data(), sequence.size() * sizeof(T));
    } else {
      for (const T& element : sequence) out.put(element);
    }
  }

  static void decode(ObjectReader& in, Sequence& sequence) {
    sequence.clear();
    if constexpr (contiguous && PlainData<T>) {
      decode_array(in, sequence);
    } else if constexpr (Kind == ContainerKind::forward_list) {
      auto last = sequence.before_begin();
      for (std::size_t left = in.read_count(); left > 0; --left) {
        last = sequence.emplace_after(last, make_blank<T>());
        in.get(*last);
      }
    } else {
      const std::size_t count = in.read_count();
      if constexpr (contiguous) sequence.reserve(count);  // Elements with holes must not move.
      for (std::size_t i = 0; i < count; ++i) in.get(append_blank(sequence));
    }
  }

  static void decode_array(ObjectReader& in, Sequence& sequence) {
    const std::size_t length = in.read_length(sizeof(T));
    const std::size_t bytes = length * sizeof(T);
    if (bytes >= payload_threshold) {
      sequence.reserve(length);
      if constexpr (std::is_same_v<typename Sequence::allocator_type, std::allocator<T>>) {
        prefer_huge_pages(sequence.data(), bytes);
      }
      // Appending writes the memory once, where resizing would clear it first.
      if (const auto* first = static_cast<const T*>(in.try_view(bytes, alignof(T)))) {
        sequence.assign(first, first + length);
        return;
      }
    }
    sequence.resize(length);
    in.get_array(sequence.data(), bytes);
  }
};

template <class... Ts>
struct Codec<std::basic_string<Ts...>>
    : SequenceCodec<std::basic_string<Ts...>, ContainerKind::string> {};

template <class... Ts>
struct Codec<std::vector<Ts...>> : SequenceCodec<std::vector<Ts...>, ContainerKind::vector> {};

template <class... Ts>
struct Codec<std::deque<Ts...>> : SequenceCodec<std::deque<Ts...>, ContainerKind::deque> {};

template <class... Ts>
struct Codec<std::list<Ts...>> : SequenceCodec<std::list<Ts...>, ContainerKind::list> {};

template <class... Ts>
struct Codec<std::forward_list<Ts...>>
    : SequenceCodec<std::forward_list<Ts...>, ContainerKind::forward_list> {};

/// Eight to a byte, after their count.
template <class Bits>
struct BitsCodec {
  static void encode(ObjectWriter& out, const Bits& bits) {
    out.write_number(bits.size());
    for (std::size_t first = 0; first < bits.size(); first += 8) {
      unsigned byte = 0;
      for (std::size_t i = first; i < std::min(first + 8, bits.size()); ++i) {
        byte |= (bits[i] ? 1U : 0U) << (i - first);
      }
      out.put(static_cast<std::uint8_t>(byte));
    }
  }

  static void decode(ObjectReader& in, Bits& bits) {
    const std::uint64_t count = in.read_number();
    if (count / 8 > in.remaining()) in.reject("there are more bits than bytes to hold them");
    if constexpr (requires { bits.resize(count); }) bits.resize(count);
    if (count != bits.size()) in.reject("a bitset has the wrong size");
    unsigned byte = 0;
    for (std::size_t i = 0; i < count; ++i) {
      if (i % 8 == 0) byte = in.take<std::uint8_t>();
      bits[i] = (byte >> i % 8 & 1U) != 0;
    }
  }
};

template <class Allocator>
struct Codec<std::vector<bool, Allocator>> : BitsCodec<std::vector<bool, Allocator>> {
  static void describe(Description& type) { describe_container<bool>(type, ContainerKind::vector); }
};

template <std::size_t Size>
struct Codec<std::bitset<Size>> : BitsCodec<std::bitset<Size>> {
  static void describe(Description& type) { type.named<std::bitset<Size>>(); }
};

template <class Container>
constexpr bool compares_without_state() {
  if constexpr (requires { typename Container::key_compare; }) {
    return std::is_empty_v<typename Container::key_compare>;
  } else if constexpr (requires { typename Container::value_compare; }) {
    return std::is_empty_v<typename Container::value_compare>;
  } else if constexpr (requires { typename Container::key_equal; }) {
    return std::is_empty_v<typename Container::key_equal> &&
           std::is_empty_v<typename Container::hasher>;
  } else {
    return true;
  }
}

template <class Container>
void require_stateless_comparison() {
  static_assert(compares_without_state<Container>(),
                "cohort: this container's comparison or hash has state, which cannot be sent");
}

/// Sets, and maps when `Mapped` is given.
template <class Container, ContainerKind Kind, class... Mapped>
struct KeyedCodec {
  using Key = typename Container::key_type;
  static constexpr bool is_map = sizeof...(Mapped) > 0;

  static void describe(Description& type) {
    require_stateless_comparison<Container>();
    describe_container<Key, Mapped...>(type, Kind);
    // Keys are compared at once. They are kept in the stream, but what they point to may not be.
    if (!PlainData<Key> && !std::is_same_v<Key, std::string>) type.needs_contents();
  }

  static void encode(ObjectWriter& out, const Container& container) {
    out.write_number(container.size());
    for (const auto& entry : container) {
      if constexpr (is_map) {
        encode_key(out, entry.first);
        out.put(entry.second);
      } else {
        encode_key(out, entry);
      }
    }
  }

  static void encode_key(ObjectWriter& out, const Key& key) {
    const auto arrays = out.at_least(Arrays::in_stream);
    out.put(key);
  }

  static void decode(ObjectReader& in, Container& container) {
    container.clear();
    const std::size_t count = in.read_count();
    if constexpr (requires { container.reserve(count); }) container.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
      Key key = make_blank<Key>();
      in.get(key);
      [[maybe_unused]] const auto entry =
          container.emplace_hint(container.end(), std::move(key), make_blank<Mapped>()...);
      if (container.size() == i) in.reject("a key appears twice");
      if constexpr (is_map) in.get(entry->second);
    }
  }
};

template <class... Ts>
struct Codec<std::set<Ts...>> : KeyedCodec<std::set<Ts...>, ContainerKind::set> {};

template <class... Ts>
struct Codec<std::multiset<Ts...>> : KeyedCodec<std::multiset<Ts...>, ContainerKind::multiset> {};

template <class... Ts>
struct Codec<std::unordered_set<Ts...>>
    : KeyedCodec<std::unordered_set<Ts...>, ContainerKind::unordered_set> {};

template <class... Ts>
struct Codec<std::unordered_multiset<Ts...>>
    : KeyedCodec<std::unordered_multiset<Ts...>, ContainerKind::unordered_multiset> {};

template <class K, class V, class... Ts>
struct Codec<std::map<K, V, Ts...>> : KeyedCodec<std::map<K, V, Ts...>, ContainerKind::set, V> {};

template <class K, class V, class... Ts>
struct Codec<std::multimap<K, V, Ts...>>
    : KeyedCodec<std::multimap<K, V, Ts...>, ContainerKind::multiset, V> {};

template <class K, class V, class... Ts>
struct Codec<std::unordered_map<K, V, Ts...>>
    : KeyedCodec<std::unordered_map<K, V, Ts...>, ContainerKind::unordered_set, V> {};

template <class K, class V, class... Ts>
struct Codec<std::unordered_multimap<K, V, Ts...>>
    : KeyedCodec<std::unordered_multimap<K, V, Ts...>, ContainerKind::unordered_multiset, V> {};

template <class Adaptor, ContainerKind Kind>
struct AdaptorCodec {
  /// The standard gives the underlying container to derived classes.
  struct ContainerAccess : Adaptor {
    static constexpr auto container() { return &ContainerAccess::c; }
  };

  static void describe(Description& type) {
    require_stateless_comparison<Adaptor>();
    describe_container<typename Adaptor::container_type>(type, Kind);
    // A heap is valid under one ordering only.
    if constexpr (Kind == ContainerKind::priority_queue) {
      type.named<typename Adaptor::value_compare>();
    }
  }
  static void encode(ObjectWriter& out, const Adaptor& adaptor) {
    out.put(adaptor.*ContainerAccess::container());
  }
  static void decode(ObjectReader& in, Adaptor& adaptor) {
    in.get(adaptor.*ContainerAccess::container());
  }
};

template <class... Ts>
struct Codec<std::stack<Ts...>> : AdaptorCodec<std::stack<Ts...>, ContainerKind::stack> {};

template <class... Ts>
struct Codec<std::queue<Ts...>> : AdaptorCodec<std::queue<Ts...>, ContainerKind::queue> {};

template <class... Ts>
struct Codec<std::priority_queue<Ts...>>
    : AdaptorCodec<std::priority_queue<Ts...>, ContainerKind::priority_queue> {};

}  // namespace cohort::detail
