#pragma once

#include <mpi.h>

#include <cstdint>
#include <functional>

namespace cohort::bench {

/// What some code asked of MPI. Each figure is the largest of any rank.
struct Traffic {
  std::int64_t messages = 0;  ///< Sent.
  std::int64_t bytes = 0;     ///< In those.
  std::int64_t rounds = 0;    ///< The longest chain of messages, each sent after the last arrived.
  std::int64_t collectives = 0;  ///< MPI's own, whose messages are not in the other figures.
};

/// Collective. Runs `body`, which must use one thread and only communicators with the ranks of
/// `comm`, and watches it through MPI's profiling interface. The result is on rank 0.
Traffic traffic_of(MPI_Comm comm, const std::function<void()>& body);

}  // namespace cohort::bench
