#pragma once

#include <cstdint>
#include <exception>
#include <vector>

#include <cohort/comm/objects_erasure.hpp>

#include "comm/base/bytes.hpp"

// An object travels as a head and then a body. The body is its payloads, each in a piece of its
// own. The head is its stream, which ends in its table of references, and then the list of
// payloads, which lets the receiver place them:
//
//     stream, 0                                    with no payloads
//     stream, (offset, size)..., their count, 1

namespace cohort::detail::comm {

/// The encoded objects that a rank sends in one operation.
class OutgoingObjects {
 public:
  struct Item {
    Bytes head;
    std::span<const Payload> payloads;
  };

  /// Borrows from the objects, which must outlive it.
  explicit OutgoingObjects(const ObjectSource& source) noexcept;

  /// Each object will be opened `recipients` times.
  void encode(int recipients);

  /// See `ObjectWriter::set_sent`.
  void set_sent(bool sent) noexcept { encoder_.set_sent(sent); }

  std::size_t count() const noexcept { return count_; }

  /// Each head's size in 64 bits, and then the heads.
  Bytes sizes_and_heads() const noexcept;
  Bytes sizes() const noexcept { return sizes_and_heads().first(count_ * sizeof(std::uint64_t)); }

  bool has_payloads() const noexcept { return encoder_.size() > encoder_.stream().size(); }

  /// Calls `visit(index, item)` for each object.
  template <class Visit>
  void for_each(Visit visit) {
    Item item{sizes_and_heads().subspan(sizes().size(), 0), encoder_.payloads().first(0)};
    for (std::size_t index = 0; index < count_; ++index) {
      item = item_after(item, index);
      visit(index, item);
    }
  }

 private:
  Item item_after(const Item& previous, std::size_t index) const noexcept;

  const ObjectSource& source_;
  std::size_t count_ = 0;
  ObjectWriter encoder_;
};

/// The entry at `index` in a list of sizes that may be unaligned.
std::uint64_t size_at(Bytes sizes, std::size_t index) noexcept;

std::vector<Bytes> pieces_of(std::span<const Payload> payloads);

/// Returns the remote references in the head of an object that nobody will open.
void return_references(Bytes head);

/// What an operation's incoming objects have in common.
struct ReceiveContext {
  const char* operation;
  const TypeInfo& type;
  const ObjectSink& sink;
  std::size_t count;  ///< Of objects in the sink.
};

/// One object on its way in.
class IncomingObject {
 public:
  IncomingObject(int sender, std::size_t index) noexcept : sender_(sender), index_(index) {}

  int sender() const noexcept { return sender_; }

  /// For an object from this very rank, which is decoded straight from the original's memory.
  void take_own(const OutgoingObjects::Item& item);

  /// Takes over the head's remote references, so that they are returned even if it is not opened.
  void claim_references(const ReceiveContext& context);

  /// After that: reads the head, and returns where the body must go: into the object itself where
  /// the type allows that, and otherwise into one buffer. Runs none of the user's `load` functions.
  IoVec place_body(const ReceiveContext& context);

  /// Finishes the object, once everything has arrived.
  void open(const ReceiveContext& context);

  std::uint64_t head_bytes = 0;
  Bytes head;
  Block head_memory;
  bool head_arrived = false;

 private:
  void decode(const ReceiveContext& context);

  int sender_;
  std::size_t index_;
  bool decoded_ = false;
  std::span<const std::byte> stream_;
  ReferenceTable references_;
  std::vector<Payload> payloads_;
  std::vector<Bytes> pieces_;
  Block body_memory_;
};

}  // namespace cohort::detail::comm
