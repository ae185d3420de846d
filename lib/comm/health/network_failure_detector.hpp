#pragma once

#include <memory>

#include "comm/base/failure_detector.hpp"
#include "comm/base/settings.hpp"
#include "comm/transport/mpi/transfer.hpp"

namespace cohort::detail {

/// Detects by messages, which are sent only when something is wrong. `group_id` tells this
/// group's messages from strays of a freed communicator whose context MPI has reused.
std::unique_ptr<FailureDetector> make_network_failure_detector(const Link& link,
                                                               std::uint64_t group_id,
                                                               const Settings& settings);

}  // namespace cohort::detail
