#pragma once

#include "comm/base/backend.hpp"
#include "comm/transport/mpi/network.hpp"
#include "comm/transport/mpi/network_check.hpp"

namespace cohort::detail {

/// The backend of a group that spans hosts: polled algorithms over MPI point-to-point messages.
class NetworkBackend final : public Backend {
 public:
  explicit NetworkBackend(Network network) : network_(std::move(network)), vote_(network_) {}

  RiderLimits rider_limits() const noexcept override { return vote_.rider_limits(); }
  Task agree(Ballot& ballot, const Rider& rider) override { return vote_.agree(ballot, rider); }
  Bytes payload_of(int rank) override { return vote_.payload_of(rank); }

  Task all_reduce(Bytes data, Reduction reduction, double weight) override {
    return network_all_reduce(network_, data, reduction, weight);
  }

  Task broadcast(Pieces data, int root, std::size_t bucket_bytes) override {
    return network_broadcast(network_, data, root, bucket_bytes);
  }

  Task reduce(Bytes data, Reduction reduction, int root) override {
    return network_reduce(network_.link, data, reduction, root);
  }

  Task reduce_scatter(std::span<const Bytes> blocks, std::byte* output,
                      Reduction reduction) override {
    return network_reduce_scatter(network_, blocks, output, reduction);
  }

  Task all_gather(std::span<const Pieces> blocks, const LocalCopy& own) override {
    return network_all_gather(network_.link, blocks, own);
  }

  Task gather(std::span<const Pieces> blocks, int root, const LocalCopy& own) override {
    return network_gather(network_.link, blocks, root, own);
  }

  Task scatter(std::span<const Pieces> blocks, int root, const LocalCopy& own) override {
    return network_scatter(network_.link, blocks, root, own);
  }

  Task all_to_all(std::span<const Pieces> outgoing, std::span<const Pieces> incoming,
                  const LocalCopy& own) override {
    return network_all_to_all(network_.link, outgoing, incoming, own);
  }

  bool has_exposed_memory() const noexcept override {
    return network_.link.open_transfers > 0 || network_.host->has_exposed_memory();
  }

 private:
  Network network_;
  NetworkVote vote_;
};

}  // namespace cohort::detail
