#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <cohort/core/view.hpp>

namespace cohort::detail::checkpoint {

struct Entry;

/// Finds which of a job's saved arrays lies in some memory, which is all that an optimizer knows of
/// a parameter. It asks the entries at the first call.
class ArrayNames {
 public:
  explicit ArrayNames(const std::vector<Entry>& entries) noexcept : entries_(&entries) {}

  struct Array {
    std::string name;  ///< As in the manifest, with "+N" for a part that starts at element N.
    const Entry* entry = nullptr;
    /// Its place among the entry's arrays. A part has none.
    std::optional<std::size_t> place{};
  };

  /// More than one if it is tied, or in several entries.
  std::vector<Array> find(const ConstView& memory);

  bool contains(const std::string& name);

 private:
  struct Located {
    Array array;
    std::size_t bytes = 0;
    bool contiguous = false;
  };

  void index();

  const std::vector<Entry>* entries_;
  bool indexed_ = false;
  std::multimap<std::uintptr_t, Located> by_address_;
  std::set<std::string> names_;
};

}  // namespace cohort::detail::checkpoint
