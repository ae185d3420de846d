#pragma once

#include <cohort/comm/group.hpp>

#include "cohort-info/findings.hpp"

namespace cohort::info {

/// Collective. Times each operation with tiny arrays and with arrays of about `bytes`, and compares
/// every element of every result with what it should be. All ranks get the same list.
std::vector<CheckResult> check_collectives(const Group& world, std::size_t bytes);

/// Collective. The same for plain MPI, with each rank sending to the next. Its slowest link sets
/// the time, so this shows which network MPI uses.
CheckResult check_mpi_ring(const Group& world, std::size_t bytes);

}  // namespace cohort::info
