#pragma once

#include <cohort/comm/run.hpp>

// What only a program of Cohort's own does to its process, and a guest never.

namespace cohort::detail {

/// Starts MPI and returns true, unless it has been started before. `argv` may be null.
bool start_mpi(int argc, char** argv, const RunOptions& options);

/// Undoes a `start_mpi` that returned true.
void end_mpi();

/// The part of that which is left when the program has finalised MPI itself.
void restore_sigpipe() noexcept;

/// Left alone, OpenBLAS starts a thread for every core in every rank.
void limit_blas_threads(int threads);

}  // namespace cohort::detail
