#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace cohort::detail::surrogate {

/// Holds off the thread's floating-point traps, and then restores them and its flags. A solver that
/// traps would otherwise die of a saturated activation, or of a value that a model masks out.
class NoTraps {
 public:
  NoTraps(const NoTraps&) = delete;
  NoTraps& operator=(const NoTraps&) = delete;

#if defined(__x86_64__)
  // <cfenv> also saves the x87 unit, which takes as long as a small prediction.
  NoTraps() noexcept : outer_(_mm_getcsr()) {
    if ((outer_ & _MM_MASK_MASK) != _MM_MASK_MASK) _mm_setcsr(outer_ | _MM_MASK_MASK);
  }
  ~NoTraps() {
    if (_mm_getcsr() != outer_) _mm_setcsr(outer_);
  }

 private:
  unsigned outer_;
#else
  NoTraps() noexcept { std::feholdexcept(&outer_); }
  ~NoTraps() { std::fesetenv(&outer_); }

 private:
  std::fenv_t outer_{};
#endif
};

}  // namespace cohort::detail::surrogate
