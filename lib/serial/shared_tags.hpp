#pragma once

#include <cstddef>

#include "core/error/namespaces.hpp"

namespace cohort::detail::serial {

// The number that stands for a shared or weak pointer. Known targets count in order of appearance.
inline constexpr std::size_t null_pointer_tag = 0;
inline constexpr std::size_t new_target_tag = 1;
inline constexpr std::size_t first_known_tag = 2;

}  // namespace cohort::detail::serial
