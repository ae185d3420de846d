#pragma once

#include <memory>
#include <vector>

#include "comm/transport/mpi/transfer.hpp"
#include "comm/transport/shm/node_communicator.hpp"

namespace cohort::detail::comm {

/// A group that spans hosts. A "host" is a set of ranks that share a segment, so without shared
/// memory each rank is its own. A host's lowest rank is its leader, which exchanges the host's data
/// with other hosts.
struct Network {
  Link link;
  std::shared_ptr<NodeCommunicator> host;  ///< This rank's.
  std::vector<int> members;                ///< The group ranks of this rank's host.
  std::vector<int> leaders;                ///< The group rank of each host's leader.
  std::vector<int> host_of;                ///< For each group rank, an index into `leaders`.
  /// The leaders, if all-reduces between them are left to MPI.
  MPI_Comm leaders_comm = MPI_COMM_NULL;

  int host_index() const noexcept { return host_of[link.rank]; }
  int host_count() const noexcept { return static_cast<int>(leaders.size()); }
  bool leads() const noexcept { return host->rank() == 0; }
};

Task network_all_reduce(Network& network, Bytes data, Reduction reduction, double weight);
Task network_broadcast(Network& network, IoVec data, int root, std::size_t bucket_bytes);
Task network_reduce(Link& link, Bytes data, Reduction reduction, int root);
Task network_reduce_scatter(Network& network, std::span<const Bytes> blocks, std::byte* output,
                            Reduction reduction);
Task network_all_gather(Link& link, std::span<const IoVec> blocks, LocalCopy own);
Task network_gather(Link& link, std::span<const IoVec> blocks, int root, LocalCopy own);
Task network_scatter(Link& link, std::span<const IoVec> blocks, int root, LocalCopy own);
Task network_all_to_all(Link& link, std::span<const IoVec> outgoing,
                        std::span<const IoVec> incoming, LocalCopy own);

}  // namespace cohort::detail::comm
