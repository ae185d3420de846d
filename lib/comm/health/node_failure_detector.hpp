#pragma once

#include "comm/base/failure_detector.hpp"
#include "comm/transport/shm/node_communicator.hpp"

namespace cohort::detail::comm {

/// For a group on one host, where the round numbers already show who is missing.
std::unique_ptr<FailureDetector> make_node_failure_detector(std::shared_ptr<NodeCommunicator> host);

}  // namespace cohort::detail::comm
