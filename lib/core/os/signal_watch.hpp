#pragma once

#include <atomic>
#include <cstdint>

namespace cohort::detail::inline core {

/// Notices one signal for as long as it lives. All watches of a signal share one handler, which
/// only counts, so that it never touches an object that another thread may be destroying.
class SignalWatch {
 public:
  /// Whether a program can catch `signal` and go on.
  static bool can_watch(int signal) noexcept;

  /// The handler that was there before is still called, unless a live watch has `chain` false or
  /// it is that of Intel's Fortran run time. A forked child has only that earlier handler.
  SignalWatch(int signal, bool chain);
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;
  ~SignalWatch();

  int signal() const noexcept { return signal_; }

  /// Whether it has come since construction or `reset`. Both are safe in a signal handler.
  bool arrived() const noexcept;
  void reset() noexcept;

 private:
  int signal_;
  bool chain_;
  std::atomic<std::uint32_t> seen_;
};

}  // namespace cohort::detail::inline core
