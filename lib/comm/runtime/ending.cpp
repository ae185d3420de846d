#include "comm/runtime/ending.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <fstream>

#include "comm/base/machine.hpp"
#include "comm/base/wording.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/error/report.hpp"
#include "core/os/hash.hpp"
#include "core/os/quiet_thread.hpp"

namespace cohort::detail::comm {
namespace {

using namespace std::chrono_literals;

/// How long a failed rank waits for the others to fail too, which spares the user P copies of one
/// message. A timeout often follows from another rank's failure, which should be printed first.
Clock::duration grace_for(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const TimeoutError&) {
    return 2s;
  } catch (...) {
    return 1s;
  }
}

[[noreturn]] void abort_after_callback(std::string_view message) {
  if (may_call_mpi()) {
    const auto lock = lock_mpi();
    call_failure_callback();
  }
  abort_job(message);
}

constexpr std::uint64_t exit_endpoint_id = 0x65786974;

/// Guards each barrier's endpoint and answers, and `heartbeats_stopped`. Take it after `lock_mpi`.
constinit std::mutex exit_mutex;
constinit bool heartbeats_stopped = false;
constinit std::atomic<pid_t> exit_process = 0;

/// A program may finalise MPI, or exit, while a barrier exists. It may still wait at the barrier in
/// an exit handler, and the waiting thread then answers.
void stop_heartbeats() {
  if (getpid() != exit_process) return;  // A forked child may have inherited the mutex locked.
  const std::lock_guard lock(exit_mutex);
  heartbeats_stopped = true;
}

std::uint64_t find_pid_space() {
  struct stat status {};
  const bool has_namespace = stat("/proc/self/ns/pid", &status) == 0;
  return hash_of(find_process_location().host, has_namespace ? status.st_ino : 0);
}

}  // namespace

ExitBarrier::ExitBarrier(Communicator comm, const Settings& settings)
    : comm_(std::move(comm)),
      link_{comm_.get(), rank_in(comm_.get()), ranks_in(comm_.get()), 1024},
      endpoint_(link_, exit_endpoint_id, {}),
      answers_(link_.size) {
  exit_process = getpid();
  at_mpi_finalize(stop_heartbeats);
  if (link_.size == 1 || !mpi_is_thread_safe() || !settings.options.progress_thread) return;
  std::atexit(stop_heartbeats);
  heartbeat_ = start_quiet_thread([this, destroyed = destroyed_.get_future().share()] {
    try {
      while (destroyed.wait_for(Clock::longest_gap / 4) == std::future_status::timeout) {
        Clock::now();  // So that only a suspension leaves a gap.
        const std::lock_guard lock(exit_mutex);
        if (heartbeats_stopped) return;
        answer_probes();
      }
    } catch (const std::exception& error) {
      warn(fmt::format("this rank can no longer show that it is alive: {}", error.what()));
    }
  });
}

ExitBarrier::ExitBarrier(Settings& settings, std::string_view operation)
    : ExitBarrier(Communicator::duplicate(MPI_COMM_WORLD, settings, operation), settings) {
  const auto processes = std::make_shared<std::vector<Process>>(link_.size);
  (*processes)[link_.rank] = {find_pid_space(), getpid(), heartbeat_.joinable() ? 1 : 0};
  MPI_Request request = MPI_REQUEST_NULL;
  {
    const auto lock = lock_mpi();
    check_mpi(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, processes->data(), sizeof(Process),
                             MPI_BYTE, link_.comm, &request),
              "MPI_Iallgather");
  }
  if (!wait_for(request, settings.timeout())) {
    keep_forever(processes);
    comm_.release();
    fail<TimeoutError>("{}: not every rank of the job arrived within {}", operation,
                       in_words(settings.timeout()));
  }
  processes_ = std::move(*processes);
}

ExitBarrier::~ExitBarrier() {
  destroyed_.set_value();
  if (heartbeat_.joinable()) heartbeat_.join();
  if (may_call_mpi()) {
    const auto lock = lock_mpi();
    endpoint_.close();
  }
  retire_communicator(std::move(comm_));
}

/// Waiting ranks start to probe in stages, each twice as large as the one before, and stop when
/// they hear from an earlier rank. The stage comes from a hash, so that the first stage with any
/// waiting rank has only a few, whichever ranks have finished.
std::pair<unsigned, int> ExitBarrier::probing_order(int rank) const noexcept {
  return {static_cast<unsigned>(std::bit_width(hash_of(rank) % link_.size)), rank};
}

void ExitBarrier::answer_probes() {
  endpoint_.flush();
  while (endpoint_.receive(*this, PollMode::thorough)) {
  }
  answer_for_retired_communicators();
}

void ExitBarrier::on_message(ReceivedBytes&& received) {
  const auto message = static_cast<Message>(received.bytes.front());
  if (message != Message::probe) {
    answers_[received.source] = message;
    return;
  }
  if (probing_order(received.source) < probing_order(link_.rank)) probed_by_earlier_ = Clock::now();
  const Message answer = finished_ ? Message::finished : Message::working;
  endpoint_.send(received.source, bytes_of(answer));
}

