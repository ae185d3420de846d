#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstring>
#include <memory>
#include <span>

#include <cohort/core/memory.hpp>
#include <cohort/serial/archive.hpp>
#include <cohort/serial/references.hpp>

namespace cohort {
namespace detail {

/// What becomes of a large array. Each choice is more careful than the one before.
enum class Arrays : std::uint8_t {
  borrowed,           ///< A payload in the object's own memory.
  borrowed_unshared,  ///< The same, unless another handle could change it meanwhile.
  copied,             ///< A payload in the encoder's memory.
  in_stream,
};

[[noreturn]] void refuse_slicing(const std::type_info& declared, const std::type_info& actual);

template <class T>
void require_whole(const T& object) {
  if constexpr (std::is_polymorphic_v<T>) {
    if (typeid(object) != typeid(T)) refuse_slicing(typeid(T), typeid(object));
  }
}

/// Whether making a `T` from an `Object` may copy just the base of a polymorphic object.
template <class Object, class T>
concept MaySlice = std::is_polymorphic_v<T> && std::derived_from<std::remove_cvref_t<Object>, T>;

/// The type of a copy of `Object`, unless the caller has named one.
template <class Named, class Object>
using CopyOf = std::conditional_t<std::is_void_v<Named>, std::decay_t<Object>, Named>;

/// Passes on an object that is about to be copied to a `T`.
template <class T, class Object>
Object&& unsliced(Object&& object) {
  if constexpr (MaySlice<Object, T>) require_whole<T>(object);
  return std::forward<Object>(object);
}

/// Tells whether a `serialize` function is a derived class's own by what it passes to the archive.
/// A base's function can pass neither that base as a whole nor a field outside it. Where the base's
/// size is not known, only the object's last field is sure to lie outside.
struct OwnFieldCheck {
  std::span<const std::byte> object{};
  std::span<const std::byte> base{};
  const std::type_info* base_type = nullptr;
  bool passed = true;
  const std::type_info* object_type = nullptr;  ///< Set if `base_type` is not.

  void see(const void* argument, std::size_t size, const std::type_info& type) noexcept;
  [[noreturn]] void refuse(const std::type_info& type) const;
};

/// Anything at a lower address wraps around.
inline bool lies_in(std::span<const std::byte> bytes, const void* address) noexcept {
  const auto first = reinterpret_cast<std::uintptr_t>(bytes.data());
  return reinterpret_cast<std::uintptr_t>(address) - first < bytes.size();
}

}  // namespace detail

namespace serial {

/// The output archive that a `serialize` or `save` function is given.
class Encoder : detail::CerealLookup {
 public:
  using is_saving = std::true_type;
  using is_loading = std::false_type;

  template <class... Values>
  Encoder& operator()(const Values&... values) {
    (detail::save_argument(*this, values), ...);
    return *this;
  }

  template <class T>
  Encoder& operator&(const T& value) {
    return (*this)(value);
  }

  template <class T>
  Encoder& operator<<(const T& value) {
    return (*this)(value);
  }

  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;

 private:
  friend class detail::ObjectWriter;

  Encoder() = default;
  ~Encoder() = default;
};

}  // namespace serial

namespace detail {

/// What every `serial::Encoder` is, and what codecs write to.
///
/// It builds a stream of bytes, and beside it a list of payloads: large arrays that stay where they
/// are. Putting each payload at its offset gives the flat form that `serial::encode` returns.
class ObjectWriter final : public serial::Encoder, public Archive {
 public:
  explicit ObjectWriter(Arrays arrays = Arrays::borrowed) noexcept;
  ~ObjectWriter();

  /// Encodes an object that will be decoded on its own. Its payloads' offsets count from its start.
  template <class T>
  void put_object(const T& object) {
    require_whole(object);
    start_object();
    put(object);
  }

  /// Encodes a part of the current object, which may be borrowed.
  template <class T>
  void put(const T& part) {
    if constexpr (!PlainData<T>) {
      Codec<T>::encode(*this, part);
    } else if constexpr (sizeof(T) < payload_threshold) {
      write(std::addressof(part), sizeof(T));
    } else {
      put_array(std::addressof(part), sizeof(T));
    }
  }

  template <class T>
  void put_elements(const T* elements, std::size_t count) {
    if constexpr (PlainData<T>) {
      put_array(elements, count * sizeof(T));
    } else {
      for (const T& element : std::span(elements, count)) put(element);
    }
  }

  /// Adds bytes of the current object, which may be borrowed.
  void put_array(const void* data, std::size_t size);

  /// Adds bytes that were made for the purpose.
  void put_block(Block block);

  /// Copies bytes into the stream.
  void write(const void* data, std::size_t size) {
    if (size > static_cast<std::size_t>(limit_ - cursor_)) grow(size);
    std::memcpy(cursor_, data, size);
    cursor_ += size;
  }

  /// Seven bits a byte, so that small objects stay small.
  void write_number(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) write_byte(value | 0x80);
    write_byte(value);
  }

  /// Writes how a shared pointer is to be found, and returns whether its target must follow. If
  /// so, call `close_shared` after it.
  bool open_shared(std::shared_ptr<const void> target, const std::type_info& type, bool owning);
  void close_shared(const void* target, const std::type_info& type);

