#include "comm/engine/gpu/routes.hpp"

#include <cstdlib>

#include "comm/base/machine.hpp"
#include "comm/engine/gpu/launch_queue.hpp"
#include "comm/engine/gpu/staged_transport.hpp"
#include "comm/transport/gpu/nccl_transport.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

/// The id travels inline with a check, so that a root that cannot make one leaves no rank waiting.
Task share_id(Channel& channel, NcclId& id) {
  CollectiveCheck check(channel, "starting NCCL");
  if (channel.rank() == 0) {
    check.prepare([&] { id = make_nccl_id(); });
    check.inline_payload.payload = bytes_of(id);
  }
  co_await check.compare([] { return std::string(); });
  if (channel.rank() != 0) copy_bytes(id.data(), channel.backend().payload_of(0).data(), id.size());
}

std::uint64_t identify_gpu() {
  // NCCL takes processes with different values of this for different hosts.
  const char* const alias = std::getenv("NCCL_HOSTID");
  const std::uint64_t host = alias != nullptr ? hash_of(alias) : find_process_location().host;
  return hash_of(host, gpu::describe(cuda::device()).pci_bus_id);
}

}  // namespace

PeerInfo PeerInfo::find(const Settings& settings) {
  static const std::uint64_t gpu = identify_gpu();
  return {gpu, settings.options.nccl ? comm::nccl_version() : switched_off, process_id()};
}

std::string nccl_version_text(std::int64_t code) {
  const int major = code < 10000 ? 1000 : 10000;  // The code gained a digit in 2.9.
  return fmt::format("{}.{}.{}", code / major, code % major / 100, code % 100);
}

std::string why_no_nccl(std::span<const PeerInfo> peer_infos, std::span<const int> ranks) {
  const auto rank_at = [&](std::size_t i) {
    return ranks.empty() ? static_cast<int>(i) : ranks[i];
  };
  std::map<std::uint64_t, int> user_of;
  for (std::size_t i = 0; i < peer_infos.size(); ++i) {
    const PeerInfo& peer_info = peer_infos[i];
    const int rank = rank_at(i);
    if (peer_info.nccl_version == PeerInfo::switched_off)
      return fmt::format("NCCL is switched off on rank {}", rank);
    if (peer_info.nccl_version == 0) return fmt::format("rank {} has no NCCL", rank);
    if (!is_supported_nccl(peer_info.nccl_version)) {
      return fmt::format("rank {} has NCCL {}, but Cohort needs {}", rank,
                         nccl_version_text(peer_info.nccl_version), supported_nccl);
    }
    if (peer_info.nccl_version != peer_infos[0].nccl_version) {
      return fmt::format("ranks {} and {} have different versions of NCCL", rank_at(0), rank);
    }
    if (const auto [user, is_new] = user_of.emplace(peer_info.gpu, rank); !is_new) {
      return fmt::format("ranks {} and {} share a GPU", user->second, rank);
    }
  }
  return "";
}

void note_staging(const Channel& channel, const std::string& reason, int reporting_rank) {
  static std::atomic<bool> noted = false;
  if (!channel.settings()->options.nccl || noted.exchange(true)) return;
  if (channel.rank() != reporting_rank) return;
  warn(fmt::format("GPU data goes through host memory, which is slower than NCCL: {}", reason));
}

InlinePayload GpuRoutes::inline_payload(const Settings& settings) {
  static constexpr Reduction largest{DType::uint64, ReduceOp::max};
  communicator_ = settings.options.nccl && !does_without_nccl_ ? shared_->get() : nullptr;
  const std::uint64_t id = communicator_ ? communicator_->id() : 0;
  // Without the launch ticket, earlier collectives may still be launching.
  const std::uint64_t position =
      communicator_ && holds_ticket() ? communicator_->position.load() : 0;
  state_ = {id, ~id, position, ~position, LaunchReservation::count()};
  return {bytes_of(state_), &largest, bytes_of(state_).data()};
}

