#include "comm/runtime/bootstrap.hpp"

#include <map>
#include <numeric>
#include <random>

#include <cohort/version.h>

#include "comm/base/machine.hpp"
#include "comm/health/network_failure_detector.hpp"
#include "comm/health/node_failure_detector.hpp"
#include "comm/transport/gpu/shared_communicator.hpp"
#include "comm/transport/gpu/streams.hpp"
#include "comm/transport/mpi/blocking_call_watchdog.hpp"
#include "comm/transport/mpi/network_backend.hpp"
#include "comm/transport/mpi/process.hpp"
#include "comm/transport/shm/shm_backend.hpp"
#include "core/async/progress_thread.hpp"
#include "core/error/report.hpp"
#include "core/os/environment.hpp"

namespace cohort::detail::comm {
namespace {

/// What each rank tells the others at start-up.
struct RankInfo {
  ProcessLocation where;
  std::uint64_t directory;  ///< A hash of its shared-memory directory, or 0 if it uses none.
  std::uint64_t random;
  std::uint64_t process;
};

struct OpenChannels {
  std::mutex mutex;
  std::vector<std::weak_ptr<Channel>> list;
};

OpenChannels& open_channels() {
  static auto* const instance = new OpenChannels;  // Never destroyed: MPI may end in `atexit`.
  return *instance;
}

void close_all_channels() {
  std::unique_lock lock(open_channels().mutex);
  const auto channels = std::exchange(open_channels().list, {});
  lock.unlock();
  for (const auto& entry : channels) {
    if (const auto channel = entry.lock()) channel->close();
  }
  close_pending_endpoints();
  drain_comm_streams();
  stop_progress_thread();
}

void register_channel(const std::shared_ptr<Channel>& channel) {
  register_pollable(channel);
  const std::lock_guard lock(open_channels().mutex);
  std::erase_if(open_channels().list, [](const auto& entry) { return entry.expired(); });
  open_channels().list.push_back(channel);
}

std::vector<int> ranks_led_by(const std::vector<int>& leader_of, int leader) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(leader_of); ++rank) {
    if (leader_of[rank] == leader) ranks.push_back(rank);
  }
  return ranks;
}

int position_of(const std::vector<int>& ranks, int rank) {
  return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
}

/// `leader_of` names, for each rank, the lowest one that it shares memory with. Returns the ranks
/// of this host, with their rings.
Neighbours install_transport(Channel& channel, const std::vector<int>& leader_of,
                             std::shared_ptr<Segment> segment, Communicator leaders_comm = {}) {
  Network network{
      channel.link(),    nullptr, ranks_led_by(leader_of, leader_of[channel.rank()]), {}, {},
      leaders_comm.get()};
  const auto sharing = static_cast<int>(network.members.size());
  if (!segment) segment = Segment::anonymous(NodeCommunicator::segment_bytes(1));
  network.host = std::make_shared<NodeCommunicator>(
      std::move(segment), position_of(network.members, channel.rank()), sharing);
  channel.topology().sharing = network.members;
  Neighbours neighbours{network.members, {network.host, network.host->rings().data()}};
  if (sharing == channel.size()) {
    channel.install(std::make_unique<ShmBackend>(network.host),
                    make_node_failure_detector(network.host));
    return neighbours;
  }
  for (int rank = 0; rank < channel.size(); ++rank) {
    const bool leads = leader_of[rank] == rank;
    network.host_of.push_back(leads ? network.host_count() : network.host_of[leader_of[rank]]);
    if (leads) network.leaders.push_back(rank);
  }
  channel.install(std::make_unique<NetworkBackend>(std::move(network)),
                  make_network_failure_detector(channel.link(), channel.topology().group_id,
                                                *channel.settings()),
                  std::move(leaders_comm));
  return neighbours;
}

