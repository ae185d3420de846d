#include <cohort/serial/serial.hpp>

#include <sys/mman.h>

#include <algorithm>

#include "core/report.hpp"

namespace cohort::detail {

bool Archive::first_visit(const std::type_info& base) {
  const bool known = std::any_of(bases_.begin() + static_cast<std::ptrdiff_t>(first_base_),
                                 bases_.end(), [&](const auto* seen) { return *seen == base; });
  if (!known) bases_.push_back(&base);
  return !known;
}

void refuse_slicing(const std::type_info& declared, const std::type_info& actual) {
  fail(
      "encode: a {0} would be cut down to its base {1}. Send it as a {0}, or use a std::variant of "
      "the derived classes",
      readable_name(actual), readable_name(declared));
}

void refuse_valueless_variant() {
  fail("encode: a variant holds no value, because an exception interrupted an assignment to it");
}

void prefer_huge_pages(void* data, std::size_t size) noexcept {
  constexpr std::uintptr_t huge_page = std::uintptr_t{2} << 20;
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t first = (address + huge_page - 1) / huge_page * huge_page;
  const std::uintptr_t last = (address + size) / huge_page * huge_page;
  // A hint: failure is harmless.
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
}

std::vector<std::byte> flatten(const TypeInfo& type, serial::Encoder& encoder) {
  std::vector<std::byte> bytes;
  bytes.reserve(sizeof(type.fingerprint) + encoder.size());
  bytes.resize(sizeof(type.fingerprint));
  std::memcpy(bytes.data(), &type.fingerprint, sizeof(type.fingerprint));
  const std::byte* const stream = encoder.stream().data();
  std::size_t offset = 0;
  for (const Payload& payload : encoder.payloads()) {
    bytes.insert(bytes.end(), stream + offset, stream + payload.offset);
    bytes.insert(bytes.end(), payload.data, payload.data + payload.size);
    offset = payload.offset;
  }
  bytes.insert(bytes.end(), stream + offset, stream + encoder.stream().size());
  return bytes;
}

void expect_fingerprint(serial::Decoder& in, const TypeInfo& type) {
  const auto found = in.take<std::uint64_t>();
  if (found != type.fingerprint) {
    fail<DecodeError>(
        "decode: the bytes do not hold a {}: their fingerprint is {:016x}, not {:016x}. Decode the "
        "type that was encoded",
        type.name, found, type.fingerprint);
  }
}

}  // namespace cohort::detail