Task GpuRoutes::connect(Channel& channel, Name name) {
  if (!holds_ticket()) competing_ = state_.reservations > 1;
  if (does_without_nccl_) return {};
  if (!transport_) {
    transport_ = std::make_unique<NcclTransport>(communicator_, channel.size(), channel.rank());
  }
  if (state_.id == 0 || state_.id != ~state_.not_id) return make_transport(channel);
  if (state_.position != ~state_.not_position) {
    channel.fail_on_all_ranks();
    fail<MismatchError>(
        "{}: some ranks have launched {} more GPU collectives before it than others. All ranks "
        "must issue them in one order, even across groups. If this one is within a backward pass "
        "in which the ranks use different parameters, set overlap = false",
        name.text, state_.position - ~state_.not_position);
  }
  return {};
}

Task GpuRoutes::make_transport(Channel& channel) {
  communicator_.reset();
  std::vector<PeerInfo> peer_infos(channel.size());
  if (channel.size() > 1) {
    peer_infos[channel.rank()] = PeerInfo::find(*channel.settings());
    co_await gather_equal_blocks(channel, peer_infos.data(), sizeof(PeerInfo));
    const std::string reason = why_no_nccl(peer_infos);
    if (!reason.empty()) note_staging(channel, reason, 0);
    does_without_nccl_ = !reason.empty();
  }
  if (channel.size() == 1 || does_without_nccl_) {
    does_without_nccl_ = true;
    transport_ = channel.size() == 1 ? make_solo_transport() : make_staged_transport(channel);
    co_return;
  }
  NcclId id{};
  co_await share_id(channel, id);
  const auto made = comm_streams().connect(id, channel.size(), channel.rank(), channel.settings());
  co_await until([&made] { return made->is_settled(); });
  std::vector<std::uint64_t> processes(peer_infos.size());
  std::ranges::transform(peer_infos, processes.begin(), &PeerInfo::process);
  shared_->set(made, std::move(processes), SharedNcclCommunicator::Purpose::collectives);
  communicator_ = made;
}

SharedNcclCommunicator& GpuRoutes::pair(int rank, std::span<const std::uint64_t> processes) {
  std::shared_ptr<SharedNcclCommunicator>& shared = pairs_[rank];
  if (!shared) shared = SharedNcclCommunicator::of(processes);
  return *shared;
}

Task GpuRoutes::launching(const Channel& channel,
                          const std::shared_ptr<NcclCommunicator>& communicator, Task body) {
  launching_on_ = &communicator;
  has_used_streams_ = true;
  // Also when the task is cancelled.
  const std::unique_ptr<GpuRoutes, void (*)(GpuRoutes*)> end(
      this, [](GpuRoutes* routes) { routes->launching_on_ = nullptr; });
  try {
    co_await body;
  } catch (...) {
    // Before the launch ticket passes on.
    if (!channel.is_failing_in_step()) abandon(std::current_exception());
    throw;
  }
}

void GpuRoutes::abandon(const AbortReason& reason) noexcept {
  abandon(std::make_exception_ptr(TimeoutError(reason.message, reason.missing)));
}

void GpuRoutes::abandon(const std::exception_ptr& why) noexcept {
  if (!has_used_streams_) return;
  comm_streams().abandon(*status_, launching_on_ != nullptr ? launching_on_->get() : nullptr, why);
}

Task CollectiveCheck::compare_for_gpus() {
  GpuRoutes& routes = channel_.gpu_routes();
  const InlinePayload comparison = routes.inline_payload(*channel_.settings());
  if (!record.failed) inline_payload = comparison;
  co_await channel_.backend().exchange_records(record, inline_payload);
  if (record.passed()) co_await routes.connect(channel_, name_);
}

Transport& gpu_transport(Channel& channel) { return channel.gpu_routes().transport(); }

}  // namespace cohort::detail::comm
