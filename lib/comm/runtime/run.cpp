#include <cohort/comm/run.hpp>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "comm/runtime/ending.hpp"
#include "comm/runtime/own_program.hpp"
#include "comm/transport/mpi/blocking_call_watchdog.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/error/report.hpp"
#include "core/os/environment.hpp"
#include "core/os/launcher.hpp"
#include "tensor/blas_threads.hpp"

namespace cohort::detail::comm {
namespace {

/// Flushes subnormal inputs and results to zero on this thread, for as long as it lives.
class FlushDenormals {
 public:
  FlushDenormals() noexcept { write(saved_ | flush_bits); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { write(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t flush_bits = 0x8040;
  static std::uint64_t read() noexcept { return _mm_getcsr(); }
  static void write(std::uint64_t bits) noexcept { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t flush_bits = 1 << 24;
  static std::uint64_t read() noexcept {
    std::uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void write(std::uint64_t bits) noexcept { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
  static constexpr std::uint64_t flush_bits = 0;
  static std::uint64_t read() noexcept { return 0; }
  static void write(std::uint64_t /*bits*/) noexcept {}
#endif

  std::uint64_t saved_ = read();
};

int wanted_thread_level(const RunOptions& options) {
  constexpr std::array levels{MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED,
                              MPI_THREAD_MULTIPLE};
  auto index = static_cast<int>(options.thread_level);
  try {
    index = read_environment().thread_level.value_or(index);
  } catch (const ArgumentError&) {
    return levels.back();  // The runtime reports it, once for all ranks.
  }
  return levels.at(index);
}

/// Stands in for SIG_IGN, which child processes would inherit.
void do_nothing(int /*signal*/) {}

/// Leaves alone any other action, which is the program's own.
void replace_sigpipe_action(void (*from)(int), void (*to)(int)) {
  struct sigaction action {};
  if (::sigaction(SIGPIPE, nullptr, &action) != 0 || action.sa_handler != from) return;
  action.sa_handler = to;
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGPIPE, &action, nullptr);
}

/// The handler's code goes when a program unloads Cohort.
const struct RestoreOnUnload {
  ~RestoreOnUnload() { restore_sigpipe(); }
} restore_on_unload;

/// Called by the last of Cohort's hooks in `MPI_Finalize`. The others have deadlines of their own,
/// and may rightly take long, as to write a trace.
const std::function<void()>* after_finalize_hooks = nullptr;

int run_started(const std::function<int(Group)>& body, const RunOptions& options,
                Settings& settings) {
  ExitBarrier exit_barrier(settings, "run");
  std::optional<Group> world;
  std::exception_ptr failure;
  int exit_code = 0;
  try {
    refuse_split_launch("run");
    const Group group = Runtime(MPI_COMM_WORLD, options.runtime).world();
    world = group;
    tensor::limit_blas_threads(channel_of(group).topology().core_share);
    std::optional<FlushDenormals> flushing;
    if (read_environment().flush_denormals.value_or(options.flush_denormals)) flushing.emplace();
    exit_code = body(group);
  } catch (...) {
    failure = std::current_exception();
  }
  std::fflush(nullptr);
  try {
    require_mpi("run");  // The body may have finalised it.
  } catch (const StateError&) {
    if (failure) report(message_of(failure));
    throw;
  }
  const bool any_failed = exit_barrier.wait(world ? &channel_of(*world) : nullptr, failure);
  if (world) channel_of(*world).close();
  return any_failed && exit_code == 0 ? EXIT_FAILURE : exit_code;
}

}  // namespace

std::optional<std::string> describe_split_launch() {
  if (ranks_in(MPI_COMM_WORLD) > 1 || read_environment().task_farm.value_or(false)) return {};
  const int processes = launched_processes();
  if (processes == 1) return {};
  return fmt::format(
      "the launcher started {} processes, but MPI has made each a job of one rank, so they would "
      "work separately and overwrite each other's files. Use the mpirun of the MPI that the "
      "program was built with, or give srun the right --mpi, such as pmix, pmi2 or cray_shasta. If "
      "they are meant to be separate jobs, set COHORT_TASK_FARM=on",
      processes);
}

void refuse_split_launch(const char* operation) {
  require_mpi(operation);
  if (const auto problem = describe_split_launch()) fail<StateError>("{}: {}", operation, *problem);
}

bool start_mpi(int argc, char** argv, const RunOptions& options) {
  int adopted = 0;
  check_mpi(MPI_Initialized(&adopted), "MPI_Initialized");
  if (adopted != 0) return false;
  int provided = 0;
  const bool has_arguments = argv != nullptr;
  check_mpi(MPI_Init_thread(has_arguments ? &argc : nullptr, has_arguments ? &argv : nullptr,
                            wanted_thread_level(options), &provided),
            "MPI_Init_thread");
  require_mpi("MPI_Init_thread");
  at_mpi_finalize([] {
    if (after_finalize_hooks != nullptr) (*after_finalize_hooks)();
  });
  // Open MPI's write to a dead peer would kill this rank, which the launcher might then blame.
  if (ranks_in(MPI_COMM_WORLD) > 1) replace_sigpipe_action(SIG_DFL, do_nothing);
  return true;
}

void restore_sigpipe() noexcept { replace_sigpipe_action(do_nothing, SIG_DFL); }

void end_mpi(const Settings& settings, const char* operation) {
  // The ranks can no longer choose one of them to warn, so log P of them do.
  const int rank = rank_in(MPI_COMM_WORLD);
  const auto warn_after = (rank & (rank - 1)) == 0 ? settings.warn_after() : Clock::duration::max();
  std::optional<BlockingCallWatchdog> watchdog;
  const std::function<void()> start_watchdog = [&] {
    watchdog.emplace(operation, "MPI_Finalize", settings.timeout(), warn_after);
  };
  after_finalize_hooks = &start_watchdog;
  const int outcome = MPI_Finalize();
  after_finalize_hooks = nullptr;
  restore_sigpipe();
  check_mpi(outcome, "MPI_Finalize");
}

}  // namespace cohort::detail::comm

namespace cohort::detail {

using namespace comm;

int run(int argc, char** argv, const std::function<int(Group)>& body, const RunOptions& options) {
  const bool started = start_mpi(argc, argv, options);
  int exit_code = EXIT_FAILURE;
  std::shared_ptr<Settings> settings;
  try {
    require_mpi("run");
    settings = resolve_settings(options.runtime);
    exit_code = run_started(body, options, *settings);
  } catch (const StateError& error) {
    report(error.what());  // MPI has ended, so there is no job left to abort.
    if (started) restore_sigpipe();
    return EXIT_FAILURE;
  } catch (const Error& error) {
    abort_job(error.what());
  }
  if (started) end_mpi(*settings, "run");
  return exit_code;
}

}  // namespace cohort::detail
