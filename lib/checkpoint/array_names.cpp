#include "checkpoint/array_names.hpp"

#include "checkpoint/manifest.hpp"
#include "checkpoint/save_load.hpp"

namespace cohort::detail::checkpoint {

void ArrayNames::index() {
  if (std::exchange(indexed_, true)) return;
  for (const Entry& entry : *entries_) {
    std::size_t place = 0;
    for (const auto& [key, values] : entry.state->arrays()) {
      const Array array{shared_name(entry.name, key), &entry, place++};
      names_.insert(array.name);
      if (values.numel() == 0) continue;
      by_address_.emplace(reinterpret_cast<std::uintptr_t>(values.data()),
                          Located{array, values.nbytes(), values.is_contiguous()});
    }
  }
}

std::vector<ArrayNames::Array> ArrayNames::find(const ConstView& memory) {
  index();
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  const auto [first, end] = by_address_.equal_range(address);
  std::vector<Array> found;
  for (auto at = first; at != end; ++at) {
    if (at->second.bytes == memory.nbytes()) found.push_back(at->second.array);
  }
  if (!found.empty() || memory.numel() == 0 || end == by_address_.begin()) return found;
  const auto& [start, whole] = *std::prev(end);
  if (!whole.contiguous || address >= start + whole.bytes) return {};
  return {{fmt::format("{}+{}", whole.array.name, (address - start) / size_of(memory.dtype())),
           whole.array.entry}};
}

bool ArrayNames::contains(const std::string& name) {
  index();
  return names_.contains(name);
}

}  // namespace cohort::detail::checkpoint
