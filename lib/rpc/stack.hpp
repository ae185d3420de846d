#pragma once

#include <cstddef>
#include <cstdint>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// A fiber's stack and its exceptions in flight. Any thread may run on it, one at a time.
class Stack {
 public:
  /// How many stacks of this size the process can have, and still leave the program an eighth of
  /// its memory mappings and half of its address space.
  static std::size_t max_count(std::size_t bytes);

  /// How many the process has.
  static std::size_t count() noexcept;

  /// Throws `MemoryError` if the memory cannot be mapped.
  explicit Stack(std::size_t bytes);
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  /// Runs on this stack until `body` calls `leave` or returns. In the latter case, the next call
  /// starts it afresh.
  void enter() noexcept;
  void leave() noexcept;

  /// Returns the pages that `body` has touched to the system. `body` must not be suspended.
  void release_pages() noexcept;

  std::size_t size() const noexcept { return bytes_; }

  /// Whether `address` is in the inaccessible region below the stack.
  bool guard_contains(const void* address) const noexcept {
    return address >= memory_ - guard_bytes_ && address < memory_;
  }

 protected:
  /// `body` must not be suspended.
  ~Stack();

  virtual void body() noexcept = 0;

 private:
  /// The Itanium ABI's `__cxa_eh_globals`.
  struct Exceptions {
    void* caught = nullptr;
    unsigned uncaught = 0;
  };

  [[noreturn]] void loop(void* resumer) noexcept;
  void finish_switch() noexcept;

  const std::size_t bytes_;
  const std::size_t guard_bytes_;
  std::byte* memory_ = nullptr;  ///< The lowest address of the stack, just above its guard.
  void* context_ = nullptr;
  void* resumer_ = nullptr;
  Exceptions exceptions_;
  bool ending_ = false;

  /// What the sanitizers need in order to follow a switch.
  struct {
    void* self = nullptr;
    void* resumer = nullptr;
    void* fake_stack = nullptr;
    const void* resumer_bottom = nullptr;
    std::size_t resumer_bytes = 0;
  } sanitizer_;
};

}  // namespace cohort::detail::rpc
