#pragma once

#include <cohort/core/trace.hpp>

namespace cohort {

/// Writes the timeline that `COHORT_TRACE` asks for, as far as it has come, and otherwise does
/// nothing. `MPI_Finalize` does that too, so this is for a program that will call `MPI_Abort` or
/// may be killed. A failure is a warning.
///
/// Not collective: it asks the other ranks for their events, and leaves out those that have not
/// answered after two seconds. It blocks until the file is written.
void save_trace() noexcept;

}  // namespace cohort
