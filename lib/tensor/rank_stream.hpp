#pragma once

#include <cstdint>

namespace cohort::detail::tensor {

/// Tells this layer, which knows no MPI, the process's rank in the job. It is 0 until then.
void set_random_rank(int rank) noexcept;

/// A generator's stream that is this rank's alone, given one that all ranks may have. The rank is
/// no part of the generator's state, so ranks that start alike go on drawing the same weights, and
/// a checkpoint has nothing more to hold.
std::uint64_t rank_stream(std::uint64_t stream) noexcept;

}  // namespace cohort::detail::tensor
