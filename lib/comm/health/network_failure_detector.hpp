#pragma once

#include <memory>

#include "comm/base/failure_detector.hpp"
#include "comm/base/settings.hpp"
#include "comm/transport/mpi/transfer.hpp"

namespace cohort::detail::comm {

/// A failure detector that works by MPI messages, which it sends only when something is late.
/// `group_id` tells this group's messages from strays of a freed communicator whose context MPI has
/// reused.
std::unique_ptr<FailureDetector> make_network_failure_detector(const Link& link,
                                                               std::uint64_t group_id,
                                                               const Settings& settings);

}  // namespace cohort::detail::comm
