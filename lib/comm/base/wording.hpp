#pragma once

#include <chrono>
#include <span>
#include <string>

namespace cohort::detail::comm {

/// As in "rank 2" or "ranks 0-3, 7". The ranks ascend; a long list is cut short.
std::string in_words(std::span<const int> ranks);

/// As in "250 ms", "60 s" or "30 min".
std::string in_words(std::chrono::duration<double> duration);

}  // namespace cohort::detail::comm
