#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include <cohort/core/memory.hpp>
#include <cohort/core/view.hpp>

namespace cohort {
namespace detail::tensor {
struct StorageAccess;
}  // namespace detail::tensor

namespace detail {

/// Coordinates a storage with the other ranks that can reach its memory.
class AccessGuard {
 public:
  virtual ~AccessGuard() = default;

  /// How often those ranks have written to it.
  virtual std::uint64_t remote_writes() const noexcept = 0;

  /// Sends remote readers and writers to the owner from now on, since the memory is about to move.
  /// Holds the writer lock while the result lives.
  virtual std::shared_ptr<void> lock_for_move() = 0;

  /// Tells those ranks that a tensor on the storage now requires a gradient.
  virtual void note_requires_grad() noexcept {}
};

/// What a plain collective, a receive, `fill` or `copy_from` does to a tensor. No gradient can flow
/// back through it.
struct UnrecordedWrite {
  enum class Kind : std::uint8_t { reduction, broadcast, replacement, local };

  const char* operation = "";
  Kind kind = Kind::replacement;
  bool from_history = false;            ///< Whether a separate input requires a gradient.
  const void* foreign_input = nullptr;  ///< That input during the call, if it is LibTorch's.

  bool is_in_place() const noexcept { return kind == Kind::reduction || kind == Kind::broadcast; }
};

/// Counts the unrecorded writes to a storage that have made a tensor's history out of date.
struct UnrecordedWrites {
  std::uint64_t count = 0;
  std::uint64_t last_from_history = 0;  ///< The count after the last with `from_history`.
  UnrecordedWrite last;
};

}  // namespace detail

/// The memory behind one or more tensors. Tensors find their elements through it at each use, so
/// it can move, into a gradient bucket or a shared segment, and every handle follows.
class Storage {
 public:
  enum class Ownership : std::uint8_t {
    owned,
    borrowed,         ///< The caller's memory, which can change without raising the version.
    borrowed_stable,  ///< The same, with a promise not to change it while backward needs it.
  };

  explicit Storage(Block block, Ownership ownership = Ownership::owned) noexcept;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  const Block& block() const noexcept { return block_; }

  Ownership ownership() const noexcept { return ownership_; }

  /// Whether the memory is the caller's, who can change it without raising the version.
  bool is_borrowed() const noexcept { return ownership_ != Ownership::owned; }

  /// Rises with every write made through Cohort.
  std::uint64_t version() const noexcept {
    const detail::AccessGuard* const others = access_guard_.load(std::memory_order_acquire);
    return version_.load(std::memory_order_relaxed) +
           (others != nullptr ? others->remote_writes() : 0);
  }
  void bump_version() noexcept { version_.fetch_add(1, std::memory_order_relaxed); }

  /// Copies the contents to `destination`, which must be as large, and lives there from now on.
  /// Views follow, and raw pointers dangle. Borrowed memory cannot move.
  void relocate(Block destination);

 private:
  friend struct detail::tensor::StorageAccess;

  Block block_;
  detail::StorageLink link_;
  detail::UnrecordedWrites unrecorded_writes_;
  std::atomic<detail::AccessGuard*> access_guard_ = nullptr;
  std::atomic<std::uint64_t> version_ = 0;
  Ownership ownership_;
  bool has_moved_ = false;
};

}  // namespace cohort
