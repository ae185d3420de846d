#pragma once

#include <algorithm>
#include <array>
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

}  // namespace detail

namespace serial {

/// The output archive that a `serialize` or `save` function is given.
///
/// It builds a stream of bytes, and beside it a list of payloads: large arrays that stay where they
/// are. Putting each payload at its offset gives the flat form that `serial::encode` returns.
class Encoder : public detail::Archive {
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

  // For Cohort's own layers, from here on.

  explicit Encoder(detail::Arrays arrays = detail::Arrays::borrowed) noexcept;
  ~Encoder();

  /// Encodes an object that will be decoded on its own. Its payloads' offsets count from its start.
  template <class T>
  void put_object(const T& object) {
    detail::require_whole(object);
    start_object();
    put(object);
  }

  /// Encodes a part of the current object, which may be borrowed.
  template <class T>
  void put(const T& part) {
    if constexpr (!detail::PlainData<T>) {
      detail::Codec<T>::encode(*this, part);
    } else if constexpr (sizeof(T) < detail::payload_threshold) {
      write(std::addressof(part), sizeof(T));
    } else {
      put_array(std::addressof(part), sizeof(T));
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

  /// Lends a share of `referent` to each recipient.
  void put_reference(detail::Referent& referent);

  /// Ends a message with the table of the references in it: see references.hpp.
  void put_reference_table();

  /// Says whether the recipients may see the tables. If not, the destructor takes the shares back.
  void set_sent(bool sent) noexcept { sent_ = sent; }

  detail::ScopedValue<int> nest() {
    if (depth_ == max_depth) refuse_depth();
    return {depth_, depth_ + 1};
  }

  /// Treats arrays at least as carefully as `arrays` says.
  detail::ScopedValue<detail::Arrays> at_least(detail::Arrays arrays) noexcept {
    return {arrays_, std::max(arrays_, arrays)};
  }

  /// For memory behind a handle, which other handles may reach too.
  detail::ScopedValue<detail::Arrays> behind_handle(bool sole_owner) noexcept {
    const bool exposed = !sole_owner && arrays_ == detail::Arrays::borrowed_unshared;
    return {arrays_, exposed ? detail::Arrays::copied : arrays_};
  }

  /// Notes the object whose `serialize` function is about to run.
  detail::ScopedValue<std::span<const std::byte>> within(const void* object, std::size_t size) {
    return {owner_, {static_cast<const std::byte*>(object), size}};
  }

  /// For an argument of that function. Anything but a member may be gone when it returns.
  detail::ScopedValue<detail::Arrays> argument_at(const void* address) noexcept {
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(owner_.data());
    return at_least(offset < owner_.size() ? detail::Arrays::borrowed : detail::Arrays::copied);
  }

  std::span<const std::byte> stream() const noexcept { return {begin_, cursor_}; }
  std::span<detail::Payload> payloads() noexcept { return payloads_; }

  /// The memory of the payloads that are copies, for a transport that outlives the encoder.
  std::vector<Block> take_copies() noexcept { return std::move(copies_); }

  /// The bytes so far, payloads included.
  std::size_t size() const noexcept { return stream().size() + payload_bytes_; }

 private:
  struct SharedTargets;

  void write_byte(std::uint64_t value) {
    if (cursor_ == limit_) grow(1);
    *cursor_++ = static_cast<std::byte>(value);
  }

  void start_object() noexcept;
  void grow(std::size_t extra);
  void add_payload(const void* data, std::size_t size);
  void take_back_references() noexcept;
  [[noreturn]] static void refuse_depth();

  std::array<std::byte, 1024> small_;
  std::byte* begin_ = small_.data();
  std::byte* cursor_ = begin_;
  std::byte* limit_ = begin_ + small_.size();
  std::size_t object_start_ = 0;
  std::vector<detail::Payload> payloads_;
  std::size_t payload_bytes_ = 0;
  std::vector<Block> copies_;
  std::unique_ptr<SharedTargets> shared_;
  std::span<const std::byte> owner_;
  std::vector<detail::ReferenceRecord> references_;
  std::size_t first_reference_ = 0;  ///< Of the current message.
  int recipients_ = -1;
  bool sent_ = false;
  detail::Arrays arrays_;
};

}  // namespace serial
}  // namespace cohort
