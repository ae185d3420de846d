#pragma once

#include "comm/base/backend.hpp"
#include "comm/transport/shm/node_collectives.hpp"

namespace cohort::detail::comm {

/// The backend of a group whose ranks all share one segment. It never calls MPI.
class ShmBackend final : public Backend {
 public:
  explicit ShmBackend(std::shared_ptr<NodeCommunicator> node) : node_(std::move(node)) {}

  InlineLimits inline_limits() const noexcept override {
    // Past these sizes, sharing out the work and overlapping the copies repay further rounds.
    constexpr std::size_t reduced_total = 32 << 10;
    constexpr std::size_t copied = 16 << 10;
    return {reduced_total / node_->size(), copied, copied};
  }

  Task exchange_records(CheckRecord& record, const InlinePayload& inline_payload) override {
    node_->put_record(record, inline_payload.payload);
    co_await node_->round();
    record = node_->merged_records();
    if (record.passed() && inline_payload.result != nullptr) {
      node_->reduce_payloads(*inline_payload.reduction, inline_payload.result);
    }
  }

  Bytes payload_of(int rank) override { return node_->payload_of(rank); }

  Task all_reduce(Bytes data, Reduction reduction, double weight) override {
    const NodeCommunicator::ExposedBuffer exposed(*node_, data);
    co_await node_reduce(*node_, data, data.data(), reduction, weight);
  }

  Task broadcast(IoVec data, int root, std::size_t bucket_bytes) override {
    return node_broadcast(*node_, data, root, bucket_bytes);
  }

  Task reduce(Bytes data, Reduction reduction, int root) override {
    const NodeCommunicator::ExposedBuffer exposed(*node_, data);
    std::byte* const output = node_->rank() == root ? data.data() : nullptr;
    co_await node_reduce(*node_, data, output, reduction, 1);
  }

  Task reduce_scatter(std::span<const Bytes> blocks, std::byte* output,
                      Reduction reduction) override {
    return node_reduce_scatter(*node_, blocks, output, reduction);
  }

  Task all_gather(std::span<const IoVec> blocks, const LocalCopy& own) override {
    return node_gather(*node_, blocks, true, own);
  }

  Task gather(std::span<const IoVec> blocks, int root, const LocalCopy& own) override {
    return node_gather(*node_, blocks, node_->rank() == root, own, root);
  }

  Task scatter(std::span<const IoVec> blocks, int root, const LocalCopy& own) override {
    return node_scatter(*node_, blocks, root, own);
  }

  Task all_to_all(std::span<const IoVec> outgoing, std::span<const IoVec> incoming,
                  const LocalCopy& own) override {
    return node_all_to_all(*node_, outgoing, incoming, own);
  }

  bool has_exposed_memory() const noexcept override { return node_->has_exposed_memory(); }

 private:
  std::shared_ptr<NodeCommunicator> node_;
};

}  // namespace cohort::detail::comm
