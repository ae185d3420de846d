#pragma once

#include <cstddef>

namespace cohort::test {

/// From now on, `operator new` throws `std::bad_alloc` for more than that many bytes.
void refuse_allocations_above(std::size_t bytes);

}  // namespace cohort::test
