#include "comm/engine/overlaps.hpp"

#include <algorithm>
#include <compare>
#include <vector>

#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

struct AddressRange {
  Device device;
  std::uintptr_t begin;
  std::size_t index;
  std::uintptr_t end;

  auto operator<=>(const AddressRange&) const = default;
};

}  // namespace

Overlaps find_overlaps(Name name, std::span<const View> arrays) {
  std::vector<AddressRange> ranges;
  ranges.reserve(arrays.size());
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    const View& array = arrays[index];
    if (array.numel() == 0 || array.data() == nullptr) continue;
    const auto begin = reinterpret_cast<std::uintptr_t>(array.data());
    const std::size_t bytes = array.is_contiguous() ? array.nbytes() : size_of(array.dtype());
    ranges.push_back({array.device(), begin, index, begin + bytes});
  }
  if (!std::ranges::is_sorted(ranges)) std::ranges::sort(ranges);

  Overlaps overlaps;
  const AddressRange* furthest = nullptr;
  for (const AddressRange& range : ranges) {
    const bool inside =
        furthest != nullptr && furthest->device == range.device && range.begin < furthest->end;
    if (inside) {
      if (arrays[range.index].dtype() != arrays[furthest->index].dtype()) {
        fail("{}: array {} is {} and overlaps array {}, which is {}; list only one of them",
             name.text, range.index, to_string(arrays[range.index]), furthest->index,
             to_string(arrays[furthest->index]));
      }
      overlaps[range.index] = {furthest->index, range.begin - furthest->begin};
    }
    if (!inside || range.end > furthest->end) furthest = &range;
  }
  return overlaps;
}

std::uint64_t hash_overlaps(const Overlaps& overlaps) noexcept {
  Hash hash;
  for (const auto& [index, overlap] : overlaps) hash.add(index, overlap.other, overlap.offset);
  return hash.value();
}

}  // namespace cohort::detail