std::vector<RankInfo> exchange_rank_info(Channel& channel, Name name) {
  const Settings& settings = *channel.settings();
  const RuntimeOptions& options = settings.options;
  // Other releases must understand this first exchange, which is all that they have in common.
  const std::string release = fmt::format("Cohort {}.{}.{}", COHORT_VERSION_MAJOR,
                                          COHORT_VERSION_MINOR, COHORT_VERSION_PATCH);
  check_together(channel, name, release, [&] {
    if (settings.error) std::rethrow_exception(settings.error);
  });
  check_together(
      channel, name,
      fmt::format("max_message_bytes {}, shared_memory_ranks {}, mpi_all_reduce {}",
                  options.max_message_bytes, options.shared_memory_ranks, options.mpi_all_reduce));
  std::random_device entropy;
  const std::uint64_t directory =
      options.shared_memory ? hash_of(options.shared_memory_directory) : 0;
  return exchange_values(
      channel, name,
      RankInfo{find_process_location(), directory, hash_of(entropy(), entropy()), process_id()});
}

void note_neighbours(Channel& channel, const std::vector<RankInfo>& all) {
  Topology& topology = channel.topology();
  const ProcessLocation& here = all[channel.rank()].where;
  topology.group_id = all.front().random;
  std::vector<std::uint64_t> processes(all.size());
  std::ranges::transform(all, processes.begin(), &RankInfo::process);
  topology.nccl = SharedNcclCommunicator::of(processes);
  topology.local_size = 0;
  std::int64_t on_my_cores = 0;
  for (int rank = 0; rank < channel.size(); ++rank) {
    const ProcessLocation& there = all[rank].where;
    if (rank == channel.rank()) topology.local_rank = topology.local_size;
    if (there.host == here.host) ++topology.local_size;
    if (there.kernel == here.kernel && there.cores == here.cores) ++on_my_cores;
  }
  if (on_my_cores > here.core_count) set_oversubscribed();
  topology.core_share = static_cast<int>(std::max<std::int64_t>(1, here.core_count / on_my_cores));
}

std::vector<int> choose_leaders(const std::vector<RankInfo>& all, int most_ranks) {
  struct OpenHost {
    int leader = 0;
    int count = 0;
  };
  std::map<std::uint64_t, OpenHost> hosts;
  std::vector<int> leader_of;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    OpenHost& host = hosts[hash_of(all[rank].where.host, all[rank].directory)];
    if (host.count == 0 || host.count == most_ranks || all[rank].directory == 0) host = {rank, 0};
    ++host.count;
    leader_of.push_back(host.leader);
  }
  return leader_of;
}

/// Each rank of a host whose mapping failed anywhere becomes a host of its own.
void split_failed_hosts(std::vector<int>& leader_of, const std::vector<std::uint8_t>& failed) {
  std::vector<bool> is_split(leader_of.size());
  for (std::size_t rank = 0; rank < failed.size(); ++rank) {
    if (failed[rank] != 0) is_split[leader_of[rank]] = true;
  }
  for (int rank = 0; rank < std::ssize(leader_of); ++rank) {
    if (is_split[leader_of[rank]]) leader_of[rank] = rank;
  }
}

Communicator split_off_leaders(Channel& channel, Name name, bool leads) {
  const auto lock = lock_mpi();
  const BlockingCallWatchdog call_watchdog(name.text, "MPI_Comm_split",
                                           channel.settings()->timeout());
  MPI_Comm leaders = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split(channel.link().comm, leads ? 0 : MPI_UNDEFINED, 0, &leaders),
            "MPI_Comm_split");
  return Communicator(leaders);
}

}  // namespace