std::vector<ExitBarrier::Message> ExitBarrier::take_answers_and_probe(bool probe) {
  const auto mpi_lock = lock_mpi();
  const std::lock_guard lock(exit_mutex);
  constexpr Message message = Message::probe;
  for (int rank = 0; probe && rank < link_.size; ++rank) {
    if (rank != link_.rank) endpoint_.send(rank, bytes_of(message));
  }
  answers_[link_.rank] = Message::finished;
  return std::exchange(answers_, std::vector<Message>(link_.size));
}

bool ExitBarrier::is_stopped(int rank) const {
  if (processes_[rank].pid_space != processes_[link_.rank].pid_space) return false;
  std::ifstream status(fmt::format("/proc/{}/status", processes_[rank].pid));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("State:")) return line.find("stop") != std::string::npos;
  }
  return false;
}

void ExitBarrier::wait_after_success(MPI_Request& request, Channel& world) {
  const Settings& settings = *world.settings();
  // A shorter limit could pass before a heartbeat thread has been given a core.
  const auto silence_limit = std::max<Clock::duration>(settings.timeout(), 5s);
  // A rank that broke a group may be alive, and yet never come.
  const auto broken_limit = std::clamp<Clock::duration>(settings.timeout(), 10s, 5min);
  const auto interval = std::clamp<Clock::duration>(
      std::min(settings.timeout(), settings.warn_after()) / 4, 500ms, 15s);
  // A stage must have time to reach all ranks, to which it may have no connections yet.
  const Clock::duration delay = interval / 8 * probing_order(link_.rank).first;
  world.depart();
  const auto start = Clock::now();
  std::vector<Clock::time_point> alive_at(link_.size, start);
  bool probing = false;
  bool warned = false;
  for (auto next = start + interval + delay;; next = Clock::now() + interval) {
    bool done = false;
    wait_until([&] {
      const auto mpi_lock = lock_mpi();
      const std::lock_guard lock(exit_mutex);
      answer_probes();
      done = has_completed(request);
      return done || Clock::now() >= next;
    });
    if (done) return;

    const auto now = Clock::now();
    const bool was_probing = std::exchange(probing, probed_by_earlier_.load() < now - 3 * interval);
    const bool expects_answers = was_probing && probing;
    const std::vector<Message> answers = take_answers_and_probe(probing);
    std::vector<int> missing;
    std::vector<int> silent;
    for (int rank = 0; rank < link_.size; ++rank) {
      const bool suspect =
          answers[rank] == Message::none &&
          (processes_[rank].has_heartbeat != 0 ? expects_answers : is_stopped(rank));
      if (!suspect) alive_at[rank] = now;
      if (now - alive_at[rank] >= silence_limit) silent.push_back(rank);
      if (expects_answers && answers[rank] != Message::finished) missing.push_back(rank);
    }
    if (!missing.empty() && now - start >= settings.warn_after() && !std::exchange(warned, true)) {
      warn(fmt::format("rank {} has finished, and has been waiting {} for {} of {} to finish",
                       link_.rank, in_words(now - start), in_words(missing), link_.size));
    }
    if (!silent.empty()) {
      abort_after_callback(
          fmt::format("rank {} has finished, but {} of {} showed no sign of life for {}, so the "
                      "job ends. To pause a "
                      "single rank for longer, raise the timeout (COHORT_TIMEOUT)",
                      link_.rank, in_words(silent), link_.size, in_words(silence_limit)));
    }
    if (*settings.any_group_broken && now - start >= broken_limit) {
      abort_after_callback(
          fmt::format("rank {} has finished, but a group is broken and after {} some ranks have "
                      "not, so the job ends",
                      link_.rank, in_words(broken_limit)));
    }
  }
}

bool ExitBarrier::wait(Channel* world, const std::exception_ptr& failure) {
  finished_ = true;
  const std::string message = failure ? message_of(failure) : "";
  const std::uint64_t outcome = failure ? hash_of(message) : 0;
  const int rank = link_.rank;
  const int size = link_.size;
  std::vector<std::uint64_t> outcomes(size);
  MPI_Request request = MPI_REQUEST_NULL;
  {
    const auto lock = lock_mpi();
    check_mpi(MPI_Iallgather(&outcome, 1, MPI_UINT64_T, outcomes.data(), 1, MPI_UINT64_T,
                             link_.comm, &request),
              "MPI_Iallgather");
  }
  if (!failure) {
    wait_after_success(request, *world);
  } else if (!wait_for(request, grace_for(failure))) {
    abort_after_callback(fmt::format("error on rank {} of {}: {}", rank, size, message));
  }

  std::vector<int> alike;
  for (int other = 0; other < size; ++other) {
    if (outcomes[other] == outcome) alike.push_back(other);
  }
  if (failure && alike.front() == rank) {
    report(fmt::format("error on {} of {}: {}", in_words(alike), size, message));
  }
  return std::ranges::count(outcomes, 0U) < size;
}

}  // namespace cohort::detail::comm
