#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <iterator>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include <cohort/core/cuda.hpp>
#include <cohort/core/error.hpp>

namespace cohort {

template <class T>
class Future;

namespace detail::inline core {
class Fiber;
}  // namespace detail::inline core

namespace detail {

class FutureHandle;

using Continuations = std::vector<std::function<void()>>;

/// What a future and its producer share, whatever the value's type.
class FutureState {
 public:
  FutureState() = default;
  FutureState(const FutureState&) = delete;
  FutureState& operator=(const FutureState&) = delete;

  /// Warns of an error that nobody saw.
  virtual ~FutureState();

  bool done() const noexcept { return done_.load(std::memory_order_acquire); }

  /// Whether it is done, and no other thread is still running its continuations.
  bool settled() const noexcept;

  /// Called once by the producer, after it has stored any value. Runs the continuations.
  void finish(std::exception_ptr error = nullptr);

  /// The same, but leaves the continuations for the caller to pass to `run_continuations`.
  [[nodiscard]] Continuations publish(std::exception_ptr error);

  /// Runs `continuation` now if the state is done, and otherwise in `finish`. Either way it runs
  /// in the caller's `Context`. `self` points to this state, and lets a continuation that would
  /// nest too deeply be put off.
  void on_done(std::function<void()> continuation,
               const std::shared_ptr<FutureState>& self = nullptr);

  /// Drives progress until done, then rethrows the error, if any.
  void wait();

  /// Drives progress until done or until `time` has passed, and returns whether it is done.
  bool wait_for(std::chrono::duration<double> time);

  /// Counts a consumer that starts, or with -1 stops, waiting with no limit of its own.
  virtual void add_waiter(int /*count*/) noexcept {}

  /// See `Future::cancel`.
  virtual bool cancel() { return false; }

  /// The state at the start of a chain of `then`, which lives as long as this one has a handle.
  virtual FutureState& origin() noexcept { return *this; }

  bool has_continuations() const noexcept { return continued_; }

  void ignore_error() noexcept { error_seen_ = true; }

  /// Called whenever a consumer learns that the future is done. Work on a GPU is done once it is
  /// queued, and only now must the consumer's stream wait for it.
  virtual void observed() {}

  /// Whether the value has lost its autograd history, by travelling outside any `AutogradContext`.
  /// `wait` then throws inside a context, where the value would be mistaken for a constant.
  bool is_untracked() const noexcept { return untracked_.load(std::memory_order_relaxed); }
  void set_untracked(bool untracked) noexcept {
    untracked_.store(untracked, std::memory_order_relaxed);
  }

  /// Whether it stands for work on a GPU. Set before any consumer has it.
  bool on_gpu = false;

  /// Whether one handle is the only possible reader of the value.
  bool exclusive() const noexcept { return handles_ == 1 && !continued_; }

 protected:
  /// Called when the last handle goes, so that an operation on borrowed memory can end first.
  virtual void released() noexcept {}

  /// Called after that. Gives up the handle on the state that this one follows, if any.
  virtual FutureHandle take_source() noexcept;

 private:
  friend class FutureHandle;

  void sleep_until_done(Fiber& fiber);

