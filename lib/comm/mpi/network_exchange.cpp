#include "comm/mpi/network.hpp"

namespace cohort::detail {

// Bruck's pattern: log P rounds, in each of which a rank doubles the run of blocks that it holds.
// Blocks land where they belong, so nothing is copied or rotated.
Task network_all_gather(Link& link, std::span<const Pieces> blocks) {
  Transfer transfer(link);
  const int size = link.size;
  for (int held = 1; held < size; held *= 2) {
    const int source = (link.rank + held) % size;
    const int destination = (link.rank - held + size) % size;
    for (int i = 0; i < std::min(held, size - held); ++i) {
      transfer.receive(blocks[(source + i) % size], source);
      transfer.send(blocks[(link.rank + i) % size], destination);
    }
    co_await transfer.finish();
  }
}

}  // namespace cohort::detail
