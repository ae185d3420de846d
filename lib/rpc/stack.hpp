#pragma once

#include <cstddef>
#include <cstdint>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// A fiber's stack and its exceptions in flight. Any thread may run on it, one at a time.
class Stack {
 public:
  /// Throws `Error` if the memory cannot be mapped.
  explicit Stack(std::size_t bytes);
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  /// Runs on this stack until `body` calls `leave` or returns. In the latter case, the next call
  /// starts it afresh.
  void enter() noexcept;
  void leave() noexcept;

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

  std::byte* memory_ = nullptr;
  std::size_t bytes_ = 0;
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
