#pragma once

#include <cohort/comm/run.hpp>

// Changes to the whole process. Cohort makes them only when it starts MPI or runs the program, as
// `run` does, and never as a library inside another program.

namespace cohort::detail::comm {

/// Starts MPI and returns true, unless it has been started before. `argv` may be null.
bool start_mpi(int argc, char** argv, const RunOptions& options);

/// Undoes a `start_mpi` that returned true.
void end_mpi();

/// The part of `end_mpi` that is left to do when the program has finalised MPI itself.
void restore_sigpipe() noexcept;

/// Left alone, OpenBLAS starts a thread for every core in every rank.
void limit_blas_threads(int threads);

}  // namespace cohort::detail::comm
