#pragma once

// Barriers for memory that a network card reads. On aarch64, C++'s fences order accesses only among
// the cores, which are the inner shareable domain; a device is in the outer one. On x86 these emit
// no instruction.

namespace cohort::detail::rpc {

/// Every core and device sees earlier stores before later ones.
inline void store_barrier() noexcept {
#ifdef __aarch64__
  asm volatile("dmb oshst" ::: "memory");
#else
  __atomic_thread_fence(__ATOMIC_RELEASE);
#endif
}

/// Earlier loads end before later loads and stores, such as those that start a device's read.
inline void load_barrier() noexcept {
#ifdef __aarch64__
  asm volatile("dmb oshld" ::: "memory");
#else
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
#endif
}

}  // namespace cohort::detail::rpc
