#include "comm/transport/mpi/reducing_exchange.hpp"

#include <array>

#include <cohort/core/memory.hpp>

namespace cohort::detail::comm {

Task exchange_and_reduce(Link& link, Reduction reduction, const ReducingStep& step) {
  constexpr std::size_t chunk = 512 << 10;
  const Block scratch = host_pool().allocate(std::min(step.own.size(), 2 * chunk));
  RequestSet even(link);
  RequestSet odd(link);
  const auto transfer_of = [&](std::size_t at) -> RequestSet& {
    return at / chunk % 2 == 0 ? even : odd;
  };
  const auto stage_of = [&](std::size_t at) {
    const std::size_t size = clip(step.own, at, chunk).size();
    return size == 0 ? Bytes() : Bytes(scratch.data.get() + at % (2 * chunk), size);
  };
  const auto start = [&](std::size_t at) {
    transfer_of(at).receive(stage_of(at), step.source);
    transfer_of(at).send(clip(step.outgoing, at, chunk), step.destination);
  };

  start(0);
  for (std::size_t at = 0; at < std::max(step.own.size(), step.outgoing.size()); at += chunk) {
    start(at + chunk);
    co_await transfer_of(at).finish();
    const Bytes arrived = stage_of(at);
    if (arrived.empty()) continue;
    reduce_pair(reduction, step.result + at, step.own.data() + at, arrived.data(), arrived.size());
  }
}

}  // namespace cohort::detail::comm
