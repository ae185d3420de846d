#include <cohort/serial/serial.hpp>

#include <cxxabi.h>
#include <sys/mman.h>

#include <algorithm>

#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

/// Marks the fingerprint of bytes in which a struct was written by one of Boost's functions. A
/// struct within a type that has functions is not in the fingerprint, so nothing else would tell.
constexpr std::uint64_t boost_struct_mark = 1;

/// Whether `derived` has a direct base of type `base` at `offset`. A virtual one does not count,
/// since another base's function may pass it too. Only libstdc++ declares the ABI's lists of bases.
bool has_direct_base([[maybe_unused]] const std::type_info& derived,
                     [[maybe_unused]] const std::type_info& base,
                     [[maybe_unused]] std::ptrdiff_t offset) noexcept {
#ifdef __GLIBCXX__
  if (const auto* single = dynamic_cast<const abi::__si_class_type_info*>(&derived)) {
    return offset == 0 && *single->__base_type == base;
  }
  if (const auto* several = dynamic_cast<const abi::__vmi_class_type_info*>(&derived)) {
    const abi::__base_class_type_info* const bases = several->__base_info;
    return std::any_of(bases, bases + several->__base_count, [&](const auto& direct) {
      return !direct.__is_virtual_p() && direct.__offset() == offset && *direct.__base_type == base;
    });
  }
#endif
  return false;
}

}  // namespace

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

void OwnFieldCheck::see(const void* argument, std::size_t size,
                        const std::type_info& type) noexcept {
  if (base_type == nullptr) {
    const auto* const start = static_cast<const std::byte*>(argument);
    passed = lies_in(object, start) && (!lies_in(object, start + size) ||
                                        has_direct_base(*object_type, type, start - object.data()));
  } else {
    passed = (argument == base.data() && type == *base_type) ||
             (lies_in(object, argument) && !lies_in(base, argument));
  }
}

void OwnFieldCheck::refuse(const std::type_info& type) const {
  fail(
      "encode: {0} seems to inherit its serialize or save function, which would leave out its own "
      "fields: the function passed {1}. Give {0} one of its own, or COHORT_FIELDS. If it has one, "
      "make that public, so that Cohort can tell",
      readable_name(type),
      base_type == nullptr
          ? "the archive neither its last field nor a base as a whole"
          : fmt::format("the archive neither one of them nor its base {} as a whole",
                        readable_name(*base_type)));
}

void refuse_reflected(const std::type_info& type) {
  fail<DecodeError>(
      "decode: the bytes hold all the fields of a {}, not what its Boost function saves. Decode "
      "them in a program that does not declare that function",
      readable_name(type));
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

std::vector<std::byte> flatten(const TypeInfo& type, ObjectWriter& encoder) {
  std::vector<std::byte> bytes;
  bytes.reserve(sizeof(type.fingerprint) + encoder.size());
  bytes.resize(sizeof(type.fingerprint));
  const std::uint64_t mark = encoder.has_boost_structs() ? boost_struct_mark : 0;
  const std::uint64_t fingerprint = type.fingerprint ^ mark;
  std::memcpy(bytes.data(), &fingerprint, sizeof(fingerprint));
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

void expect_fingerprint(ObjectReader& in, const TypeInfo& type, std::uint64_t (*reflected)()) {
  const auto found = in.take<std::uint64_t>();
  if (found == (type.fingerprint ^ boost_struct_mark)) return;
  in.reflect_boost_structs();
  if (found != type.fingerprint && found != reflected()) {
    fail<DecodeError>(
        "decode: the bytes do not hold a {}: their fingerprint is {:016x}, not {:016x}. Decode the "
        "type that was encoded",
        type.name, found, type.fingerprint);
  }
}

}  // namespace cohort::detail
