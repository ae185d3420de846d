#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <cohort/tensor/storage.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// Allocates from a rank's part of the window, and knows which storages live there. Its tables are
/// outside that memory, so blocks may be dropped after the window has gone. Thread-safe.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  /// Offsets count from the start of `memory`. Its first bytes hold the window's nonce, and are
  /// never allocated. Its pages come from the file system of `directory`, unless that is empty.
  explicit Heap(std::span<std::byte> memory, std::string directory = {});

  /// A block that starts at a cache line, or nothing if the heap or the host's budget has no room.
  std::optional<Block> allocate(std::size_t bytes);

  std::uint64_t offset_of(const void* address) const noexcept {
    return static_cast<const std::byte*>(address) - memory_.data();
  }

  std::size_t size() const noexcept { return memory_.size(); }
  std::size_t bytes_in_use() const;

  void add_storage(const AccessGuard* key, const std::shared_ptr<Storage>& storage);
  void forget(const AccessGuard* key) noexcept;

  /// Refuses to allocate from now on, and returns the storages that must move out.
  std::vector<std::shared_ptr<Storage>> close();

 private:
  std::optional<std::size_t> find_and_commit(std::size_t size);
  void deallocate(std::size_t offset, std::size_t size) noexcept;
  void add_free(std::size_t offset, std::size_t size);
  void remove_free(std::map<std::size_t, std::size_t>::iterator range) noexcept;
  bool commit(std::size_t end);

  const std::span<std::byte> memory_;
  const std::string directory_;
  mutable std::mutex mutex_;
  std::map<std::size_t, std::size_t> free_by_offset_;           ///< Sizes by offset.
  std::set<std::pair<std::size_t, std::size_t>> free_by_size_;  ///< Size and offset.
  std::map<const AccessGuard*, std::weak_ptr<Storage>> storages_;
  std::size_t committed_ = 0;  ///< The bytes before this have their pages.
  std::size_t in_use_ = 0;
  bool closed_ = false;
};

}  // namespace cohort::detail::rpc
