#pragma once

#include <cstdint>

/// Named ranges for the vendor's profiler. The folders cuda/ and absent/ supply them. None of this
/// starts a GPU.
namespace cohort::detail::gpu::profiler {

/// Whether the process runs under a profiler that listens.
bool is_attached() noexcept;

/// Ranges may overlap, and may end on another thread.
std::uint64_t start_range(const char* name) noexcept;
void end_range(std::uint64_t range) noexcept;

}  // namespace cohort::detail::gpu::profiler
