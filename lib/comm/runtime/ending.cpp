#include "comm/runtime/ending.hpp"

#include "comm/base/wording.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/error/report.hpp"
#include "core/os/hash.hpp"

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

void wait_after_success(MPI_Request& request, Channel& world) {
  // A rank that broke a group may never come, and MPI_Finalize would wait for it for ever.
  const Settings& settings = *world.settings();
  const Clock::duration timeout = *settings.any_group_broken
                                      ? std::clamp<Clock::duration>(settings.timeout(), 10s, 5min)
                                      : Clock::duration::max();
  world.depart();
  if (wait_for(request, timeout)) return;
  abort_after_callback(
      fmt::format("rank {} has finished, but a group is broken and after {} some ranks have "
                  "not, so the job ends",
                  world.rank(), in_words(timeout)));
}

}  // namespace

bool end_together(MPI_Comm comm, Channel* world, const std::exception_ptr& failure) {
  const std::string message = failure ? message_of(failure) : "";
  const std::uint64_t outcome = failure ? hash_of(message) : 0;
  const int rank = rank_in(comm);
  const int size = ranks_in(comm);
  std::vector<std::uint64_t> outcomes(size);
  MPI_Request request = MPI_REQUEST_NULL;
  {
    const auto lock = lock_mpi();
    check_mpi(
        MPI_Iallgather(&outcome, 1, MPI_UINT64_T, outcomes.data(), 1, MPI_UINT64_T, comm, &request),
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
