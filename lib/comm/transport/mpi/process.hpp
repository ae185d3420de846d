#pragma once

#include <mpi.h>

#include <memory>
#include <mutex>
#include <string_view>

// What holds for MPI in the whole process: whether it runs, and which threads may call it.

namespace cohort::detail::comm {

[[noreturn]] void throw_mpi_error(int code, const char* call);

inline void check_mpi(int code, const char* call) {
  if (code != MPI_SUCCESS) throw_mpi_error(code, call);
}

/// The caller holds `lock_mpi`.
inline bool has_completed(MPI_Request& request, MPI_Status* status = MPI_STATUS_IGNORE) {
  int done = 0;
  check_mpi(MPI_Test(&request, &done, status), "MPI_Test");
  return done != 0;
}

/// These take `lock_mpi`.
int rank_in(MPI_Comm comm);
int ranks_in(MPI_Comm comm);

/// Throws `StateError` unless MPI is running and this thread may call it.
void require_mpi(std::string_view operation);

/// Whether MPI is running and this thread may call it. Valid once `require_mpi` has passed on some
/// thread.
bool may_call_mpi() noexcept;

bool mpi_is_thread_safe() noexcept;

/// Below `MPI_THREAD_MULTIPLE`, the lock that all of Cohort's MPI calls are made under.
std::mutex& serial_mpi_mutex() noexcept;

/// Holds `serial_mpi_mutex` where that is needed.
std::unique_lock<std::mutex> lock_mpi();

/// Has `MPI_Finalize` call `hook` while MPI still works: once, and before those that came earlier.
void at_mpi_finalize(void (*hook)());

/// Keeps memory that an abandoned MPI request may still use.
void keep_forever(std::shared_ptr<const void> memory) noexcept;

/// Prints `message` and ends every process of the job.
[[noreturn]] void abort_job(std::string_view message, int exit_code = 1) noexcept;

}  // namespace cohort::detail::comm
