#pragma once

#include "comm/transport/gpu/streams.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {

inline Tensor filled(std::int64_t count, double value) {
  return Tensor::full({count}, value, DType::float32, Device::cuda);
}

/// All ranks in the opposite order, and so with another communicator than `world()`'s.
inline Group reversed_world(const RuntimeOptions& options = {}) {
  return Runtime(world().split(0, -me()).mpi_comm(), options).world();
}

/// A group to break, whose GPUs are connected.
inline Group connected_group(Duration timeout = std::chrono::seconds(30)) {
  // Starting NCCL may take longer than the timeout, so `world()` does it.
  all_reduce(world(), filled(1, 1));
  Group group = Runtime(world().mpi_comm(), {.timeout = timeout}).world();
  all_reduce(group, filled(1, 1));
  cuda::synchronize();
  barrier(world());
  return group;
}

inline void expect_world_works() {
  const Tensor data = filled(2, 1);
  all_reduce(world(), data);
  EXPECT_THAT(data.to_vector<int>(), testing::Each(world().size()));
}

/// Collective. A rank may have queued a kernel just before its group broke. This waits until that
/// has been aborted, and takes the error that the next read would get, which must be `cause`.
inline void clear_aftermath(const char* cause) {
  barrier(world());
  detail::wait_until([] { return detail::comm::comm_streams().is_idle(); });
  try {
    cuda::synchronize();
  } catch (const Error& again) {
    EXPECT_THAT(again.what(), testing::HasSubstr(cause));
  }
  barrier(world());
}

}  // namespace cohort::test
