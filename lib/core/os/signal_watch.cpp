#include "core/os/signal_watch.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <optional>
#include <system_error>

#include "core/error/report.hpp"

namespace cohort::detail::inline core {

/// Intel's Fortran run time installs this for SIGTERM and SIGINT, and it ends the process. Its
/// address is null in a program without that run time.
[[gnu::weak]] void intel_fortran_handler(int, siginfo_t*, void*) asm("for__signal_handler");

namespace {

using PlainHandler = void (*)(int);
using DetailedHandler = void (*)(int, siginfo_t*, void*);
static_assert(std::atomic<PlainHandler>::is_always_lock_free);

/// What one of our handlers has replaced.
struct Layer {
  std::atomic<PlainHandler> plain = nullptr;
  std::atomic<DetailedHandler> detailed = nullptr;
  std::atomic<bool> chaining = false;

  bool installed = false;
  struct sigaction previous {};
};

/// The state of one signal. The handlers use only the atomics; `mutex` covers the rest.
struct Slot {
  std::atomic<std::uint32_t> arrivals = 0;
  std::atomic<int> unchained_watches = 0;
  std::atomic<pid_t> process = 0;  ///< The one that made the latest watch.
  /// The second goes on top of a handler that has replaced the first, and may still call it.
  std::array<Layer, 2> layers;

  int watches = 0;
  std::optional<pthread_t> unblocked_on;
};

std::mutex mutex;
std::array<Slot, NSIG> slots;

bool uninstall(int signal, Slot& slot) noexcept;

template <std::size_t Level>
void handle(int signal, siginfo_t* info, void* context) {
  Slot& slot = slots[signal];
  Layer& layer = slot.layers[Level];
  // A forked child gets the signal as if it had never been watched. A fork handler would come too
  // late for one that the parent sends at once.
  if (slot.process != ::getpid() && uninstall(signal, slot)) {
    ::raise(signal);
    return;
  }
  ++slot.arrivals;
  // The program's handler may itself chain to this one.
  if (slot.unchained_watches > 0 || layer.chaining.exchange(true)) return;
  if (const DetailedHandler detailed = layer.detailed) {
    detailed(signal, info, context);
  } else if (const PlainHandler plain = layer.plain) {
    plain(signal);
  }
  layer.chaining = false;
}

constexpr std::array<DetailedHandler, 2> handlers{handle<0>, handle<1>};

struct sigaction action_of(int signal) noexcept {
  struct sigaction action {};
  ::sigaction(signal, nullptr, &action);
  return action;
}

/// The layer whose handler `action` has, or null if that is not one of ours.
Layer* layer_of(const struct sigaction& action, Slot& slot) noexcept {
  for (std::size_t level = 0; level < handlers.size(); ++level) {
    if (action.sa_sigaction == handlers[level]) return &slot.layers[level];
  }
  return nullptr;
}

void install(int signal, Slot& slot, bool chain) {
  struct sigaction action = action_of(signal);
  if (layer_of(action, slot) != nullptr) return;
  const bool is_function = action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  const bool is_detailed = (action.sa_flags & SA_SIGINFO) != 0;
  if (!is_function) slot.layers[0].installed = false;
  const std::size_t level = slot.layers[0].installed ? 1 : 0;
  Layer& layer = slot.layers[level];
  layer.previous = action;
  const bool is_programs = is_function && action.sa_sigaction != intel_fortran_handler;
  layer.detailed = is_programs && is_detailed ? action.sa_sigaction : nullptr;
  layer.plain = is_programs && !is_detailed ? action.sa_handler : nullptr;

  // Reads and writes go on as if nothing had come, unless the program's handler interrupts them.
  action.sa_flags = SA_SIGINFO | (is_programs && chain ? action.sa_flags & (SA_RESTART | SA_ONSTACK)
                                                       : SA_RESTART);
  action.sa_sigaction = handlers[level];
  if (::sigaction(signal, &action, nullptr) != 0) {
    const int code = errno;
    fail("cannot catch signal {}: {}", signal, std::generic_category().message(code));
  }
  layer.installed = true;
}

/// Leaves a handler that the program has installed since, and then returns false.
bool uninstall(int signal, Slot& slot) noexcept {
  Layer* const layer = layer_of(action_of(signal), slot);
  if (layer == nullptr) return false;
  ::sigaction(signal, &layer->previous, nullptr);
  layer->installed = false;
  return true;
}

/// Blocks or unblocks `signal` on this thread, and returns whether it was blocked.
bool change_mask(int how, int signal) noexcept {
  sigset_t set;
  sigset_t before;
  sigemptyset(&set);
  sigaddset(&set, signal);
  return pthread_sigmask(how, &set, &before) == 0 && sigismember(&before, signal) == 1;
}

}  // namespace

bool SignalWatch::can_watch(int signal) noexcept {
  for (const int fatal : {SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) {
    if (signal == fatal) return false;
  }
  // The C library keeps some for itself.
  return signal > 0 && signal < NSIG && ::sigaction(signal, nullptr, nullptr) == 0;
}

SignalWatch::SignalWatch(int signal, bool chain)
    : signal_(signal), chain_(chain), seen_(slots.at(signal).arrivals.load()) {
  const std::lock_guard lock(mutex);
  Slot& slot = slots[signal];
  slot.process = ::getpid();
  install(signal, slot, chain);
  ++slot.watches;
  if (!chain) ++slot.unchained_watches;
  // This delivers a signal that the launcher has held back since the process started.
  if (change_mask(SIG_UNBLOCK, signal)) slot.unblocked_on = pthread_self();
}

SignalWatch::~SignalWatch() {
  const std::lock_guard lock(mutex);
  Slot& slot = slots[signal_];
  if (--slot.watches == 0) {
    if (slot.unblocked_on && pthread_equal(*slot.unblocked_on, pthread_self()) != 0) {
      change_mask(SIG_BLOCK, signal_);
    }
    slot.unblocked_on.reset();
    uninstall(signal_, slot);
  }
  if (!chain_) --slot.unchained_watches;
}

bool SignalWatch::arrived() const noexcept { return slots[signal_].arrivals != seen_; }

void SignalWatch::reset() noexcept { seen_ = slots[signal_].arrivals.load(); }

}  // namespace cohort::detail::inline core
