#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include <cohort/tensor/tensor.hpp>

#include "core/error/namespaces.hpp"

// Trainers that share a parameter step it between one another's forward and backward passes. So a
// parameter that is saved in a context gets a copy-on-write snapshot: it shares the parameter's
// memory until a step is about to write, and the step then gives it a copy.

namespace cohort::detail::autograd {

class SnapshotReader;

/// A saved value as it was when it was saved. Thread-safe.
class CowSnapshot : public std::enable_shared_from_this<CowSnapshot> {
 public:
  /// Null unless a context is current and `value` may be a parameter or a view of one.
  static std::shared_ptr<CowSnapshot> if_needed(const Tensor& value);

  explicit CowSnapshot(const Tensor& value);
  CowSnapshot(const CowSnapshot&) = delete;
  CowSnapshot& operator=(const CowSnapshot&) = delete;
  ~CowSnapshot();

  /// The copy, if a step has made one. Otherwise null, and steps wait until `user`, if any, ends.
  const Tensor* read(SnapshotReader* user);

 private:
  friend class SnapshotReader;
  friend void copy_before_write(std::span<const Tensor> parameters);

  using Table = std::multimap<const Storage*, std::weak_ptr<CowSnapshot>>;
  struct Registry;

  static Registry& registry();
  static std::vector<std::shared_ptr<CowSnapshot>> all_on(const Storage& storage);

  const Tensor original_;
  const std::uint64_t version_;
  Table::iterator entry_;
  std::atomic<int> readers_ = 0;  ///< Of the original.
  Tensor preserved_;              ///< Set once, under the registry's lock.
};

/// Spans one operation's backward, which may run while another thread steps.
class SnapshotReader {
 public:
  [[nodiscard]] SnapshotReader() noexcept;
  SnapshotReader(const SnapshotReader&) = delete;
  SnapshotReader& operator=(const SnapshotReader&) = delete;
  ~SnapshotReader();

 private:
  friend class CowSnapshot;

  std::vector<std::shared_ptr<CowSnapshot>> snapshots_;
};

/// Call this just before overwriting parameters, or raising their versions. It gives their
/// snapshots a copy of the present values, and waits for backward functions that are reading the
/// originals.
void copy_before_write(std::span<const Tensor> parameters);

}  // namespace cohort::detail::autograd
