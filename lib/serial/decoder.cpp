#include <cohort/serial/decoder.hpp>

#include <algorithm>

#include "core/error/report.hpp"
#include "serial/shared_tags.hpp"

namespace cohort::detail {

using namespace serial;

ObjectReader::ObjectReader(const char* operation, std::span<const std::byte> stream,
                           std::span<Payload> payloads, int sender)
    : stream_(stream),
      payloads_(payloads),
      size_(stream.size()),
      operation_(operation),
      sender_(sender) {
  std::size_t previous = 0;
  for (const Payload& payload : payloads) {
    if (payload.offset < previous || payload.offset > stream.size() || payload.size == 0 ||
        __builtin_add_overflow(size_, payload.size, &size_)) {
      after_run_ = size_;
      reject("the list of payloads is malformed");
    }
    previous = payload.offset;
  }
  after_run_ = element_budget_ = size_;
  enter_stream(0);
}

void ObjectReader::enter_stream(std::size_t offset) noexcept {
  const std::size_t end =
      next_payload_ < payloads_.size() ? payloads_[next_payload_].offset : stream_.size();
  cursor_ = stream_.data() + offset;
  limit_ = stream_.data() + end;
  after_run_ -= end - offset;
  in_payload_ = false;
}

void ObjectReader::enter_payload() {
  const Payload& payload = payloads_[next_payload_];
  if (payload.data == nullptr) reject("a payload does not match the array that it should fill");
  ++next_payload_;
  cursor_ = payload.data;
  limit_ = cursor_ + payload.size;
  after_run_ -= payload.size;
  in_payload_ = true;
}

Payload* ObjectReader::payload_at_cursor() noexcept {
  if (cursor_ == limit_ && in_payload_) enter_stream(payloads_[next_payload_ - 1].offset);
  return cursor_ == limit_ && next_payload_ < payloads_.size() ? &payloads_[next_payload_]
                                                               : nullptr;
}

void ObjectReader::read_across_runs(void* data, std::size_t size) {
  if (size > remaining()) reject(fmt::format("{} bytes are missing", size - remaining()));
  for (auto* to = static_cast<std::byte*>(data); size > 0;) {
    if (payload_at_cursor() != nullptr) enter_payload();
    const std::size_t step = std::min(size, static_cast<std::size_t>(limit_ - cursor_));
    std::memcpy(to, cursor_, step);
    cursor_ += step;
    to += step;
    size -= step;
  }
}

bool ObjectReader::get_array(void* data, std::size_t size) {
  if (size == 0) return true;
  Payload* const payload = payload_at_cursor();
  if (payload == nullptr || payload->data != nullptr || payload->size != size) {
    read(data, size);
    return true;
  }
  payload->data = static_cast<std::byte*>(data);
  enter_payload();
  cursor_ = limit_;
  return false;
}

const void* ObjectReader::try_view(std::size_t size, std::size_t alignment) {
  if (const Payload* payload = payload_at_cursor()) {
    if (payload->data == nullptr) return nullptr;
    enter_payload();
  }
  if (size > static_cast<std::size_t>(limit_ - cursor_) ||
      reinterpret_cast<std::uintptr_t>(cursor_) % alignment != 0) {
    return nullptr;
  }
  return std::exchange(cursor_, cursor_ + size);
}

std::uint64_t ObjectReader::read_long_number() {
  std::uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    std::uint8_t byte = 0;
    read(&byte, 1);
    if (shift == 63 && byte > 1) reject("a number has more than 64 bits");
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
}

bool ObjectReader::find_shared(std::shared_ptr<void>& target, const std::type_info& type,
                               bool owning) {
  const std::size_t tag = read_choice(first_known_tag + shared_.size(), "a shared pointer");
  if (tag < first_known_tag) return tag == new_target_tag;
  const SharedTarget& known = shared_[tag - first_known_tag];
  if (*known.type != type) reject("a shared pointer leads to an object of another type");
  if (known.open && owning) reject("shared pointers form a cycle");
  target = known.object;
  return false;
}

std::size_t ObjectReader::open_shared(std::shared_ptr<void> target, const std::type_info& type) {
  shared_.push_back({std::move(target), &type, true});
  return shared_.size() - 1;
}

void ObjectReader::reject(std::string_view reason) const {
  fail<DecodeError>(
      "{}: cannot decode the object{} at byte {} of {}: {}. The bytes are damaged, or a load "
      "function does not mirror its save function",
      operation_, sender_ < 0 ? "" : fmt::format(" from rank {}", sender_), size_ - remaining(),
      size_, reason);
}

void ObjectReader::reject_choice(std::uint64_t choice, std::size_t count, const char* what) const {
  reject(fmt::format("{} is {}, but can be at most {}", what, choice, count - 1));
}

void ObjectReader::reject_length(std::uint64_t length) const {
  reject(fmt::format("a length of {} is more than the bytes left can hold", length));
}

void ObjectReader::reject_surplus() const {
  reject(fmt::format("{} bytes are left over", remaining()));
}

void ObjectReader::reject_depth() const {
  reject(fmt::format("objects nest more than {} deep", serial::max_depth));
}

}  // namespace cohort::detail
