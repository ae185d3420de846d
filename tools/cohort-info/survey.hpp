#pragma once

#include <cohort/comm/group.hpp>

#include "cohort-info/findings.hpp"

namespace cohort::info {

/// Collective. Everything but the checks of the collectives.
Findings survey(const Group& world);

/// Collective.
bool all_have_gpus(const Group& world);

}  // namespace cohort::info
