#include "rpc/stack.hpp"

#include <cxxabi.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>
#include <utility>

// This uses Boost's low-level `fcontext`, because its `fiber` class tells the sanitizers nothing
// unless it is built on the slow `ucontext`.
#include <boost/context/detail/fcontext.hpp>

#include <cohort/rpc/options.hpp>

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

#ifdef _LIBCPPABI_VERSION
// The Itanium C++ ABI requires this function. libc++abi has it, but does not declare it.
namespace __cxxabiv1 {                 // NOLINT(bugprone-reserved-identifier)
extern "C" void* __cxa_get_globals();  // NOLINT(bugprone-reserved-identifier)
}  // namespace __cxxabiv1
#endif

namespace cohort::detail::rpc {
namespace {

namespace context = boost::context::detail;

constexpr std::size_t largest_page = 64 << 10;

std::atomic<std::size_t> stack_count = 0;

/// `RLIM_INFINITY` is larger than any limit.
std::size_t soft_limit(decltype(RLIMIT_AS) resource) noexcept {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

/// A frame with a large array could step over a narrow guard, into another handler's stack. A guard
/// costs only address space, so it is wide unless that is limited.
std::size_t guard_bytes_for(std::size_t stack_bytes) noexcept {
  constexpr std::size_t wide = 64 << 20;
  return soft_limit(RLIMIT_AS) == RLIM_INFINITY ? std::max(wide, stack_bytes) : stack_bytes;
}

}  // namespace

std::size_t Stack::max_count(std::size_t bytes) {
  std::size_t mappings = 65530;  // The kernel's default, for where /proc is hidden.
  std::ifstream("/proc/sys/vm/max_map_count") >> mappings;
  const std::size_t by_mappings = mappings / 8 * 7 / 2;  // A stack and its guard take one each.
  const std::size_t by_addresses = soft_limit(RLIMIT_AS) / 2 / (bytes + guard_bytes_for(bytes));
  const std::size_t by_data = soft_limit(RLIMIT_DATA) / 2 / bytes;
  // Some systems allow any number of mappings, and endless recursion must not use up the memory.
  return std::clamp<std::size_t>(std::min({by_mappings, by_addresses, by_data}), 1, 1 << 18);
}

std::size_t Stack::count() noexcept { return stack_count; }

Stack::Stack(std::size_t bytes)
    : bytes_(comm::round_up(bytes, largest_page)), guard_bytes_(guard_bytes_for(bytes_)) {
  void* const region = mmap(nullptr, guard_bytes_ + bytes_, PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  const bool mapped = region != MAP_FAILED;  // NOLINT(performance-no-int-to-ptr)
  if (mapped) memory_ = static_cast<std::byte*>(region) + guard_bytes_;
  if (!mapped || mprotect(memory_, bytes_, PROT_READ | PROT_WRITE) != 0) {
    const int error = errno;
    if (mapped) munmap(region, guard_bytes_ + bytes_);
    fail<MemoryError>("cannot map a stack of {} bytes: {}", bytes,
                      std::generic_category().message(error));
  }
  madvise(memory_, bytes_, MADV_NOHUGEPAGE);  // Or the first frame could cost 2 MiB.
  ++stack_count;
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
  munmap(memory_ - guard_bytes_, guard_bytes_ + bytes_);
  --stack_count;
}

// The top stays, since it holds the frame of `loop`.
void Stack::release_pages() noexcept { madvise(memory_, bytes_ - largest_page, MADV_DONTNEED); }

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

// A new thread gets `ulimit -s`, but only 2 MiB if that is unlimited.
std::size_t cohort::detail::calls::default_stack_bytes() noexcept {
  constexpr std::size_t usual = 8 << 20;
  const std::size_t limit = rpc::soft_limit(RLIMIT_STACK);
  if (limit == RLIM_INFINITY) return usual;
  return std::max(usual, std::min({limit, std::size_t{1} << 30, rpc::soft_limit(RLIMIT_AS) / 256}));
}