  /// Says how many times each object will be received. Without this, the bytes count as a file,
  /// which cannot hold remote references.
  void set_recipients(int count) noexcept { recipients_ = count; }

  /// Gives each recipient part of the reference weight of `referent`.
  void put_reference(Referent& referent);

  /// Ends a message with the table of the references in it: see references.hpp.
  void put_reference_table();

  /// Says whether the recipients may see the tables. If not, the destructor takes the weights back.
  void set_sent(bool sent) noexcept { sent_ = sent; }

  ScopedValue<int> nest() {
    if (depth_ == serial::max_depth) refuse_depth();
    return {depth_, depth_ + 1};
  }

  /// Treats arrays at least as carefully as `arrays` says.
  ScopedValue<Arrays> at_least(Arrays arrays) noexcept {
    return {arrays_, std::max(arrays_, arrays)};
  }

  /// For memory behind a handle, which other handles may reach too.
  ScopedValue<Arrays> behind_handle(bool sole_owner) noexcept {
    const bool exposed = !sole_owner && arrays_ == Arrays::borrowed_unshared;
    return {arrays_, exposed ? Arrays::copied : arrays_};
  }

  struct Owner {
    std::span<const std::byte> bytes{};
    const void* most_derived = nullptr;  ///< If it is polymorphic.
  };

  /// Notes the object whose `serialize` function is about to run.
  template <class T>
  ScopedValue<Owner> within(const T& object) {
    Owner owner{std::as_bytes(std::span(std::addressof(object), 1))};
    if constexpr (std::is_polymorphic_v<T>) {
      owner.most_derived = dynamic_cast<const void*>(std::addressof(object));
    }
    return {owner_, owner};
  }

  /// For an argument of that function. Anything but a member may be gone when it returns.
  ScopedValue<Arrays> argument_at(const void* address) noexcept {
    return at_least(lies_in(owner_.bytes, address) ? Arrays::borrowed : Arrays::copied);
  }

  /// After that function. Throws if it seems to have changed an array that is still to be sent.
  void require_unchanged(const std::type_info& type) {
    if (!borrowed_.empty() && owner_.bytes.empty()) compare_borrowed(type);
  }

  /// Shows the function's arguments to `check`.
  ScopedValue<OwnFieldCheck*> checking(OwnFieldCheck& check) noexcept { return {check_, &check}; }

  void check_argument(const void* address, std::size_t size, const std::type_info& type) noexcept {
    if (check_ != nullptr && !check_->passed) check_->see(address, size, type);
  }

  /// The function may pass its own object's bases, but no part of another object.
  template <class T>
  void check_argument(const T& argument) {
    if constexpr (std::is_polymorphic_v<T>) {
      const void* const object = dynamic_cast<const void*>(std::addressof(argument));
      if (object != owner_.most_derived) require_whole(argument);
    }
    check_argument(std::addressof(argument), sizeof(T), typeid(T));
  }

  std::span<const std::byte> stream() const noexcept { return {begin_, cursor_}; }
  std::span<Payload> payloads() noexcept { return payloads_; }

  /// The memory of the payloads that are copies, for a transport that outlives the encoder.
  std::vector<Block> take_copies() noexcept { return std::move(copies_); }

  /// Whether a struct has been written by one of Boost's functions: see boost_structs.hpp.
  void note_boost_struct() noexcept { has_boost_structs_ = true; }
  bool has_boost_structs() const noexcept { return has_boost_structs_; }

  /// The bytes so far, payloads included.
  std::size_t size() const noexcept { return stream().size() + payload_bytes_; }

 private:
  struct SharedTargets;

  /// A payload that a function passed, with a hash of a few words that are spread over it.
  struct Borrowed {
    std::span<const std::byte> bytes;
    std::uint64_t sample;
  };

  void write_byte(std::uint64_t value) {
    if (cursor_ == limit_) grow(1);
    *cursor_++ = static_cast<std::byte>(value);
  }

  void start_object() noexcept;
  void grow(std::size_t extra);
  void add_payload(const void* data, std::size_t size);
  void compare_borrowed(const std::type_info& type);
  void take_back_references() noexcept;
  [[noreturn]] static void refuse_depth();

  std::array<std::byte, 1024> small_;
  std::byte* begin_ = small_.data();
  std::byte* cursor_ = begin_;
  std::byte* limit_ = begin_ + small_.size();
  std::size_t object_start_ = 0;
  std::vector<Payload> payloads_;
  std::size_t payload_bytes_ = 0;
  std::vector<Block> copies_;
  std::unique_ptr<SharedTargets> shared_;
  Owner owner_;
  std::vector<Borrowed> borrowed_;
  OwnFieldCheck* check_ = nullptr;
  std::vector<ReferenceRecord> references_;
  std::size_t first_reference_ = 0;  ///< Of the current message.
  int recipients_ = -1;
  bool sent_ = false;
  bool has_boost_structs_ = false;
  Arrays arrays_;
};

}  // namespace detail
}  // namespace cohort
