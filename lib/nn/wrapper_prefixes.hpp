#pragma once

#include <span>
#include <string>

#include "core/error/namespaces.hpp"

namespace cohort::detail::nn {

/// If a name that a load misses and one that it does not expect differ only by what PyTorch's
/// wrappers add, a line that says so, with a newline in front. Otherwise empty.
std::string wrapper_prefix_hint(std::span<const std::string> missing,
                                std::span<const std::string> unexpected);

}  // namespace cohort::detail::nn
