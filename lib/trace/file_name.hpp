#pragma once

#include <string>
#include <string_view>

namespace cohort::detail::trace {

/// The absolute path that a value of `COHORT_TRACE` stands for, with `infix` before its extension.
/// Throws `ArgumentError` for an unknown placeholder.
std::string file_name(std::string_view pattern, std::string_view infix);

std::string with_infix(const std::string& path, std::string_view infix);

}  // namespace cohort::detail::trace
