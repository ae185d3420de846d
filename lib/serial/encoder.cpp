#include <cohort/serial/encoder.hpp>

#include <cstdlib>
#include <map>
#include <typeindex>

#include <cohort/serial/description.hpp>

#include "core/error/report.hpp"
#include "core/os/hash.hpp"
#include "serial/shared_tags.hpp"

namespace cohort::detail {

using namespace serial;

namespace {

/// Reading the whole array would cost as much as the copy that borrowing saves.
std::uint64_t sample_of(std::span<const std::byte> bytes) noexcept {
  constexpr std::size_t gaps = 31;
  std::uint64_t hash = 0;
  for (std::size_t i = 0; i <= gaps; ++i) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[(bytes.size() - sizeof(word)) * i / gaps], sizeof(word));
    hash = hash_of(hash, word);
  }
  return hash;
}

}  // namespace

struct ObjectWriter::SharedTargets {
  struct Target {
    std::size_t index;
    bool open;
    std::shared_ptr<const void> object;  ///< Held so that nothing else can take its address.
  };

  // The type tells a struct from its first member.
  std::map<std::pair<const void*, std::type_index>, Target> targets;
};

ObjectWriter::ObjectWriter(Arrays arrays) noexcept : arrays_(arrays) {}

ObjectWriter::~ObjectWriter() {
  if (!sent_ && !references_.empty()) take_back_references();
  if (begin_ != small_.data()) std::free(begin_);
}

void ObjectWriter::start_object() noexcept {
  object_start_ = stream().size();
  shared_.reset();
}

// realloc moves a large buffer by remapping it, so there is never a second copy of the stream.
void ObjectWriter::grow(std::size_t extra) {
  const std::size_t used = stream().size();
  const std::size_t capacity = std::max(2 * used, used + extra + small_.size());
  const bool was_small = begin_ == small_.data();
  auto* const memory =
      static_cast<std::byte*>(std::realloc(was_small ? nullptr : begin_, capacity));
  if (memory == nullptr) fail<MemoryError>("encode: cannot allocate {} bytes", capacity);
  if (was_small) std::memcpy(memory, small_.data(), used);
  begin_ = memory;
  cursor_ = memory + used;
  limit_ = memory + capacity;
}

void ObjectWriter::add_payload(const void* data, std::size_t size) {
  payloads_.push_back(
      {stream().size() - object_start_, size, static_cast<std::byte*>(const_cast<void*>(data))});
  payload_bytes_ += size;
}

void ObjectWriter::put_array(const void* data, std::size_t size) {
  if (size == 0) return;
  if (size < payload_threshold || arrays_ == Arrays::in_stream) return write(data, size);
  if (arrays_ != Arrays::copied) {
    const std::span bytes(static_cast<const std::byte*>(data), size);
    if (!owner_.bytes.empty()) borrowed_.push_back({bytes, sample_of(bytes)});
    return add_payload(data, size);
  }
  Block copy = host_pool().allocate(size);
  std::memcpy(copy.data.get(), data, size);
  put_block(std::move(copy));
}

void ObjectWriter::compare_borrowed(const std::type_info& type) {
  for (const Borrowed& array : borrowed_) {
    if (sample_of(array.bytes) == array.sample) continue;
    fail(
        "encode: the serialize or save function of {}, or of a type in it, changed a member of {} "
        "bytes after passing it to the archive. A large member is sent later, from where it lies, "
        "so pass a local variable instead",
        readable_name(type), array.bytes.size());
  }
  borrowed_.clear();
}

void ObjectWriter::put_block(Block block) {
  if (block.size < payload_threshold || arrays_ == Arrays::in_stream) {
    return put_array(block.data.get(), block.size);
  }
  copies_.push_back(std::move(block));
  add_payload(copies_.back().data.get(), copies_.back().size);
}

bool ObjectWriter::open_shared(std::shared_ptr<const void> target, const std::type_info& type,
                               bool owning) {
  if (!target) {
    write_number(null_pointer_tag);
    return false;
  }
  if (!shared_) shared_ = std::make_unique<SharedTargets>();
  auto& targets = shared_->targets;
  const auto [entry, is_new] = targets.try_emplace(
      {target.get(), type}, SharedTargets::Target{targets.size(), true, target});
  if (!is_new && owning && entry->second.open) {
    fail(
        "encode: a shared_ptr leads back to a {} that is still being encoded. Only a weak_ptr may "
        "close a cycle",
        readable_name(type));
  }
  write_number(is_new ? new_target_tag : first_known_tag + entry->second.index);
  return is_new;
}

void ObjectWriter::close_shared(const void* target, const std::type_info& type) {
  shared_->targets.at({target, type}).open = false;
}

void ObjectWriter::refuse_depth() {
  fail("encode: objects nest more than {} deep. Keep a long chain in a container instead",
       serial::max_depth);
}

}  // namespace cohort::detail
