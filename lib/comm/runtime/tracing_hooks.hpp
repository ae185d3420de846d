#pragma once

#include <cohort/comm/group.hpp>

// What a runtime calls in the tracing layer above it, which defines these. A registered callback
// would not do, since nothing else makes a program link that layer.

namespace cohort::detail::trace {

/// Called before a group is made, so that `MPI_Finalize` ends the groups first: it then waits for
/// ranks that must be able to see this one leave.
void prepare();

/// Collective. If any rank has `COHORT_TRACE`, starts a timeline, unless one has all these ranks.
void start(const Group& world);

}  // namespace cohort::detail::trace
