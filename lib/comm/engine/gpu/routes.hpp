#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "comm/engine/collective_check.hpp"
#include "comm/transport/gpu/shared_communicator.hpp"
#include "comm/transport/gpu/streams.hpp"

namespace cohort::detail::comm {

/// What one rank knows that decides whether NCCL can connect it.
struct PeerInfo {
  static constexpr std::int64_t switched_off = -1;

  static PeerInfo find(const Settings& settings);

  std::uint64_t gpu = 0;  ///< Equal for ranks that NCCL refuses as duplicates.
  std::int64_t nccl_version = 0;
  std::uint64_t process = 0;
};

/// As in "2.28.9".
std::string nccl_version_text(std::int64_t code);

/// Why these ranks' data must go through host memory, or nothing if NCCL can move it. `ranks` says
/// which ranks `peer_infos` describes, if not the whole group's.
std::string why_no_nccl(std::span<const PeerInfo> peer_infos, std::span<const int> ranks = {});

/// Every rank that falls back to staging calls this. Only `reporting_rank` warns, and only once.
void note_staging(const Channel& channel, const std::string& reason, int reporting_rank);

/// How a group's GPUs reach each other. Nothing is set up until it is first needed.
///
/// NCCL pairs the ranks' launches on a communicator by their order alone, and groups share
/// communicators. So every check of a GPU collective also compares which communicator each rank
/// has, and how many collective launches the rank has made on it.
class GpuRoutes {
 public:
  explicit GpuRoutes(std::shared_ptr<SharedNcclCommunicator> shared) noexcept
      : shared_(std::move(shared)) {}

  /// What this rank adds to that check.
  InlinePayload inline_payload(const Settings& settings);

  /// Collective, once the check has passed. Makes a communicator unless all ranks have the same.
  Task connect(Channel& channel, Name name);

  Transport& transport() const noexcept { return *transport_; }

  /// Null unless collectives use NCCL.
  const std::shared_ptr<NcclCommunicator>& communicator() const noexcept { return communicator_; }

  /// Whether, at the last check made without the launch ticket, some rank had another
  /// `LaunchReservation` besides this group's. The two groups' launches then have no known order,
  /// and each needs a check.
  bool has_competing_reservation() const noexcept { return competing_; }

  /// Where these two processes keep a communicator for their messages, if they need their own.
  SharedNcclCommunicator& pair(int rank, std::span<const std::uint64_t> processes);

  /// Runs `body`, which holds the launch ticket and may launch on what `communicator` is by then.
  /// If `body` fails on this rank alone, that communicator is out of step for good, and is aborted.
  Task launching(const Channel& channel, const std::shared_ptr<NcclCommunicator>& communicator,
                 Task body);

  /// A failure here has the channel break the group.
  const std::shared_ptr<GpuStatus>& status() const noexcept { return status_; }

  /// Aborts whatever the group has under way, because it is broken.
  void abandon(const AbortReason& reason) noexcept;

 private:
  /// The check reduces each member to its maximum over the ranks. The `not_` members are
  /// complements, and so give the minimum.
  struct State {
    std::uint64_t id, not_id, position, not_position, reservations;
  };

  Task make_transport(Channel& channel);
  void abandon(const std::exception_ptr& why) noexcept;
  bool holds_ticket() const noexcept { return launching_on_ == &communicator_; }

  std::shared_ptr<SharedNcclCommunicator> shared_;
  std::shared_ptr<NcclCommunicator> communicator_;
  std::map<int, std::shared_ptr<SharedNcclCommunicator>> pairs_;
  std::unique_ptr<Transport> transport_;
  std::shared_ptr<GpuStatus> status_ = std::make_shared<GpuStatus>();
  const std::shared_ptr<NcclCommunicator>* launching_on_ = nullptr;
  State state_{};
  bool does_without_nccl_ = false;
  bool has_used_streams_ = false;
  bool competing_ = false;
};

}  // namespace cohort::detail::comm
