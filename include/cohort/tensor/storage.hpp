#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <cohort/core/memory.hpp>

namespace cohort {

/// The memory behind one or more tensors. Tensors find their elements through it at each use, so
/// it can move, into a gradient bucket or a shared segment, and every handle follows.
class Storage {
 public:
  enum class Ownership : std::uint8_t {
    owned,
    borrowed,         ///< The caller's memory, which can change without raising the version.
    borrowed_stable,  ///< The same, with a promise not to change it while backward needs it.
  };

  explicit Storage(Block block, Ownership ownership = Ownership::owned) noexcept
      : block_(std::move(block)), ownership_(ownership) {}

  const Block& block() const noexcept { return block_; }

  Ownership ownership() const noexcept { return ownership_; }

  /// Whether the memory is the caller's, who can change it without raising the version.
  bool is_borrowed() const noexcept { return ownership_ != Ownership::owned; }

  /// Rises with every write made through Cohort.
  std::uint64_t version() const noexcept { return version_.load(std::memory_order_relaxed); }
  void bump_version() noexcept { version_.fetch_add(1, std::memory_order_relaxed); }

  /// Copies the contents to `destination`, which must be as large, and lives there from now on.
  /// Views taken earlier dangle. Borrowed memory cannot move.
  void relocate(Block destination);

 private:
  Block block_;
  std::atomic<std::uint64_t> version_ = 0;
  Ownership ownership_;
};

}  // namespace cohort
