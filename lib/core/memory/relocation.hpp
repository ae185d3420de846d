#pragma once

#include <cstdint>
#include <memory>

#include <cohort/core/memory.hpp>

// A view cannot point to its storage, which it may outlive, and counting references would slow
// every operation. So the few storages that have moved are listed here, and a view consults the
// list only if something has moved since it was taken.

namespace cohort::detail::inline core {

/// Has the views of the storage with this number follow it to `place`. Thread-safe.
void note_relocation(std::uint64_t storage, const Block& place);

/// Has the views that have been taken of that storage so far throw, since their tensor has been
/// given another storage.
void note_replacement(std::uint64_t storage);

/// Keeps a pointer into a storage up to date, for a holder that cannot consult the list.
class RelocationFollower {
 public:
  explicit RelocationFollower(std::uint64_t storage) noexcept : storage_(storage) {}
  RelocationFollower(const RelocationFollower&) = delete;
  RelocationFollower& operator=(const RelocationFollower&) = delete;
  virtual ~RelocationFollower();

  /// Has `follow` called at each move, for as long as the follower lives.
  static void enrol(const std::shared_ptr<RelocationFollower>& follower);

  /// It may throw, to refuse a move to another device.
  virtual void follow(const Block& place) = 0;

 private:
  std::uint64_t storage_;
};

/// For a storage that has moved, when it ends.
void forget_relocation(std::uint64_t storage) noexcept;

}  // namespace cohort::detail::inline core
