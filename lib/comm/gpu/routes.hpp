#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "comm/channel.hpp"
#include "comm/nccl/communicator.hpp"

namespace cohort::detail {

/// What one rank knows that decides whether NCCL can connect it.
struct Seat {
  static constexpr std::int64_t switched_off = -1;

  static Seat find(const Settings& settings);

  std::uint64_t gpu = 0;  ///< Equal for ranks that NCCL refuses as duplicates.
  std::int64_t nccl_version = 0;
};

/// Why these ranks' data must go through host memory, or nothing if NCCL can move it. `ranks` says
/// whose seats they are, if not the whole group's.
std::string obstacle_to_nccl(std::span<const Seat> seats, std::span<const int> ranks = {});

/// All who meet the obstacle call this, and `speaker` warns unless it has met one before.
void note_staging(const Channel& channel, const std::string& obstacle, int speaker);

/// How a group's GPUs reach each other. Nothing is set up until it is first needed.
class GpuRoutes {
 public:
  /// Collective, for use after a ballot.
  Task connect(Channel& channel);

  bool is_connected() const noexcept { return transport_ != nullptr; }
  Transport& transport() const noexcept { return *transport_; }

  /// Null unless collectives use NCCL.
  const std::shared_ptr<NcclCommunicator>& communicator() const noexcept { return communicator_; }

  /// For sends and receives, which cannot wait for the whole group to connect. Null until made.
  std::shared_ptr<NcclCommunicator>& pair_with(int rank) { return pairs_[rank]; }

  /// Notes an error that leaves other ranks waiting, so that the channel breaks the group.
  void fail(std::exception_ptr error) noexcept { failure_ = std::move(error); }

  /// That error, or why one of the communicators was aborted, if any was.
  std::exception_ptr failure() const noexcept;

  /// Aborts whatever they have under way, because the group is broken.
  void abandon(const Verdict& verdict) noexcept;

 private:
  std::shared_ptr<NcclCommunicator> communicator_;
  std::map<int, std::shared_ptr<NcclCommunicator>> pairs_;
  std::unique_ptr<Transport> transport_;
  std::exception_ptr failure_;
};

}  // namespace cohort::detail
