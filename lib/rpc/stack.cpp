#include "rpc/stack.hpp"

#include <cxxabi.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

// This uses Boost's low-level `fcontext`, because its `fiber` class tells the sanitizers nothing
// unless it is built on the slow `ucontext`.
#include <boost/context/detail/fcontext.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>  // Defines __has_feature where the compiler lacks it.
#endif
#ifndef __has_feature
#define __has_feature(feature) 0  // NOLINT(bugprone-reserved-identifier)
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/lsan_interface.h>
#define UNDER_ASAN(statement) statement
#else
#define UNDER_ASAN(statement)
#endif

#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define UNDER_TSAN(statement) statement
#else
#define UNDER_TSAN(statement)
#endif

namespace cohort::detail::rpc {
namespace {

namespace context = boost::context::detail;

/// Wide, so that a frame with a large array is unlikely to step over it.
constexpr std::size_t guard_bytes = 64 << 10;

}  // namespace

Stack::Stack(std::size_t bytes) : bytes_(guard_bytes + comm::round_up(bytes, guard_bytes)) {
  void* const memory = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  const bool mapped = memory != MAP_FAILED;  // NOLINT(performance-no-int-to-ptr)
  if (!mapped || mprotect(memory, guard_bytes, PROT_NONE) != 0) {
    const int error = errno;
    if (mapped) munmap(memory, bytes_);
    fail<MemoryError>("cannot map a stack of {} bytes: {}", bytes,
                      std::generic_category().message(error));
  }
  memory_ = static_cast<std::byte*>(memory);
  context_ = context::make_fcontext(memory_ + bytes_, bytes_, [](context::transfer_t from) {
    static_cast<Stack*>(from.data)->loop(from.fctx);
  });
  UNDER_ASAN(__lsan_register_root_region(memory_, bytes_));
  UNDER_TSAN(sanitizer_.self = __tsan_create_fiber(0));
}

Stack::~Stack() {
  ending_ = true;
  UNDER_ASAN(enter());  // Only from inside can its fake stack be freed.
  UNDER_ASAN(__lsan_unregister_root_region(memory_, bytes_));
  UNDER_ASAN(__asan_unpoison_memory_region(memory_, bytes_));
  UNDER_TSAN(__tsan_destroy_fiber(sanitizer_.self));
  munmap(memory_, bytes_);
}

// The code that calls `enter` stays on its thread, so it may keep the address of that thread's
// exception state across the switch.
void Stack::enter() noexcept {
  auto& thread_exceptions = *reinterpret_cast<Exceptions*>(abi::__cxa_get_globals());
  std::swap(thread_exceptions, exceptions_);
  void* const target = context_;
  UNDER_ASAN(void* fake_stack = nullptr);
  UNDER_ASAN(__sanitizer_start_switch_fiber(&fake_stack, memory_, bytes_));
  UNDER_TSAN(sanitizer_.resumer = __tsan_get_current_fiber());
  UNDER_TSAN(__tsan_switch_to_fiber(sanitizer_.self, 0));
  context_ = context::jump_fcontext(target, this).fctx;
  UNDER_ASAN(__sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr));
  std::swap(thread_exceptions, exceptions_);
}

void Stack::leave() noexcept {
  void* const resumer = resumer_;
  UNDER_ASAN(__sanitizer_start_switch_fiber(ending_ ? nullptr : &sanitizer_.fake_stack,
                                            sanitizer_.resumer_bottom, sanitizer_.resumer_bytes));
  UNDER_TSAN(__tsan_switch_to_fiber(sanitizer_.resumer, 0));
  resumer_ = context::jump_fcontext(resumer, nullptr).fctx;
  UNDER_ASAN(finish_switch());
}

void Stack::finish_switch() noexcept {
  UNDER_ASAN(__sanitizer_finish_switch_fiber(sanitizer_.fake_stack, &sanitizer_.resumer_bottom,
                                             &sanitizer_.resumer_bytes));
}

void Stack::loop(void* resumer) noexcept {
  finish_switch();
  resumer_ = resumer;
  while (!ending_) {
    body();
    leave();
  }
  leave();
  std::abort();
}

}  // namespace cohort::detail::rpc
