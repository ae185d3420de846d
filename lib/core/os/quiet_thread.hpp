#pragma once

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <thread>

namespace cohort::detail::inline core {

/// Starts a thread on which the host program's signals never land. If the system has none to give,
/// the result is not joinable.
template <class Body>
std::thread start_quiet_thread(Body body) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);  // The thread inherits this mask.
  std::thread thread;
  try {
    thread = std::thread(body);
  } catch (const std::system_error&) {
    thread = {};
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return thread;
}

}  // namespace cohort::detail::inline core
