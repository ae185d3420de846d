#include "comm/engine/overlaps.hpp"

#include <algorithm>
#include <bit>
#include <compare>
#include <vector>

#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

struct AddressRange {
  Device device;
  std::uintptr_t begin;
  std::size_t index;
  std::uintptr_t end;

  auto operator<=>(const AddressRange&) const = default;
};

AddressRange range_of(const View& array, std::size_t index) {
  const auto begin = reinterpret_cast<std::uintptr_t>(array.data());
  const std::size_t bytes = array.is_contiguous() ? array.nbytes() : size_of(array.dtype());
  return {array.device(), begin, index, begin + bytes};
}

std::uint64_t hash_ranges(std::span<const View> arrays) {
  Hash hash;
  for (const View& array : arrays) {
    const AddressRange range = range_of(array, 0);
    hash.add(range.begin ^ std::rotl<std::uint64_t>(range.end - range.begin, 44));
  }
  return hash.value();
}

}  // namespace

Overlaps find_overlaps(std::span<const View> arrays) {
  // Programs pass the same list again and again, and sorting it takes far longer than hashing it.
  thread_local std::uint64_t last_disjoint_list = 0;
  const std::uint64_t list = hash_ranges(arrays);
  if (list == last_disjoint_list) return {};

  std::vector<AddressRange> ranges;
  ranges.reserve(arrays.size());
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    const View& array = arrays[index];
    if (array.numel() == 0 || array.data() == nullptr) continue;
    ranges.push_back(range_of(array, index));
  }
  if (!std::ranges::is_sorted(ranges)) std::ranges::sort(ranges);

  Overlaps overlaps;
  const AddressRange* furthest = nullptr;
  for (const AddressRange& range : ranges) {
    const bool inside =
        furthest != nullptr && furthest->device == range.device && range.begin < furthest->end;
    if (inside) overlaps[range.index] = {furthest->index, range.begin - furthest->begin};
    if (!inside || range.end > furthest->end) furthest = &range;
  }
  if (overlaps.empty()) last_disjoint_list = list;
  return overlaps;
}

void require_one_dtype(Name name, std::span<const View> arrays, const Overlaps& overlaps) {
  for (const auto& [index, overlap] : overlaps) {
    if (arrays[index].dtype() == arrays[overlap.other].dtype()) continue;
    fail("{}: array {} is {} and overlaps array {}, which is {}; list only one of them", name.text,
         index, to_string(arrays[index]), overlap.other, to_string(arrays[overlap.other]));
  }
}

std::uint64_t hash_overlaps(const Overlaps& overlaps) noexcept {
  Hash hash;
  for (const auto& [index, overlap] : overlaps) hash.add(index, overlap.other, overlap.offset);
  return hash.value();
}

}  // namespace cohort::detail::comm
