#pragma once

#include <exception>

#include "comm/engine/channel.hpp"

namespace cohort::detail::comm {

/// Waits for every rank of `comm` to finish `run`, and returns whether any failed. Reports each
/// distinct failure once, and ends the job where waiting would hang. `world` may be null.
bool end_together(MPI_Comm comm, Channel* world, const std::exception_ptr& failure);

}  // namespace cohort::detail::comm
