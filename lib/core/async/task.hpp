#pragma once

#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <utility>

namespace cohort::detail::inline core {

/// A polled coroutine: how every non-blocking algorithm is written as straight-line code.
///
/// The body waits with `co_await until(condition)` and calls other tasks with `co_await task`.
/// Nothing runs except inside `poll`, and destroying a task cancels it. Reference parameters must
/// outlive the task, which they do when the caller awaits it at once.
///
/// Keep each `co_await` a statement of its own, with no braced temporaries among its arguments:
/// GCC 12 miscompiles other uses.
class [[nodiscard]] Task {
 public:
  struct promise_type {
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() noexcept {}
    void unhandled_exception() noexcept { error = std::current_exception(); }

    // Frames are recycled: malloc would be a visible share of a small collective.
    static void* operator new(std::size_t bytes);
    static void operator delete(void* frame, std::size_t bytes) noexcept;

    bool (*can_resume)(void* awaiter) = nullptr;
    void* awaiter = nullptr;
    std::exception_ptr error;
  };
  using Handle = std::coroutine_handle<promise_type>;

  /// A task that has already finished.
  Task() = default;
  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Task& operator=(Task other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Task() {
    if (handle_) handle_.destroy();
  }

  /// Runs until the body must wait, and returns whether it has finished. A task that has failed
  /// counts as finished: see `error`.
  bool poll() {
    if (!handle_ || handle_.done()) return true;
    const promise_type& promise = handle_.promise();
    if (promise.can_resume != nullptr && !promise.can_resume(promise.awaiter)) return false;
    note_progress();
    handle_.resume();
    return handle_.done();
  }

  std::exception_ptr error() const noexcept { return handle_ ? handle_.promise().error : nullptr; }

  /// Rises whenever a task on this thread moves, at any depth.
  static std::uint64_t progress() noexcept { return steps_taken; }
  static void note_progress() noexcept { ++steps_taken; }

  bool await_ready() { return poll(); }
  void await_suspend(Handle parent) noexcept { resume_when_ready(parent, *this); }
  void await_resume() const {
    if (handle_ && handle_.promise().error) std::rethrow_exception(handle_.promise().error);
  }

  template <class Awaiter>
  static void resume_when_ready(Handle waiter, Awaiter& awaiter) noexcept {
    waiter.promise().awaiter = &awaiter;
    waiter.promise().can_resume = [](void* self) {
      return static_cast<Awaiter*>(self)->await_ready();
    };
  }

 private:
  explicit Task(Handle handle) noexcept : handle_(handle) {}

  static inline thread_local std::uint64_t steps_taken = 0;
  Handle handle_;
};

template <class Condition>
class [[nodiscard]] Until {
 public:
  explicit Until(Condition condition) : condition_(condition) {}

  bool await_ready() { return condition_(); }
  void await_suspend(Task::Handle waiter) noexcept { Task::resume_when_ready(waiter, *this); }
  void await_resume() const noexcept {}

 private:
  Condition condition_;
};

/// Suspends the task until `condition()` is true.
template <class Condition>
Until<Condition> until(Condition condition) {
  return Until<Condition>(condition);
}

/// Awaits a task and then, unless that failed, the task that `next()` returns. A coroutine could do
/// the same, but its frame would be a visible share of a small collective.
template <class Next>
class [[nodiscard]] TaskChain {
 public:
  TaskChain(Task first, Next next) : task_(std::move(first)), next_(std::move(next)) {}

  bool poll() {
    if (!task_.poll()) return false;
    if (std::exchange(first_done_, true) || task_.error()) return true;
    task_ = next_();
    return task_.poll();
  }

  std::exception_ptr error() const noexcept { return task_.error(); }

  bool await_ready() { return poll(); }
  void await_suspend(Task::Handle waiter) noexcept { Task::resume_when_ready(waiter, *this); }
  void await_resume() const { task_.await_resume(); }

 private:
  Task task_;
  Next next_;
  bool first_done_ = false;
};

}  // namespace cohort::detail::inline core