  std::mutex mutex_;
  Continuations continuations_;
  std::weak_ptr<FutureState> weak_self_;  ///< Set by `then`, before the state is done.
  Fiber* sleepers_ = nullptr;
  std::exception_ptr error_;
  std::atomic<std::thread::id> continuing_thread_{std::thread::id()};
  std::atomic<int> handles_ = 0;
  std::atomic<bool> done_ = false;
  std::atomic<bool> error_seen_ = false;
  std::atomic<bool> continued_ = false;
  std::atomic<bool> untracked_ = false;
};

void run_continuations(const Continuations& continuations);

/// Finishes the state that the running continuation produces. Its own continuations run once that
/// one has returned, so a chain takes no stack.
void finish_link(const std::shared_ptr<FutureState>& link, std::exception_ptr error);

/// See `cohort::wait_any`. Null stands for an empty future.
std::size_t wait_for_any(std::span<FutureState* const> states);

template <class AnyFuture>
FutureState* state_or_null(const AnyFuture& future) {
  return future.valid() ? &shared_state_of(future) : nullptr;
}

/// A reference to a state from the consumer's side. Producers hold plain shared pointers.
class FutureHandle {
 public:
  FutureHandle() = default;
  explicit FutureHandle(std::shared_ptr<FutureState> state) noexcept : state_(std::move(state)) {
    if (state_) ++state_->handles_;
  }
  FutureHandle(const FutureHandle& other) noexcept : FutureHandle(other.state_) {}
  FutureHandle(FutureHandle&&) noexcept = default;
  FutureHandle& operator=(FutureHandle other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~FutureHandle() {
    if (state_ && --state_->handles_ == 0) release();
  }

  bool valid() const noexcept { return state_ != nullptr; }

  /// Throws `StateError` if the handle is empty.
  const std::shared_ptr<FutureState>& state() const;

  bool ready() const;

 private:
  void release() noexcept;

  std::shared_ptr<FutureState> state_;
};

template <class T>
struct ValueState : FutureState {
  std::optional<T> value;
};

template <>
struct ValueState<void> : FutureState {};

/// The state behind `then`. Dropping it counts as dropping the future that it follows.
template <class T, class Function, class OnError>
class ContinuedState : public ValueState<T> {
 public:
  ContinuedState(FutureHandle source, Function function, OnError on_error)
      : source_(std::move(source)), function_(std::move(function)), on_error_(std::move(on_error)) {
    this->on_gpu = source_.state()->on_gpu;
    if (this->on_gpu) stream_ = cuda::current_stream();
  }

  /// Stores the value, or returns the error.
  template <class Source>
  std::exception_ptr run(ValueState<Source>& source) {
    try {
      std::exception_ptr source_error;
      if constexpr (std::is_null_pointer_v<OnError>) {
        source.wait();
      } else {
        try {
          source.wait();
        } catch (...) {
          source_error = std::current_exception();
        }
      }
      std::optional<cuda::StreamGuard> guard;
      if (this->on_gpu && stream_ != cuda::current_stream())
        guard.emplace(stream_, cuda::StreamGuardOptions{.ordered = false});
      const auto call = [&]() -> T {
        if constexpr (!std::is_null_pointer_v<OnError>) {
          if (source_error) return on_error_(source_error);
        }
        if constexpr (std::is_void_v<Source>) {
          return function_();
        } else {
          return function_(*source.value);
        }
      };
      if constexpr (std::is_void_v<T>) {
        call();
      } else {
        this->value.emplace(call());
        // Only what can hold a tensor can have lost a history.
        if (!std::is_trivially_copyable_v<T>) this->set_untracked(source.is_untracked());
      }
    } catch (...) {
      return std::current_exception();
    }
    return nullptr;
  }

  void add_waiter(int count) noexcept override {
    if (source_.valid()) origin_.add_waiter(count);
  }

  bool cancel() override {
    if (!origin_.cancel()) return false;
    if (std::is_null_pointer_v<OnError>) this->ignore_error();
    return true;
  }

  FutureState& origin() noexcept override { return origin_; }

 private:
  FutureHandle take_source() noexcept override { return std::move(source_); }

  FutureHandle source_;
  FutureState& origin_ = source_.state()->origin();
  Function function_;
  OnError on_error_;
  Stream stream_;
};

/// A standard container claims to be copyable even when its elements are not.
template <class T>
constexpr bool is_copyable() {
  if constexpr (requires { requires !std::is_same_v<typename T::value_type, T>; }) {
    return std::is_copy_constructible_v<T> && is_copyable<typename T::value_type>();
  } else {
    return std::is_copy_constructible_v<T>;
  }
}

template <class Function, class T>
struct ContinuationResult : std::invoke_result<Function&, T&> {};

template <class Function>
struct ContinuationResult<Function, void> : std::invoke_result<Function&> {};

}  // namespace detail

/// The result of an asynchronous operation. Copies share the result.
///
/// Dropping the last copy of an unfinished collective's future waits for the collective and its
/// continuations, so what they borrow is never used after that. docs/errors.md covers dropping one
/// during an exception.
template <class T>
class [[nodiscard]] Future {
 public:
  Future() = default;
  explicit Future(std::shared_ptr<detail::ValueState<T>> state) : handle_(std::move(state)) {}

