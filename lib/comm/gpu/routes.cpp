#include "comm/gpu/routes.hpp"

#include <cstdlib>

#include "comm/call.hpp"
#include "comm/gpu/lane.hpp"
#include "comm/gpu/staged_transport.hpp"
#include "comm/machine.hpp"
#include "comm/nccl/nccl_transport.hpp"
#include "core/report.hpp"

namespace cohort::detail {
namespace {

/// The id rides with a ballot, so that a root that cannot make one strands nobody.
Task share_id(Channel& channel, NcclId& id) {
  Call call(channel, "starting NCCL");
  if (channel.rank() == 0) {
    call.prepare([&] { id = make_nccl_id(); });
    call.rider.payload = bytes_of(id);
  }
  co_await call.agree([] { return std::string(); });
  if (channel.rank() != 0) copy_bytes(id.data(), channel.backend().payload_of(0).data(), id.size());
}

std::uint64_t identify_gpu() {
  // NCCL takes processes with different values of this for different hosts.
  const char* const alias = std::getenv("NCCL_HOSTID");
  const std::uint64_t host = alias != nullptr ? hash_of(alias) : find_whereabouts().host;
  return hash_of(host, gpu::describe(cuda::device()).pci_bus_id);
}

}  // namespace

Seat Seat::find(const Settings& settings) {
  static const std::uint64_t gpu = identify_gpu();
  return {gpu, settings.options.nccl ? detail::nccl_version() : switched_off};
}

std::string obstacle_to_nccl(std::span<const Seat> seats, std::span<const int> ranks) {
  const auto rank_at = [&](std::size_t i) {
    return ranks.empty() ? static_cast<int>(i) : ranks[i];
  };
  std::map<std::uint64_t, int> user_of;
  for (std::size_t i = 0; i < seats.size(); ++i) {
    const Seat& seat = seats[i];
    const int rank = rank_at(i);
    if (seat.nccl_version == Seat::switched_off)
      return fmt::format("NCCL is switched off on rank {}", rank);
    if (seat.nccl_version == 0) return fmt::format("rank {} has no NCCL 2.22 or later", rank);
    if (seat.nccl_version != seats[0].nccl_version) {
      return fmt::format("ranks {} and {} have different versions of NCCL", rank_at(0), rank);
    }
    if (const auto [user, is_new] = user_of.emplace(seat.gpu, rank); !is_new) {
      return fmt::format("ranks {} and {} share a GPU", user->second, rank);
    }
  }
  return "";
}

void note_staging(const Channel& channel, const std::string& obstacle, int speaker) {
  static std::atomic<bool> noted = false;
  if (!channel.settings()->options.nccl || noted.exchange(true)) return;
  if (channel.rank() != speaker) return;
  warn(fmt::format("GPU data goes through host memory, which is slower than NCCL: {}", obstacle));
}

Task GpuRoutes::connect(Channel& channel) {
  if (channel.size() == 1) {
    transport_ = make_solo_transport();
    co_return;
  }
  std::vector<Seat> seats(channel.size());
  seats[channel.rank()] = Seat::find(*channel.settings());
  co_await gather_equal_blocks(channel, seats.data(), sizeof(Seat));
  if (const std::string obstacle = obstacle_to_nccl(seats); !obstacle.empty()) {
    note_staging(channel, obstacle, 0);
    transport_ = make_staged_transport(channel);
    co_return;
  }
  NcclId id{};
  co_await share_id(channel, id);
  communicator_ = lane().connect(id, channel.size(), channel.rank());
  co_await until([this] { return communicator_->is_settled(); });
  transport_ = std::make_unique<NcclTransport>(*communicator_, channel.size(), channel.rank());
}

std::exception_ptr GpuRoutes::failure() const noexcept {
  if (failure_) return failure_;
  for (const auto& [rank, pair] : pairs_) {
    if (pair && pair->failure()) return pair->failure();
  }
  return communicator_ ? communicator_->failure() : nullptr;
}

void GpuRoutes::abandon(const Verdict& verdict) noexcept {
  const auto why = std::make_exception_ptr(TimeoutError(verdict.reason, verdict.missing));
  if (communicator_) lane().abandon(*communicator_, why);
  for (const auto& [rank, pair] : pairs_) {
    if (pair) lane().abandon(*pair, why);
  }
}

Task connect_gpus(Channel& channel) {
  GpuRoutes& routes = channel.gpu_routes();
  return routes.is_connected() ? Task() : routes.connect(channel);
}

Transport& gpu_transport(Channel& channel) { return channel.gpu_routes().transport(); }

}  // namespace cohort::detail
