#pragma once

#include "comm/base/failure_detector.hpp"
#include "comm/transport/shm/node_communicator.hpp"

namespace cohort::detail {

/// Attendance for a group on one host, where the round numbers already show who is missing.
std::unique_ptr<Attendance> make_host_attendance(std::shared_ptr<Host> host);

}  // namespace cohort::detail
