#pragma once

/* The state of a demanding solver, which Cohort must leave alone. The programs in this folder use
   it from C++, C and Fortran, so communicators pass as Fortran's integers. */

#ifdef __cplusplus
extern "C" {
#endif

/* On the solver's communicator, MPI_COMM_WORLD and MPI_COMM_SELF: posts a receive for any source
   and tag, and sets an error handler and an attribute. Also installs signal handlers, blocks a
   signal, changes the rounding mode, and traps invalid operations, overflow and division by 0. */
void host_begin(int solver_comm);

/* What has changed since, or NULL. */
const char* host_disturbance(void);

/* Ends the job, naming the stage, if `fine` is 0 or anything has changed. */
void host_check(const char* stage, int fine);

/* Collective. Checks that the receives get the solver's own messages and that the handlers work,
   and then undoes what would upset MPI_Finalize. */
void host_end(void);

#ifdef __cplusplus
}
#endif
