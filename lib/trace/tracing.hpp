#pragma once

#include <cohort/comm/group.hpp>
#include <cohort/comm/save_trace.hpp>

/// The timelines of this process, from the start of a runtime until `MPI_Finalize`.
namespace cohort::detail::trace {

/// Call it before a group is made, so that `MPI_Finalize` ends the groups first: it then waits for
/// ranks that must be able to see this one leave.
void prepare();

/// Collective. If any rank has `COHORT_TRACE`, starts a timeline, unless one has all these ranks.
void start(const Group& world);

/// `save_trace`, for a caller that holds `lock_mpi`.
void save_locked() noexcept;

}  // namespace cohort::detail::trace
