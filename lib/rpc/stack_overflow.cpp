#include "rpc/stack_overflow.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include "rpc/handler_thread.hpp"
#include "rpc/scheduler.hpp"
#include "rpc/stack.hpp"

namespace cohort::detail::rpc {
namespace {

struct sigaction previous_action {};
constinit std::mutex reporters_mutex;
int reporter_count = 0;
bool is_installed = false;

void print_overflow(const Stack& stack) noexcept {
  std::array<char, 256> text{};
  const char* const end =
      fmt::format_to_n(
          text.data(), text.size(),
          "cohort: a handler or continuation of a remote call has overflowed its stack "
          "of {} KiB. Raise stack_bytes in AgentOptions, move large arrays to the heap, or look "
          "for endless recursion\n",
          stack.size() >> 10)
          .out;
  [[maybe_unused]] const auto written = write(STDERR_FILENO, text.data(), end - text.data());
}

void on_fault(int number, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;  // As opposed to a signal that a process has sent.
  const Stack* const stack = Scheduler::current_stack();
  const bool overflowed = is_fault && stack != nullptr && stack->guard_contains(info->si_addr);
  const auto previous = previous_action.sa_handler;
  if (overflowed) print_overflow(*stack);
  if (previous == SIG_IGN && !is_fault) return;
  if (overflowed || previous == SIG_DFL || previous == SIG_IGN) {
    // The instruction faults again, so a core dump shows the right place.
    std::signal(number, SIG_DFL);
    if (!is_fault) std::raise(number);
    return;
  }
  if ((previous_action.sa_flags & SA_RESETHAND) != 0) std::signal(number, SIG_DFL);
  (previous_action.sa_flags & SA_SIGINFO) != 0 ? previous_action.sa_sigaction(number, info, context)
                                               : previous(number);
}

/// A thread's alternate stack for signal handlers, unless it has one already.
class SignalStack {
 public:
  SignalStack() noexcept {
    if (on_background_thread()) {  // These start with every signal blocked.
      sigset_t faults;
      sigemptyset(&faults);
      sigaddset(&faults, SIGSEGV);
      pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);
    }
    stack_t stack{};
    if (sigaltstack(nullptr, &stack) != 0 || (stack.ss_flags & SS_DISABLE) == 0) return;
    stack.ss_size = 1 << 20;  // The replaced handler runs on it too, and may print a backtrace.
    stack.ss_sp = memory_ = std::malloc(stack.ss_size);
    stack.ss_flags = 0;
    if (memory_ != nullptr) sigaltstack(&stack, nullptr);
  }
  SignalStack(const SignalStack&) = delete;
  SignalStack& operator=(const SignalStack&) = delete;

  ~SignalStack() {
    stack_t none{};
    none.ss_flags = SS_DISABLE;
    if (memory_ != nullptr && sigaltstack(&none, nullptr) == 0) std::free(memory_);
  }

 private:
  void* memory_ = nullptr;
};

}  // namespace

OverflowReporter::OverflowReporter() noexcept {
  const std::lock_guard lock(reporters_mutex);
  ++reporter_count;
  if (std::exchange(is_installed, true)) return;
  sigaction(SIGSEGV, nullptr, &previous_action);
  struct sigaction action = previous_action;
  action.sa_sigaction = on_fault;
  action.sa_flags = (action.sa_flags & (SA_NODEFER | SA_RESTART)) | SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, nullptr);
}

OverflowReporter::~OverflowReporter() {
  const std::lock_guard lock(reporters_mutex);
  if (--reporter_count > 0) return;
  struct sigaction action {};
  sigaction(SIGSEGV, nullptr, &action);
  // A later handler may pass its faults on to this one, so installing it again could make a cycle.
  if (action.sa_sigaction != on_fault) return;
  sigaction(SIGSEGV, &previous_action, nullptr);
  is_installed = false;
}

void OverflowReporter::prepare_thread() noexcept { thread_local const SignalStack stack; }

}  // namespace cohort::detail::rpc
