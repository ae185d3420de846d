#pragma once

#include "comm/base/reduction.hpp"
#include "comm/transport/mpi/transfer.hpp"

namespace cohort::detail::comm {

/// One step of a reduction over messages.
struct ReducingStep {
  Bytes outgoing{};
  int destination = 0;
  Bytes own{};  ///< Combined with as many bytes from `source`.
  int source = 0;
  std::byte* result = nullptr;  ///< May be `own`.
};

/// Sends and receives in chunks, reducing one while the next arrives, so scratch stays constant.
Task exchange_and_reduce(Link& link, Reduction reduction, const ReducingStep& step);

}  // namespace cohort::detail::comm
