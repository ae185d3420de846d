#pragma once

#include "comm/gpu/lane.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {

/// Collective. A rank may have queued a kernel just before its group broke. This waits until that
/// has been aborted, and takes the error that the next read would get, which must be `cause`.
inline void clear_aftermath(const char* cause) {
  barrier(world());
  detail::drain_lane();
  try {
    cuda::synchronize();
  } catch (const TimeoutError& again) {
    EXPECT_THAT(again.what(), testing::HasSubstr(cause));
  }
  barrier(world());
}

}  // namespace cohort::test
