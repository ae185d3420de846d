#pragma once

#include <string>
#include <vector>

#include "solver.hpp"

namespace burgers {

/// Writes whole grids side by side as a PPM image: blue at -`range`, white at 0, red at `range`.
void write_picture(const std::string& path, const std::vector<Field>& panels, double range);

}  // namespace burgers
