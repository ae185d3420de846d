#pragma once

#include <memory>
#include <vector>

#include "comm/base/transport.hpp"
#include "comm/transport/nccl/communicator.hpp"

namespace cohort::detail::comm {

/// Moves GPU memory with NCCL. A call ends once its work is queued on the main communication
/// stream.
class NcclTransport final : public Transport {
 public:
  /// Follows `communicator`, which its group replaces after a failure.
  NcclTransport(const std::shared_ptr<NcclCommunicator>& communicator, int ranks, int rank) noexcept
      : communicator_(communicator), ranks_(ranks), rank_(rank) {}

  Task all_reduce(Bytes data, Reduction reduction, double weight) override;
  Task reduce(Bytes data, Reduction reduction, int root) override;
  Task reduce_scatter(std::span<const Bytes> blocks, std::byte* output,
                      Reduction reduction) override;

  Task broadcast(IoVec data, int root, std::size_t bucket_bytes) override;
  Task all_gather(std::span<const IoVec> blocks, const LocalCopy& own) override;
  Task gather(std::span<const IoVec> blocks, int root, const LocalCopy& own) override;
  Task scatter(std::span<const IoVec> blocks, int root, const LocalCopy& own) override;
  Task all_to_all(std::span<const IoVec> outgoing, std::span<const IoVec> incoming,
                  const LocalCopy& own) override;

 private:
  static constexpr int all_ranks = -1;

  /// These only note calls, and leave out empty ones; `launch` starts them together.
  void add(const NcclCall& call);
  void add_each(NcclCall::Kind kind, IoVec pieces, int rank);
  Task launch();

  Task reduce_to(int root, Bytes data, Reduction reduction, double weight);
  Task reduce_window(int root, Bytes data, Reduction reduction);
  Task reduce_blocks(std::span<const Bytes> blocks, std::byte* output, Reduction reduction);
  Task exchange_and_combine(std::span<const Bytes> blocks, std::byte* output, Reduction reduction);

  const std::shared_ptr<NcclCommunicator>& communicator_;
  int ranks_;
  int rank_;
  std::vector<NcclCall> calls_;
};

}  // namespace cohort::detail::comm
