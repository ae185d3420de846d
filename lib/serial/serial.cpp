#include <cohort/serial/serial.hpp>

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

/// Marks the fingerprint of bytes in which a struct was written by one of Boost's functions. A
/// struct within a type that has functions is not in the fingerprint, so nothing else would tell.
constexpr std::uint64_t boost_struct_mark = 1;

/// An entry in the Itanium C++ ABI's list of a class's bases, which only libstdc++ declares.
struct BaseInfo {
  const std::type_info* type;
  std::ptrdiff_t offset_and_flags;

  bool is_virtual() const { return (offset_and_flags & 1) != 0; }
  std::ptrdiff_t offset() const { return offset_and_flags >> 8; }
};

struct FirstBase {};
struct SecondBase {};
struct WithOneBase : FirstBase {};
struct WithListOfBases : FirstBase, SecondBase {};

/// Whether the ABI describes both classes with one subclass of `std::type_info`.
bool described_alike(const std::type_info& a, const std::type_info& b) {
  return typeid(a) == typeid(b);
}

/// The member of that subclass at `offset` from its first.
template <class T>
T read_type_info(const std::type_info& type, std::size_t offset) {
  std::array<std::byte, sizeof(T)> bytes{};
  const std::byte* members = reinterpret_cast<const std::byte*>(&type) + sizeof(std::type_info);
  std::copy_n(members + offset, bytes.size(), bytes.data());
  return std::bit_cast<T>(bytes);
}

/// Whether `derived` has a direct base of type `base` at `offset`. A virtual one does not count,
/// since another base's function may pass it too.
bool has_direct_base(const std::type_info& derived, const std::type_info& base,
                     std::ptrdiff_t offset) noexcept {
  if (described_alike(derived, typeid(WithOneBase))) {
    return offset == 0 && *read_type_info<const std::type_info*>(derived, 0) == base;
  }
  if (!described_alike(derived, typeid(WithListOfBases))) return false;
  // The members are a word of flags, the count, and the list.
  const auto count = read_type_info<unsigned>(derived, sizeof(unsigned));
  for (std::size_t i = 0; i < count; ++i) {
    const auto each =
        read_type_info<BaseInfo>(derived, 2 * sizeof(unsigned) + i * sizeof(BaseInfo));
    if (!each.is_virtual() && each.offset() == offset && *each.type == base) return true;
  }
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
