#include <cohort/serial/references.hpp>

#include <atomic>

#include <cohort/serial/decoder.hpp>
#include <cohort/serial/encoder.hpp>

#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

std::atomic<ClaimReference> claimer = nullptr;

[[noreturn]] void reject_table(std::size_t bytes) {
  fail<DecodeError>(
      "decode: a message is damaged: its {} bytes do not end in a table of references", bytes);
}

}  // namespace

void set_reference_claimer(ClaimReference claim) noexcept { claimer = claim; }

std::shared_ptr<Referent> claim_reference(const ReferenceRecord& record) {
  const ClaimReference claim = claimer;
  return claim != nullptr ? claim(record) : nullptr;
}

std::span<const std::byte> ReferenceTable::claim(std::span<const std::byte> stream) {
  if (stream.empty()) reject_table(0);
  if (stream.back() == std::byte{0}) return stream.first(stream.size() - 1);

  std::uint64_t count = 0;
  if (stream.size() <= sizeof(count)) reject_table(stream.size());
  const std::size_t end = stream.size() - 1 - sizeof(count);
  std::memcpy(&count, stream.data() + end, sizeof(count));
  if (count > end / sizeof(ReferenceRecord)) reject_table(stream.size());
  const std::size_t begin = end - count * sizeof(ReferenceRecord);
  entries_.reserve(count);
  for (std::size_t offset = begin; offset < end; offset += sizeof(ReferenceRecord)) {
    ReferenceRecord record;
    std::memcpy(&record, stream.data() + offset, sizeof(record));
    entries_.push_back({record, claim_reference(record)});
  }
  return stream.first(begin);
}

void ObjectWriter::put_reference(Referent& referent) {
  if (recipients_ < 0) {
    fail(
        "encode: a remote reference has meaning only inside a running job, so it cannot become "
        "bytes for a file. Encode its value instead, from to_here()");
  }
  write_number(references_.size() - first_reference_);
  references_.emplace_back();  // First, so that a failure to grow loses no weight.
  references_.back() = referent.lend(recipients_);
}

void ObjectWriter::put_reference_table() {
  const std::uint64_t count = references_.size() - first_reference_;
  if (count > 0) {
    write(&references_[first_reference_], count * sizeof(ReferenceRecord));
    write(&count, sizeof(count));
  }
  write_byte(count > 0 ? 1 : 0);
  first_reference_ = references_.size();
}

void ObjectWriter::take_back_references() noexcept {
  try {
    for (ReferenceRecord record : references_) {
      record.weight *= recipients_;
      if (record.weight > 0) claim_reference(record);
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): out of memory, the values live until shutdown.
  }
}

std::size_t ObjectReader::read_reference() {
  if (references_ == nullptr || references_->size() == 0) {
    reject("it names a remote reference that did not come with it");
  }
  return read_choice(references_->size(), "a remote reference");
}

}  // namespace cohort::detail
