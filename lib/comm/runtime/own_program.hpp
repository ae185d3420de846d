#pragma once

#include <optional>
#include <string>

#include <cohort/comm/run.hpp>

#include "comm/base/settings.hpp"

// Changes to the whole process. Cohort makes them only when it starts MPI or runs the program, as
// `run` does, and never as a library inside another program.

namespace cohort::detail::comm {

/// Starts MPI and returns true, unless it has been started before. `argv` may be null.
bool start_mpi(int argc, char** argv, const RunOptions& options);

/// Undoes a `start_mpi` that returned true. If that takes longer than the timeout, the job ends.
void end_mpi(const Settings& settings, const char* operation);

/// The part of `end_mpi` that is left to do when the program has finalised MPI itself.
void restore_sigpipe() noexcept;

/// If the launcher has started several processes and MPI has made each a job of one rank, the
/// sentences that say so, unless `COHORT_TASK_FARM` allows it. MPI must be running.
std::optional<std::string> describe_split_launch();

/// Throws `StateError` with those.
void refuse_split_launch(const char* operation);

}  // namespace cohort::detail::comm
