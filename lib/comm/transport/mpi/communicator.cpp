#include "comm/transport/mpi/communicator.hpp"

#include <algorithm>
#include <array>

#include "comm/base/wording.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/error/report.hpp"
#include "core/os/never_destroyed.hpp"

namespace cohort::detail::comm {
namespace {

struct Retired {
  static constexpr std::size_t capacity = 32;

  std::mutex mutex;
  std::array<Communicator, capacity> ring;
  std::array<std::unique_ptr<FailureDetector>, capacity> detectors;
  std::size_t count = 0;
  Clock::time_point next_answers;
};

Retired& retired() { return never_destroyed<Retired>(); }

}  // namespace

Communicator::~Communicator() {
  if (comm_ == MPI_COMM_NULL || !may_call_mpi()) return;
  const auto lock = lock_mpi();
  if (MPI_Comm_free(&comm_) != MPI_SUCCESS) warn("MPI_Comm_free failed");
}

Communicator Communicator::duplicate(MPI_Comm comm, Settings& settings,
                                     std::string_view operation) {
  const auto copy = std::make_shared<MPI_Comm>(MPI_COMM_NULL);
  MPI_Request request = MPI_REQUEST_NULL;
  const int rank = rank_in(comm);
  {
    const auto lock = lock_mpi();
    check_mpi(MPI_Comm_idup(comm, copy.get(), &request), "MPI_Comm_idup");
  }
  const Clock::duration timeout = settings.timeout();
  const Clock::duration quiet = std::min(settings.warn_after(), timeout);
  if (wait_for(request, quiet)) return Communicator(*copy);
  // The ranks cannot yet choose one of them to warn, so log P of them do.
  if (quiet < timeout && (rank & (rank - 1)) == 0) {
    warn(fmt::format("{} has been waiting {} on rank {} for the rest of the communicator",
                     operation, in_words(quiet), rank));
  }
  if (!wait_for(request, timeout - quiet)) {
    keep_forever(copy);
    *settings.any_group_broken = true;
    fail<TimeoutError>("{}: not every rank of the communicator arrived within {}", operation,
                       in_words(timeout));
  }
  return Communicator(*copy);
}

void retire_communicator(Communicator comm, std::unique_ptr<FailureDetector> detector) noexcept {
  {
    Retired& all = retired();
    const std::lock_guard lock(all.mutex);
    const std::size_t slot = all.count++ % Retired::capacity;
    std::swap(comm, all.ring[slot]);
    all.detectors[slot] = std::move(detector);
  }
  if (comm.get() == MPI_COMM_NULL || !may_call_mpi()) return;
  // With a message that nobody received, MPICH ends the job and Open MPI hands it to the next
  // owner.
  const auto lock = lock_mpi();
  int unread = 0;
  const int code = MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm.get(), &unread, MPI_STATUS_IGNORE);
  if (code != MPI_SUCCESS || unread != 0) comm.release();
}

void answer_for_retired_communicators() noexcept {
  Retired& all = retired();
  const std::unique_lock lock(all.mutex, std::try_to_lock);
  if (!lock || all.count == 0 || Clock::now() < all.next_answers) return;
  all.next_answers = Clock::now() + std::chrono::milliseconds(50);
  for (std::unique_ptr<FailureDetector>& detector : all.detectors) {
    try {
      // Once the group is broken, all its ranks have been told.
      if (detector && detector->listen()) detector.reset();
    } catch (const MpiError&) {
      detector.reset();  // The ranks that wait still have their deadline.
    }
  }
}

bool wait_for(MPI_Request& request, Clock::duration timeout) {
  const auto start = Clock::now();
  bool done = false;
  wait_until([&] {
    const auto lock = lock_mpi();
    done = has_completed(request);
    return done || Clock::now() - start > timeout;
  });
  return done;
}

}  // namespace cohort::detail::comm