  /// False if default-constructed or moved from.
  bool valid() const noexcept { return handle_.valid(); }

  /// Drives progress once, and tells whether the operation has ended, well or badly.
  bool ready() const { return handle_.ready(); }

  /// Blocks until the operation has ended, and throws its error, if any.
  void wait() const { handle_.state()->wait(); }

  /// Blocks for at most `time`, and tells whether the operation has ended, well or badly. If not,
  /// the operation goes on.
  [[nodiscard]] bool wait_for(std::chrono::duration<double> time) const {
    return handle_.state()->wait_for(time);
  }

  /// Withdraws a receive that no message has matched yet, and returns whether it did. The future
  /// then ends with `StateError`, and the message is left for another receive. No other operation
  /// can be cancelled. Not collective, and does not block.
  bool cancel() const { return handle_.state()->cancel(); }

  /// Waits, and returns a reference to the value.
  std::add_lvalue_reference_t<T> get() const& {
    wait();
    if constexpr (!std::is_void_v<T>) return *state().value;
  }

  /// Waits, and returns the value: moved, unless someone else can still read it.
  T get() && {
    wait();
    if constexpr (!std::is_void_v<T>) {
      if constexpr (detail::is_copyable<T>()) {
        if (!state().exclusive()) return *state().value;
      }
      return std::move(*state().value);
    }
  }

  /// Calls `function` with the value (or with nothing, for `void`) once there is one, on the
  /// thread that finishes the operation. An error skips `function`. It passes to the new future,
  /// or else as a `std::exception_ptr` to `on_error`, which returns what `function` would or
  /// throws. After an operation on a GPU, `function` runs on the stream that is current now, which
  /// must exist until then. docs/collectives.md covers continuations that nest deeply.
  template <class Function, class OnError = std::nullptr_t>
  auto then(Function function, OnError on_error = nullptr) const {
    using Result = std::decay_t<typename detail::ContinuationResult<Function, T>::type>;
    using Link = detail::ContinuedState<Result, Function, OnError>;
    auto next = std::make_shared<Link>(handle_, std::move(function), std::move(on_error));
    Future<Result> result(next);
    state().on_done(
        [link = std::shared_ptr<detail::FutureState>(std::move(next)), source = &state()] {
          detail::finish_link(link, static_cast<Link&>(*link).run(*source));
        },
        handle_.state());
    return result;
  }

 private:
  friend detail::ValueState<T>& shared_state_of(const Future& self) { return self.state(); }

  detail::ValueState<T>& state() const {
    return static_cast<detail::ValueState<T>&>(*handle_.state());
  }

  detail::FutureHandle handle_;
};

/// Waits for every future in a range, and then throws the first error among them, if any.
template <class Futures>
void wait_all(const Futures& futures) {
  std::exception_ptr first;
  for (const auto& future : futures) {
    try {
      future.wait();
    } catch (...) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

/// Blocks until a future in a range has ended, well or badly, and returns the index of the first
/// that has. It skips empty futures, so assign `{}` to one that you have dealt with. Throws
/// `ArgumentError` if all are empty.
template <class Futures>
std::size_t wait_any(const Futures& futures) {
  std::vector<detail::FutureState*> states;
  states.reserve(std::size(futures));
  for (const auto& future : futures) states.push_back(detail::state_or_null(future));
  return detail::wait_for_any(states);
}

/// The same for two or more futures of any types.
template <class First, class Second, class... Rest>
std::size_t wait_any(const Future<First>& first, const Future<Second>& second,
                     const Future<Rest>&... rest) {
  const std::array states{detail::state_or_null(first), detail::state_or_null(second),
                          detail::state_or_null(rest)...};
  return detail::wait_for_any(states);
}

}  // namespace cohort
