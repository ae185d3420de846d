#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

// Remote references are counted, so a message must account for them even if it is never decoded.
// They travel in a table behind the stream, which can be read without knowing the object's type:
//
//     stream, 0                              with no references
//     stream, record..., their count, 1

namespace cohort::detail {

/// One recipient's share of a value that lives on some rank.
struct ReferenceRecord {
  std::uint64_t agent = 0;
  std::uint64_t value = 0;
  std::uint64_t account = 0;
  std::uint64_t weight = 0;
  std::int64_t owner = 0;
};

/// What a process holds of such a value. Destroying it gives its weight back.
class Referent {
 public:
  virtual ~Referent() = default;

  /// Gives up the returned record's weight once for each of `recipients`. Never blocks.
  virtual ReferenceRecord lend(int recipients) = 0;
};

/// Takes over a record's weight. Never blocks, and runs none of the user's code.
using ClaimReference = std::shared_ptr<Referent> (*)(const ReferenceRecord&);

/// The layer that has references calls this before it makes one.
void set_reference_claimer(ClaimReference claim) noexcept;

/// Null if no claimer has been set.
std::shared_ptr<Referent> claim_reference(const ReferenceRecord& record);

/// The references in a message that has arrived. Dropping it returns those that were not decoded.
class ReferenceTable {
 public:
  /// Takes over the table that `ObjectWriter::put_reference_table` put at the end of `stream`, and
  /// returns the bytes before it. Each recipient does so exactly once. Throws `DecodeError`.
  std::span<const std::byte> claim(std::span<const std::byte> stream);

  std::size_t size() const noexcept { return entries_.size(); }
  const ReferenceRecord& record(std::size_t index) const noexcept { return entries_[index].record; }
  const std::shared_ptr<Referent>& referent(std::size_t index) const noexcept {
    return entries_[index].referent;
  }

 private:
  struct Entry {
    ReferenceRecord record;
    std::shared_ptr<Referent> referent;
  };

  std::vector<Entry> entries_;
};

}  // namespace cohort::detail
