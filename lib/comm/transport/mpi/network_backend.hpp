#pragma once

#include "comm/base/backend.hpp"
#include "comm/transport/mpi/network.hpp"
#include "comm/transport/mpi/network_check.hpp"

namespace cohort::detail::comm {

/// The backend of a group that spans hosts: polled algorithms over MPI point-to-point messages.
class NetworkBackend final : public Backend {
 public:
  explicit NetworkBackend(Network network)
      : network_(std::move(network)), network_check_(network_) {}

  InlineLimits inline_limits() const noexcept override { return network_check_.inline_limits(); }
  Task exchange_records(CheckRecord& record, const InlinePayload& inline_payload) override {
    return network_check_.exchange_records(record, inline_payload);
  }
  Bytes payload_of(int rank) override { return network_check_.payload_of(rank); }

  Task all_reduce(Bytes data, Reduction reduction, double weight) override {
    return network_all_reduce(network_, data, reduction, weight);
  }

  Task broadcast(IoVec data, int root, std::size_t bucket_bytes) override {
    return network_broadcast(network_, data, root, bucket_bytes);
  }

  Task reduce(Bytes data, Reduction reduction, int root) override {
    return network_reduce(network_.link, data, reduction, root);
  }

  Task reduce_scatter(std::span<const Bytes> blocks, std::byte* output,
                      Reduction reduction) override {
    return network_reduce_scatter(network_, blocks, output, reduction);
  }

  Task all_gather(std::span<const IoVec> blocks, const LocalCopy& own) override {
    return network_all_gather(network_.link, blocks, own);
  }

  Task gather(std::span<const IoVec> blocks, int root, const LocalCopy& own) override {
    return network_gather(network_.link, blocks, root, own);
  }

  Task scatter(std::span<const IoVec> blocks, int root, const LocalCopy& own) override {
    return network_scatter(network_.link, blocks, root, own);
  }

  Task all_to_all(std::span<const IoVec> outgoing, std::span<const IoVec> incoming,
                  const LocalCopy& own) override {
    return network_all_to_all(network_.link, outgoing, incoming, own);
  }

  bool has_exposed_memory() const noexcept override {
    return network_.link.open_transfers > 0 || network_.host->has_exposed_memory();
  }

 private:
  Network network_;
  NetworkCheck network_check_;
};

}  // namespace cohort::detail::comm
