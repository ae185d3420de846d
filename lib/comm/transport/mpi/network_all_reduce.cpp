#include <bit>

#include "comm/transport/mpi/accumulation.hpp"
#include "comm/transport/mpi/network.hpp"
#include "comm/transport/mpi/process.hpp"
#include "comm/transport/mpi/reducing_exchange.hpp"
#include "comm/transport/shm/node_collectives.hpp"

namespace cohort::detail::comm {
namespace {

/// Reduce-scatter by recursive halving, then all-gather by recursive doubling: 2 log H rounds that
/// move each byte about twice. One rank computes each element, so all get the same bits.
Task halve_and_double(Network& network, Bytes data, Reduction reduction) {
  const std::vector<int>& leaders = network.leaders;
  const int me = network.host_index();
  const auto core = static_cast<int>(std::bit_floor(leaders.size()));
  RequestSet transfer(network.link);

  // Hosts beyond a power of two hand their data to a partner, and get the result from it.
  if (me >= core) {
    const ReducingStep to_partner{.outgoing = data, .destination = leaders[me - core]};
    co_await exchange_and_reduce(network.link, reduction, to_partner);
    transfer.receive(data, leaders[me - core]);
    co_await transfer.finish();
    co_return;
  }
  const bool has_partner = me + core < network.host_count();
  if (has_partner) {
    const ReducingStep take{.own = data, .source = leaders[me + core], .result = data.data()};
    co_await exchange_and_reduce(network.link, reduction, take);
  }

  std::vector<ReducingStep> steps;
  Bytes mine = data;
  for (int distance = 1; distance < core; distance *= 2) {
    const Bytes low = clip(mine, 0, round_up(mine.size() / 2, 64));
    const Bytes high = mine.subspan(low.size());
    const int peer = leaders[me ^ distance];
    const bool keep_low = (me & distance) == 0;
    mine = keep_low ? low : high;
    steps.push_back({keep_low ? high : low, peer, mine, peer, mine.data()});
    co_await exchange_and_reduce(network.link, reduction, steps.back());
  }
  for (; !steps.empty(); steps.pop_back()) {
    transfer.receive(steps.back().outgoing, steps.back().source);
    transfer.send(steps.back().own, steps.back().source);
    co_await transfer.finish();
  }
  if (has_partner) transfer.send(data, leaders[me + core]);
  co_await transfer.finish();
}

/// Only floating-point sums go to MPI: they are what fabrics offload, and the one case in which
/// its results are sure to be ours up to rounding.
Task sum_with_mpi(Network& network, Bytes data, DType dtype) {
  const std::size_t width = size_of(dtype);
  const std::size_t chunk = std::max(width, network.link.max_message_bytes / width * width);
  RequestSet transfer(network.link);
  for (std::size_t at = 0; at < data.size(); at += chunk) {
    const Bytes part = clip(data, at, chunk);
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, part.data(), static_cast<int>(part.size() / width),
                             dtype == DType::float32 ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM,
                             network.leaders_comm, transfer.add_request()),
              "MPI_Iallreduce");
    co_await transfer.finish();
  }
}

Task all_reduce_accumulators(Network& network, Bytes data, Reduction reduction, double weight) {
  NodeCommunicator& host = *network.host;
  {
    const NodeCommunicator::ExposedBuffer exposed(host, data);
    co_await node_reduce(host, data, network.leads() ? data.data() : nullptr, reduction.partial(),
                         weight);
  }
  if (network.leads()) {
    if (network.leaders_comm != MPI_COMM_NULL && reduction.op == ReduceOp::sum &&
        is_floating(reduction.dtype)) {
      co_await sum_with_mpi(network, data, reduction.dtype);
    } else {
      co_await halve_and_double(network, data, reduction.partial());
    }
    if (reduction.divisor != 1) reduce_alone(reduction, data);
  }
  co_await node_broadcast(host, IoVec(&data, 1), 0, host.buffer_bytes());
}

}  // namespace

Task network_all_reduce(Network& network, Bytes data, Reduction reduction, double weight) {
  Accumulation accumulation(reduction);
  const std::size_t step = accumulation.widens() ? accumulation.window_bytes() : data.size();
  for (std::size_t at = 0; at < data.size(); at += step) {
    const Bytes window = clip(data, at, step);
    const Bytes wide = accumulation.widen(window);
    co_await all_reduce_accumulators(network, wide, accumulation.reduction(), weight);
    accumulation.narrow(wide, window.data());
  }
}

}  // namespace cohort::detail::comm
