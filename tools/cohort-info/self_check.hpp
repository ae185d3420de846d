#pragma once

#include <cohort/comm/group.hpp>

#include "cohort-info/findings.hpp"

namespace cohort::info {

/// Collective. Times each operation with tiny arrays and with arrays of about `bytes`, and compares
/// every element of every result with what it should be. All ranks get the same list.
std::vector<CheckResult> check_collectives(const Group& world, std::size_t bytes);

}  // namespace cohort::info
