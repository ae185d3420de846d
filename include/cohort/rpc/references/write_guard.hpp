#pragma once

#include <memory>
#include <utility>
#include <vector>

namespace cohort::rpc {

/// Holds the writer locks of some values on their owner. Until it is destroyed, other writers wait,
/// and so do readers, on this rank too. Readers then see all that was written.
class [[nodiscard]] WriteLock {
 public:
  WriteLock() = default;
  explicit WriteLock(std::vector<std::shared_ptr<void>> held) noexcept : held_(std::move(held)) {}
  WriteLock(WriteLock&&) noexcept = default;
  WriteLock& operator=(WriteLock&&) noexcept = default;

 private:
  std::vector<std::shared_ptr<void>> held_;
};

/// A `WriteLock` on one value, and a pointer to that value.
template <class T>
class [[nodiscard]] WriteGuard {
 public:
  WriteGuard(WriteLock lock, T& value) noexcept : lock_(std::move(lock)), value_(&value) {}

  T& operator*() const noexcept { return *value_; }
  T* operator->() const noexcept { return value_; }

 private:
  WriteLock lock_;
  T* value_;
};

}  // namespace cohort::rpc
