#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/async/progress.hpp"
#include "core/error/namespaces.hpp"
#include "rpc/scheduler.hpp"

// A thread that runs a handler cannot return from its own wait until the handler ends or waits. So
// while the program has a punctual call, which is one with a timeout of its choosing, its threads
// leave the handlers of threaded agents to a background thread. That costs each a thread switch,
// which calls with the group's timeout are spared.

namespace cohort::detail::rpc {

/// Count the punctual calls of all agents.
void begin_punctual_call() noexcept;
void end_punctual_call() noexcept;

/// Whether this thread should leave handlers to a `HandlerThread` now.
bool should_delegate_handlers() noexcept;

/// Whether this is the progress thread or a `HandlerThread`.
bool on_background_thread() noexcept;

/// Polls an engine on request. The progress thread cannot do this, since it stands back while other
/// threads poll. It also polls everything while one of `handlers` holds the only thread that did,
/// so that the rank still shows life. Thread-safe.
class HandlerThread {
 public:
  HandlerThread(Pollable& engine, const Scheduler& handlers) noexcept
      : engine_(engine), handler_scheduler_(handlers) {}
  HandlerThread(const HandlerThread&) = delete;
  HandlerThread& operator=(const HandlerThread&) = delete;
  ~HandlerThread() { stop(); }

  /// Starts the thread, unless it runs. Returns false if there can be no thread.
  bool start();

  /// The same, and has the thread poll until nothing moves.
  bool wake();

  /// Ends the thread for good. If that thread calls this itself, the engine must live on.
  void stop() noexcept;

 private:
  void serve();

  Pollable& engine_;
  const Scheduler& handler_scheduler_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread thread_;
  bool woken_ = false;
  std::atomic<bool> stopped_ = false;
};

}  // namespace cohort::detail::rpc
