#pragma once

#include <cstddef>
#include <string_view>

#include "core/error/namespaces.hpp"

namespace cohort::detail::io {

/// How much of a file `refuse_other_formats` needs.
inline constexpr std::size_t format_signature_bytes = 4096;

/// For a reader that has failed on a file with this `start`. If the file is something that people
/// pass by mistake, throws an `IoError` that says what, without the path. `conversion` is the
/// remedy for one that holds data in another format.
void refuse_other_formats(std::string_view start, std::string_view conversion);

}  // namespace cohort::detail::io
