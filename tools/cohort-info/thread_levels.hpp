#pragma once

#include <string>

#include "cohort-info/findings.hpp"

// MPI's thread level is fixed for a job's life, so comparing two levels takes two jobs.

namespace cohort::info {

/// Prints the times, for the process that has started this job with `--ring-only`.
void print_ring(const CheckResult& ring);

/// Starts a job with `launcher` that times MPI at the level `serialized`, and then one at
/// `multiple` that prints the whole report. Both get `arguments`. Returns the exit code, and uses
/// no MPI itself.
int compare_thread_levels(const std::string& launcher, const std::string& arguments);

}  // namespace cohort::info
