#pragma once

#include "cohort-info/findings.hpp"

namespace cohort::info {

// Both name alike ranks together and cut long lists, so their size does not grow with the job.

std::string as_text(const Findings& findings);
std::string as_json(const Findings& findings);

}  // namespace cohort::info
