#include "guest/host.h"

#include <mpi.h>
#include <sys/stat.h>

#include <array>
#include <cfenv>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <vector>

namespace {

constexpr int traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;

struct Watched {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Request wildcard = MPI_REQUEST_NULL;
  int received = -1;
};

struct Process {
  std::vector<void (*)(int)> signal_handlers;
  std::vector<int> blocked_signals;
  std::array<int, 3> floating_point{};
  mode_t file_mask = 0;
  std::filesystem::path directory;
};

std::array<Watched, 3> watched;
Process before;
MPI_Errhandler error_handler = MPI_ERRHANDLER_NULL;
int attribute_key = MPI_KEYVAL_INVALID;
int errors = 0;
volatile std::sig_atomic_t signals = 0;

Process look_at_process() {
  Process now;
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  for (int number = 1; number <= SIGSYS; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    now.signal_handlers.push_back(action.sa_handler);
    now.blocked_signals.push_back(sigismember(&mask, number));
  }
  // On x86, the first two read the x87 unit, while arithmetic has a register of its own.
  now.floating_point = {std::fegetround(), fegetexcept(), 0};
#ifdef __SSE__
  now.floating_point[2] = static_cast<int>(__builtin_ia32_stmxcsr() & ~0x3FU);
#endif
  now.file_mask = umask(0);
  umask(now.file_mask);
  now.directory = std::filesystem::current_path();
  return now;
}

const char* disturbance_of(const Watched& one) {
  int done = 0;
  MPI_Request_get_status(one.wildcard, &done, MPI_STATUS_IGNORE);
  if (done != 0) return "a receive got a message that was not the solver's";

  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(one.comm, &handler);
  const bool same_handler = handler == error_handler;
  MPI_Errhandler_free(&handler);
  if (!same_handler) return "an error handler was replaced";

  void* value = nullptr;
  int found = 0;
  MPI_Comm_get_attr(one.comm, attribute_key, static_cast<void*>(&value), &found);
  return found != 0 && value == &one ? nullptr : "an attribute is gone";
}

void require(bool condition, const char* stage, const char* problem) {
  if (condition) return;
  std::fprintf(stderr, "after %s: %s\n", stage, problem);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

void count_error(MPI_Comm* /*comm*/, int* /*code*/, ...) { ++errors; }

}  // namespace

void host_begin(int solver_comm) {
  MPI_Comm_create_errhandler(count_error, &error_handler);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &attribute_key, nullptr);
  watched = {{{MPI_Comm_f2c(solver_comm)}, {MPI_COMM_WORLD}, {MPI_COMM_SELF}}};
  for (Watched& one : watched) {
    MPI_Comm_set_errhandler(one.comm, error_handler);
    MPI_Comm_set_attr(one.comm, attribute_key, &one);
    MPI_Irecv(&one.received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, one.comm, &one.wildcard);
  }

  for (const int number : {SIGUSR1, SIGINT, SIGPIPE, SIGXFSZ}) {
    std::signal(number, [](int /*number*/) { signals = signals + 1; });
  }
  sigset_t mask;
  sigemptyset(&mask);
  sigaddset(&mask, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &mask, nullptr);

  std::fesetround(FE_TOWARDZERO);
  std::feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(traps);
  before = look_at_process();
}

const char* host_disturbance() {
  int ended = 0;
  MPI_Finalized(&ended);
  if (ended != 0) return "MPI was finalised";
  for (const Watched& one : watched) {
    if (const char* const problem = disturbance_of(one)) return problem;
  }
  if (errors != 0) return "an error handler was called";
  if (signals != 0) return "a signal was raised";

  const Process now = look_at_process();
  if (now.signal_handlers != before.signal_handlers) return "a signal handler was replaced";
  if (now.blocked_signals != before.blocked_signals) return "the signal mask changed";
  if (now.floating_point != before.floating_point) return "the floating-point mode changed";
  if (now.file_mask != before.file_mask) return "the umask changed";
  return now.directory == before.directory ? nullptr : "the working directory changed";
}

void host_check(const char* stage, int fine) {
  const char* const problem = host_disturbance();
  require(problem == nullptr, stage, problem);
  require(fine != 0, stage, "the result is wrong");
}

void host_end() {
  const char* const stage = "the end";
  host_check(stage, 1);
  MPI_Barrier(MPI_COMM_WORLD);
  for (Watched& one : watched) {
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(one.comm, &rank);
    MPI_Comm_size(one.comm, &size);
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, /*tag=*/7, one.comm);
    MPI_Status status;
    MPI_Wait(&one.wildcard, &status);
    require(status.MPI_TAG == 7 && one.received == (rank + size - 1) % size, stage,
            "a receive got the wrong message");

    // A receive is posted again in a real solver, and would match anything left over.
    int unread = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, one.comm, &unread, MPI_STATUS_IGNORE);
    require(unread == 0, stage, "a message is left over");

    errors = 0;
    MPI_Send(&rank, 1, MPI_INT, /*dest=*/size, 0, one.comm);
    require(errors == 1, stage, "the solver's own error did not reach its handler");
  }
  std::raise(SIGUSR1);
  require(signals == 1, stage, "a signal did not reach its handler");

  fedisableexcept(traps);
  MPI_Errhandler_free(&error_handler);
  MPI_Comm_free_keyval(&attribute_key);
}
