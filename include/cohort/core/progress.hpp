#pragma once

namespace cohort {

/// Advances every pending operation of this process as far as it can go without waiting, and
/// returns whether any moved. Every Cohort wait does this too. Call it now and then during long
/// computations where there is no progress thread (below `MPI_THREAD_MULTIPLE`).
bool poll();

}  // namespace cohort
