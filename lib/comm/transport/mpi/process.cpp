#include "comm/transport/mpi/process.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "comm/transport/mpi/blocking_call_watchdog.hpp"
#include "core/error/report.hpp"
#include "core/os/never_destroyed.hpp"

namespace cohort::detail::comm {
namespace {

std::atomic<bool> running = false;
std::atomic<int> thread_level = MPI_THREAD_SINGLE;

bool is_main_thread() noexcept {
  thread_local const bool main = [] {
    int flag = 0;
    return MPI_Is_thread_main(&flag) == MPI_SUCCESS && flag != 0;
  }();
  return main;
}

std::atomic<int> finalize_hooks = 0;

int on_finalize(MPI_Comm /*comm*/, int /*key*/, void* hook, void* /*state*/) {
  reinterpret_cast<void (*)()>(hook)();
  if (--finalize_hooks == 0) running = false;
  return MPI_SUCCESS;
}

}  // namespace

void throw_mpi_error(int code, const char* call) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  if (MPI_Error_string(code, text.data(), &length) != MPI_SUCCESS) text[0] = '\0';
  fail<MpiError>("{} failed with error {}: {}", call, code, text.data());
}

int rank_in(MPI_Comm comm) {
  int rank = 0;
  const auto lock = lock_mpi();
  check_mpi(MPI_Comm_rank(comm, &rank), "MPI_Comm_rank");
  return rank;
}

int ranks_in(MPI_Comm comm) {
  int size = 0;
  const auto lock = lock_mpi();
  check_mpi(MPI_Comm_size(comm, &size), "MPI_Comm_size");
  return size;
}

void require_mpi(std::string_view operation) {
  if (may_call_mpi()) return;
  int started = 0;
  int ended = 0;
  check_mpi(MPI_Initialized(&started), "MPI_Initialized");
  check_mpi(MPI_Finalized(&ended), "MPI_Finalized");
  if (ended != 0) fail<StateError>("{}: MPI has been finalised", operation);
  if (started == 0) {
    fail<StateError>("{}: MPI is not initialised; call MPI_Init first, or use cohort::run",
                     operation);
  }
  int level = 0;
  check_mpi(MPI_Query_thread(&level), "MPI_Query_thread");
  thread_level = level;
  if (level < MPI_THREAD_SERIALIZED && !is_main_thread()) {
    fail<StateError>(
        "{}: at this MPI thread level only the thread that initialised MPI may communicate; "
        "initialise it with MPI_THREAD_MULTIPLE",
        operation);
  }
}

bool may_call_mpi() noexcept {
  return running && (thread_level >= MPI_THREAD_SERIALIZED || is_main_thread());
}

bool mpi_is_thread_safe() noexcept { return thread_level == MPI_THREAD_MULTIPLE; }

std::mutex& serial_mpi_mutex() noexcept {
  static constinit std::mutex mutex;  // Constant, so it outlives any static group.
  return mutex;
}

std::unique_lock<std::mutex> lock_mpi() {
  return mpi_is_thread_safe() ? std::unique_lock<std::mutex>()
                              : std::unique_lock(serial_mpi_mutex());
}

void at_mpi_finalize(void (*hook)()) {
  static std::mutex mutex;
  static std::vector<void (*)()> hooks;
  const std::lock_guard guard(mutex);
  if (std::ranges::find(hooks, hook) != hooks.end()) return;
  // MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF, the newest first.
  const auto lock = lock_mpi();
  int key = 0;
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr),
            "MPI_Comm_create_keyval");
  check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, reinterpret_cast<void*>(hook)),
            "MPI_Comm_set_attr");
  check_mpi(MPI_Comm_free_keyval(&key), "MPI_Comm_free_keyval");
  hooks.push_back(hook);
  ++finalize_hooks;
  running = true;
}

void keep_forever(std::shared_ptr<const void> memory) noexcept {
  struct Kept {
    std::mutex mutex;
    std::vector<std::shared_ptr<const void>> all;
  };
  auto& kept = never_destroyed<Kept>();
  const std::lock_guard lock(kept.mutex);
  kept.all.push_back(std::move(memory));
}

void abort_job(std::string_view message, int exit_code) noexcept {
  if (!message.empty()) report(message);
  std::fflush(nullptr);
  // MPI_Abort can wait for a launcher that it cannot reach.
  const BlockingCallWatchdog call_watchdog(std::chrono::seconds(5), "", exit_code);
  MPI_Abort(MPI_COMM_WORLD, exit_code);
  std::_Exit(exit_code);
}

}  // namespace cohort::detail::comm
