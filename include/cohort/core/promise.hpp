#pragma once

#include <typeinfo>

#include <cohort/core/error.hpp>
#include <cohort/core/future.hpp>

namespace cohort {
namespace detail {

/// What the copies of a promise share. Its destructor fails the future if no value or error was
/// set.
class PromiseState {
 public:
  explicit PromiseState(FutureState& state);
  PromiseState(const PromiseState&) = delete;
  PromiseState& operator=(const PromiseState&) = delete;
  ~PromiseState();

  /// Throws `StateError` if it has been claimed before.
  void claim(const char* operation);

  void set_error(std::exception_ptr error);

 private:
  FutureState& state_;
  std::shared_ptr<void> pending_;  ///< From `Context::note_promise`.
  std::atomic<bool> claimed_ = false;
};

template <class T, class Argument>
void require_no_slicing(const Argument& argument) {
  if constexpr (std::is_polymorphic_v<T> && std::is_base_of_v<T, Argument>) {
    if (typeid(argument) == typeid(T)) return;
    throw ArgumentError(
        "set_value: an object of a derived class would be cut down to the promise's type. Make a "
        "promise of that class, or of a std::variant of the derived classes");
  }
}

}  // namespace detail

/// The producing end of a `Future`, with which an RPC handler answers later. Copies are the same
/// promise, and any thread may use it. If the last copy goes unused, the future gets `StateError`.
template <class T>
class Promise {
 public:
  Promise() = default;

  // No moves, so that a promise is never empty.
  Promise(const Promise&) = default;
  Promise& operator=(const Promise&) = default;
  ~Promise() = default;

  Future<T> future() const { return shared_->future; }

  /// Makes the value from the arguments, and runs the future's continuations. If making it throws,
  /// the future gets that error. Throws `StateError` if the promise has been used.
  template <class... Arguments>
  void set_value(Arguments&&... arguments) const {
    static_assert(std::is_void_v<T> == (sizeof...(Arguments) == 0),
                  "cohort: set_value takes a value, unless the promise is of void");
    const auto shared = shared_;  // A continuation may destroy this copy.
    shared->producer.claim("set_value");
    std::exception_ptr error;
    if constexpr (!std::is_void_v<T>) {
      try {
        if constexpr (sizeof...(Arguments) == 1) detail::require_no_slicing<T>(arguments...);
        shared_state_of(shared->future).value.emplace(std::forward<Arguments>(arguments)...);
      } catch (...) {
        error = std::current_exception();
      }
    }
    shared_state_of(shared->future).finish(error);
  }

  /// The same for an error.
  void set_error(std::exception_ptr error) const {
    const auto shared = shared_;
    shared->producer.set_error(std::move(error));
  }

 private:
  struct Shared {
    Future<T> future{std::make_shared<detail::ValueState<T>>()};
    detail::PromiseState producer{shared_state_of(future)};
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace cohort
