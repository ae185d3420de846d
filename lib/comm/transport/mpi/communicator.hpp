#pragma once

#include <mpi.h>

#include <string_view>
#include <utility>

#include "comm/base/failure_detector.hpp"
#include "comm/base/settings.hpp"
#include "core/async/progress.hpp"

namespace cohort::detail::comm {

/// Owns a communicator. Destroy it without holding `lock_mpi`.
class Communicator {
 public:
  Communicator() = default;
  explicit Communicator(MPI_Comm comm) noexcept : comm_(comm) {}
  Communicator(Communicator&& other) noexcept : comm_(other.release()) {}
  Communicator& operator=(Communicator other) noexcept {
    std::swap(comm_, other.comm_);
    return *this;
  }
  ~Communicator();

  /// Collective. Drives progress while it waits, and warns. At the deadline it throws
  /// `TimeoutError`, which counts as a broken group in `settings`.
  static Communicator duplicate(MPI_Comm comm, Settings& settings, std::string_view operation);

  MPI_Comm get() const noexcept { return comm_; }

  /// Gives up ownership: a communicator with abandoned messages must never be reused.
  MPI_Comm release() noexcept { return std::exchange(comm_, MPI_COMM_NULL); }

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
};

/// Frees `comm` once many more have been retired. Other ranks may still send to it, and MPI would
/// deliver that to the next communicator that takes its place. Until then `detector`, if any, tells
/// those ranks that this one has left. Only its `listen` is called.
void retire_communicator(Communicator comm,
                         std::unique_ptr<FailureDetector> detector = nullptr) noexcept;

/// Has those detectors listen, unless they just have. The caller holds `lock_mpi`.
void answer_for_retired_communicators() noexcept;

/// Drives progress until `request` completes, and returns false if `timeout` passes first.
bool wait_for(MPI_Request& request, Clock::duration timeout);

}  // namespace cohort::detail::comm
