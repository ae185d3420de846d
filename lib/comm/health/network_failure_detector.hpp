#pragma once

#include <memory>

#include "comm/base/failure_detector.hpp"
#include "comm/transport/mpi/transfer.hpp"
#include "core/async/progress.hpp"

namespace cohort::detail {

/// Attendance by messages, which are sent only when something is wrong. `group_id` tells this
/// group's notices from strays of a freed communicator whose context MPI has reused.
std::unique_ptr<Attendance> make_network_attendance(const Link& link, std::uint64_t group_id,
                                                    Clock::duration timeout);

}  // namespace cohort::detail