Mapping map_together(Channel& channel, Name name, const std::vector<int>& sharing,
                     std::size_t bytes) {
  Mapping mapping;
  mapping.id = hash_of(channel.topology().group_id, channel.topology().segments++, sharing.front());
  const int position = position_of(sharing, channel.rank());
  const auto ranks = static_cast<int>(sharing.size());
  const std::string& directory = channel.settings()->options.shared_memory_directory;
  bool wanted = ranks > 1;
  const auto attempt = [&](bool now, const auto& make) {
    try {
      if (wanted && now) mapping.segment = make();
    } catch (const IoError& error) {
      mapping.failure = error.what();
    }
  };
  // Returns the first of `sharing` that has failed.
  const auto compare_outcomes = [&] {
    mapping.failed = exchange_values<std::uint8_t>(channel, name, mapping.failure.empty() ? 0 : 1);
    if (mapping.segment) mapping.segment->unlink();
    return std::ranges::find_if(sharing, [&](int rank) { return mapping.failed[rank] != 0; });
  };

  attempt(position == 0, [&] { return Segment::create_nameless(directory, bytes, ranks); });
  const Segment::Address address = exchange_values(
      channel, name,
      mapping.segment ? mapping.segment->address() : Segment::Address{})[sharing.front()];
  attempt(position != 0, [&] { return Segment::attach(address, bytes, position, ranks); });
  auto first_failed = compare_outcomes();

  // Hosts on which the nameless file failed try a named one, which is left behind if they are
  // killed meanwhile.
  if (std::ranges::count(mapping.failed, 0) < channel.size()) {
    wanted = first_failed != sharing.end();
    if (wanted) mapping.segment.reset();
    mapping.failure.clear();
    const std::string path = fmt::format("{}/cohort-{:016x}", directory, mapping.id);
    const auto by_name = [&] { return Segment::attach(path, bytes, position, ranks); };
    check_together(channel, name, "");  // The room of the first attempt is now free again.
    attempt(position == 0, by_name);
    check_together(channel, name, "");
    attempt(position != 0, by_name);
    first_failed = compare_outcomes();
  }
  if (first_failed == sharing.end()) return mapping;
  mapping.segment.reset();
  static std::atomic<bool> warned = false;
  if (*first_failed == channel.rank() && !warned.exchange(true)) {
    warn(
        fmt::format("{}: {}. Going on without that shared memory, which is slower; to use it, make "
                    "room or set COHORT_SHARED_MEMORY_DIRECTORY",
                    name.text, mapping.failure));
  }
  if (mapping.failure.empty()) mapping.failure = fmt::format("it failed on rank {}", *first_failed);
  return mapping;
}

std::shared_ptr<Channel> open_channel(Name name, Communicator comm,
                                      const std::shared_ptr<Settings>& settings) {
  at_mpi_finalize(close_all_channels);
  Communicator private_comm;
  try {
    private_comm = Communicator::duplicate(comm.get(), *settings, name.text);
  } catch (const TimeoutError&) {
    comm.release();  // MPI is still working on it.
    throw;
  }
  auto channel =
      std::make_shared<Channel>(std::move(comm), std::move(private_comm), settings->copy());

  // Set-up runs on the checked collectives themselves, with each rank as its own host.
  std::vector<int> leader_of(channel->size());
  std::iota(leader_of.begin(), leader_of.end(), 0);
  install_transport(*channel, leader_of, nullptr);
  register_channel(channel);
  if (channel->rank() == 0) warn_of_unknown_variables();

  const RuntimeOptions& options = settings->options;
  const std::vector<RankInfo> all = exchange_rank_info(*channel, name);
  note_neighbours(*channel, all);
  leader_of = choose_leaders(all, options.shared_memory_ranks);
  const std::vector<int> sharing = ranks_led_by(leader_of, leader_of[channel->rank()]);
  Mapping mapping = map_together(*channel, name, sharing,
                                 NodeCommunicator::segment_bytes(static_cast<int>(sharing.size())));
  split_failed_hosts(leader_of, mapping.failed);
  channel->topology().why_not_sharing =
      options.shared_memory ? mapping.failure : "it is switched off";

  Communicator leaders;
  if (options.mpi_all_reduce) {
    leaders = split_off_leaders(*channel, name, leader_of[channel->rank()] == channel->rank());
  }
  channel->connect(
      install_transport(*channel, leader_of, std::move(mapping.segment), std::move(leaders)));
  return channel;
}

}  // namespace cohort::detail::comm
