#pragma once

#include <cstring>
#include <memory>
#include <span>
#include <string_view>

#include <cohort/serial/archive.hpp>
#include <cohort/serial/references.hpp>

namespace cohort::serial {

/// The input archive that a `serialize` or `load` function is given. Whatever the bytes, it stays
/// within them, and checks each length against them before anything is allocated.
class Decoder : detail::CerealLookup {
 public:
  using is_saving = std::false_type;
  using is_loading = std::true_type;

  template <class... Values>
  Decoder& operator()(Values&&... values) {
    (detail::load_argument(*this, values), ...);
    return *this;
  }

  template <class T>
  Decoder& operator&(T&& value) {
    return (*this)(value);
  }

  template <class T>
  Decoder& operator>>(T&& value) {
    return (*this)(value);
  }

  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

 private:
  friend class detail::ObjectReader;

  Decoder() = default;
  ~Decoder() = default;
};

}  // namespace cohort::serial

namespace cohort::detail {

/// What every `serial::Decoder` is, and what codecs read from.
class ObjectReader final : public serial::Decoder, public Archive {
 public:
  /// A payload whose `data` is null has yet to arrive: decoding leaves a hole for it in the object,
  /// and points `data` there. Messages start with `operation`, and name `sender` unless negative.
  ObjectReader(const char* operation, std::span<const std::byte> stream,
               std::span<Payload> payloads = {}, int sender = -1);

  const char* operation() const noexcept { return operation_; }

  /// Decodes an object that must take up all the bytes.
  template <class T>
  void get_object(T& object) {
    get(object);
    if (remaining() != 0) reject_surplus();
  }

  template <class T>
  void get(T& part) {
    if constexpr (!PlainData<T>) {
      Codec<T>::decode(*this, part);
    } else if constexpr (sizeof(T) < payload_threshold) {
      read(std::addressof(part), sizeof(T));
    } else {
      get_array(std::addressof(part), sizeof(T));
    }
  }

  template <class T>
  void get_elements(T* elements, std::size_t count) {
    if constexpr (PlainData<T>) {
      get_array(elements, count * sizeof(T));
    } else {
      for (T& element : std::span(elements, count)) get(element);
    }
  }

  template <class Scalar>
  Scalar take() {
    Scalar value{};
    get(value);
    return value;
  }

  /// Fills `data` now and returns true, or makes it the hole for a payload.
  bool get_array(void* data, std::size_t size);

  /// Consumes and returns the next bytes if they are at hand in one aligned run, or returns null.
  const void* try_view(std::size_t size, std::size_t alignment);

  void read(void* data, std::size_t size) {
    if (size > static_cast<std::size_t>(limit_ - cursor_)) return read_across_runs(data, size);
    std::memcpy(data, cursor_, size);
    cursor_ += size;
  }

  std::uint64_t read_number() {
    if (cursor_ == limit_ || *cursor_ >= std::byte{0x80}) return read_long_number();
    return static_cast<std::uint64_t>(*cursor_++);
  }

  /// A number below `count`. `what` names it in the error.
  std::size_t read_choice(std::size_t count, const char* what) {
    const std::uint64_t choice = read_number();
    if (choice >= count) reject_choice(choice, count, what);
    return choice;
  }

  /// The length of an array whose elements take `element_bytes` each.
  std::size_t read_length(std::size_t element_bytes) {
    const std::uint64_t length = read_number();
    if (length > remaining() / element_bytes) reject_length(length);
    return length;
  }

  /// The size of a container. Every element has a first byte of its own, so all containers together
  /// have no more elements than the object has bytes, however they nest.
  std::size_t read_count() {
    const std::size_t count = read_length(1);
    if (count > element_budget_) reject_length(count);
    element_budget_ -= count;
    return count;
  }

  /// Reads what `ObjectWriter::open_shared` wrote, and returns whether the target follows. If so,
  /// make it, and decode it between `open_shared` and `close_shared`.
  bool find_shared(std::shared_ptr<void>& target, const std::type_info& type, bool owning);
  std::size_t open_shared(std::shared_ptr<void> target, const std::type_info& type);
  void close_shared(std::size_t index) noexcept { shared_[index].open = false; }

  /// Gives the message's remote references, which must outlive the decoding.
  void set_references(const ReferenceTable& table) noexcept { references_ = &table; }

  /// Reads what `ObjectWriter::put_reference` wrote: an index in `references()`.
  std::size_t read_reference();
  const ReferenceTable& references() const noexcept { return *references_; }

  ScopedValue<int> nest() {
    if (depth_ == serial::max_depth) reject_depth();
    return {depth_, depth_ + 1};
  }

  std::size_t remaining() const noexcept {
    return static_cast<std::size_t>(limit_ - cursor_) + after_run_;
  }

  /// Whether the bytes hold the fields of a struct with Boost's functions: see boost_structs.hpp.
  void reflect_boost_structs() noexcept { reflects_boost_structs_ = true; }
  bool reflects_boost_structs() const noexcept { return reflects_boost_structs_; }

  /// Throws `DecodeError`.
  [[noreturn]] void reject(std::string_view reason) const;

 private:
  struct SharedTarget {
    std::shared_ptr<void> object;
    const std::type_info* type;
    bool open;
  };

  void enter_stream(std::size_t offset) noexcept;
  void enter_payload();
  Payload* payload_at_cursor() noexcept;
  void read_across_runs(void* data, std::size_t size);
  std::uint64_t read_long_number();
  [[noreturn]] void reject_choice(std::uint64_t choice, std::size_t count, const char* what) const;
  [[noreturn]] void reject_length(std::uint64_t length) const;
  [[noreturn]] void reject_surplus() const;
  [[noreturn]] void reject_depth() const;

  // The current run is a payload, or the stream up to the next payload.
  const std::byte* cursor_ = nullptr;
  const std::byte* limit_ = nullptr;
  bool in_payload_ = false;
  bool reflects_boost_structs_ = false;
  std::size_t after_run_ = 0;
  std::span<const std::byte> stream_;
  std::span<Payload> payloads_;
  std::size_t next_payload_ = 0;
  std::size_t size_ = 0;
  std::size_t element_budget_ = 0;
  std::vector<SharedTarget> shared_;
  const ReferenceTable* references_ = nullptr;
  const char* operation_;
  int sender_;
};

}  // namespace cohort::detail
