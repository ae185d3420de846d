#pragma once

namespace cohort::detail::inline core {

/// How many processes mpirun or srun has started together with this one. It is 1 if there is no
/// launcher, also if this process has only inherited the variables of another job's.
int launched_processes();

}  // namespace cohort::detail::inline core
