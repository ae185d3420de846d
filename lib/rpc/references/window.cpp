#include "rpc/references/window.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <random>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "core/os/environment.hpp"
#include "rpc/references/barriers.hpp"

namespace cohort::rpc {

std::string to_string(AccessPath path) {
  if (path == AccessPath::messages) return "messages";
  return path == AccessPath::host_window ? "host_window" : "group_window";
}

}  // namespace cohort::rpc

namespace cohort::detail::rpc {

/// What each rank tells the others before any window is made.
struct Window::RankInfo {
  std::uint64_t bytes;  ///< Of its heap. 0 if it wants no window.
  // The most that its budget allows: as a rank's part of the host's window, as a heap without that
  // window, and in the window over the group.
  std::uint64_t shared_room;
  std::uint64_t private_room;
  std::uint64_t exposed_room;
  std::uint64_t nonce;
};

namespace {

constexpr std::size_t granule = std::size_t{64} << 10;
constexpr std::size_t min_heap_bytes = std::size_t{1} << 20;

std::uint64_t whole_granules(std::uint64_t bytes) { return bytes / granule * granule; }

/// Where MPI backs a shared window.
std::string window_directory() {
  const char* const chosen = std::getenv("OMPI_MCA_osc_sm_backing_directory");
  return chosen != nullptr ? chosen : "/dev/shm";
}

/// For each rank's part of the host's window. With too little room, Open MPI 4 fails on one rank
/// and leaves the others waiting, so this must be known before.
comm::Room room_for_shared_heap(const comm::Topology& topology) {
  if (std::error_code error; !std::filesystem::is_directory(window_directory(), error)) {
    return {0, window_directory()};
  }
  // All of a host's heaps fit in half of the room, so they cannot crowd out gradient buckets.
  comm::Room room = comm::room_for_pages(window_directory());
  room.bytes /= 2 * static_cast<std::uint64_t>(topology.local_size);
  // MPI puts all parts in one file, with some state of its own for each.
  comm::Room mapping = comm::room_for_shared_mapping();
  mapping.bytes = std::max<std::uint64_t>(mapping.bytes / topology.sharing.size(), 2 * granule);
  mapping.bytes -= 2 * granule;
  room.restrict_to(mapping);
  return room;
}

class Info {
 public:
  Info(const char* key, const char* value) {
    comm::check_mpi(MPI_Info_create(&info_), "MPI_Info_create");
    comm::check_mpi(MPI_Info_set(info_, key, value), "MPI_Info_set");
  }
  Info(const Info&) = delete;
  Info& operator=(const Info&) = delete;
  ~Info() { MPI_Info_free(&info_); }

  MPI_Info get() const noexcept { return info_; }

 private:
  MPI_Info info_ = MPI_INFO_NULL;
};

/// Owners store to their memory directly, which other ranks see only under the unified model.
bool begin_epoch(MPI_Win window) {
  int* model = nullptr;
  int known = 0;
  comm::check_mpi(MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN), "MPI_Win_set_errhandler");
  comm::check_mpi(MPI_Win_get_attr(window, MPI_WIN_MODEL, &model, &known), "MPI_Win_get_attr");
  comm::check_mpi(MPI_Win_lock_all(MPI_MODE_NOCHECK, window), "MPI_Win_lock_all");
  return known != 0 && *model == MPI_WIN_UNIFIED;
}

void free_window(MPI_Win& window, Clock::duration timeout) {
  if (window == MPI_WIN_NULL) return;
  const auto lock = comm::lock_mpi();
  const comm::BlockingCallWatchdog call_watchdog("Agent", "MPI_Win_free", timeout);
  comm::check_mpi(MPI_Win_unlock_all(window), "MPI_Win_unlock_all");
  comm::check_mpi(MPI_Win_free(&window), "MPI_Win_free");
}

void write_nonce(std::byte* memory, std::uint64_t nonce) noexcept {
  std::memcpy(memory, &nonce, sizeof(nonce));
  store_barrier();
}

std::uint64_t first_word(const std::byte* memory) noexcept {
  std::uint64_t word = 0;
  std::memcpy(&word, memory, sizeof(word));
  return word;
}

/// Collective. Whether `mine` is true on all of `ranks`, or on every rank if that is null.
bool all_true(comm::Channel& channel, comm::Name name, bool mine,
              const std::vector<int>* ranks = nullptr) {
  const auto answers = comm::exchange_values<std::uint8_t>(channel, name, mine ? 1 : 0);
  if (ranks == nullptr) return std::ranges::count(answers, 0) == 0;
  return std::ranges::all_of(*ranks, [&](int rank) { return answers[rank] != 0; });
}

}  // namespace

Window::Window(comm::Channel& channel, comm::Name name, const rpc::ReferenceOptions& options)
    : group_size_(channel.size()),
      max_get_bytes_(channel.link().max_message_bytes),
      timeout_(channel.settings()->timeout()) {
  const Environment environment = read_environment();
  const bool wanted = environment.one_sided.value_or(options.one_sided);
  const std::size_t bytes =
      std::min(environment.heap_bytes.value_or(options.heap_bytes), std::size_t{1} << 46);
  const comm::Room shared = room_for_shared_heap(channel.topology());
  comm::Room exposed;
  if (comm::windows_are_pinned()) {
    exposed = {std::max(environment.pinned_bytes.value_or(options.pinned_bytes), granule),
               "COHORT_PINNED_BYTES"};
    exposed.restrict_to(comm::room_for_pinning(channel.topology().local_size));
  }
  std::random_device entropy;
  const RankInfo mine{wanted ? comm::round_up(bytes, granule) : 0, whole_granules(shared.bytes),
                      whole_granules(comm::room_for_private_mapping().bytes),
                      whole_granules(exposed.bytes), hash_of(entropy(), entropy())};
  const std::vector<RankInfo> infos = comm::exchange_values(channel, name, mine);

  const auto refusal = std::ranges::find(infos, 0U, &RankInfo::bytes);
  if (refusal != infos.end()) {
    add_advice(fmt::format(
        "One-sided access is switched off on rank {}: see COHORT_ONE_SIDED and ReferenceOptions.",
        refusal - infos.begin()));
    return;
  }
  open_on_host(channel, name, infos, shared.limit);
  // Equal on all ranks: a host's ranks keep their window together or not at all.
  if (std::ssize(node_peers_) < group_size_) open_on_group(channel, name, infos);
  if (spans_hosts() && group_window_bytes_ < memory_.size()) {
    add_advice(fmt::format(
        "Other hosts read only {} KiB of the heap one-sided, since MPI pins that: raise {}.",
        group_window_bytes_ >> 10, exposed.limit));
  }
}

Window::~Window() {
  if (group_window_ != MPI_WIN_NULL) comm::keep_forever(private_memory_);
}

void Window::close() {
  free_window(group_window_, timeout_);
  free_window(host_window_, timeout_);
  private_memory_.reset();
}

std::string Window::directory() const {
  return node_peers_.empty() ? std::string() : window_directory();
}

void Window::open_on_host(comm::Channel& channel, comm::Name name,
                          const std::vector<RankInfo>& infos, const std::string& limit) {
  const std::vector<int>& sharing = channel.topology().sharing;
  const RankInfo& mine = infos[channel.rank()];
  const auto room_of = [&](int rank) { return infos[rank].shared_room; };
  const int tightest = std::ranges::min(sharing, {}, room_of);
  const std::uint64_t room = room_of(tightest);
  // Ranks with the same limits find slightly different room.
  const std::string remedy = room >= mine.shared_room / 2
                                 ? "raise " + limit
                                 : fmt::format("raise the limits of rank {}", tightest);
  const bool useful = sharing.size() > 1 || group_size_ == 1;
  const bool possible = useful && room >= min_heap_bytes;

  const bool made = allocate_on_host(channel, possible ? std::min(mine.bytes, room) : 0);
  if (made) write_nonce(memory_.data(), mine.nonce);
  const bool made_on_all = all_true(channel, name, made, &sharing);
  bool verified = made_on_all;
  if (made_on_all) {
    const auto lock = comm::lock_mpi();
    verified = begin_epoch(host_window_) && verify_node_peers(infos);
  }
  if (all_true(channel, name, verified, &sharing)) {
    if (room < mine.bytes) {
      add_advice(fmt::format("The heap has only {} MiB a rank: {}.", room >> 20, remedy));
    }
    return;
  }

  if (made_on_all) free_window(host_window_, timeout_);
  host_window_ = MPI_WIN_NULL;
  memory_ = {};
  node_peers_.clear();
  if (useful) {
    add_advice(!possible      ? "There is no window within the host: " + remedy + "."
               : !made_on_all ? "MPI made no shared window within the host: with Open MPI, keep "
                                "sm among the osc components."
                              : "MPI's shared window within the host failed its check.");
  } else if (channel.topology().local_size > 1) {
    add_advice("There is no window within the host, because its ranks share no memory.");
  }
}

/// Collective over the group. A rank that passes 0 stays out.
bool Window::allocate_on_host(comm::Channel& channel, std::size_t bytes) {
  const std::vector<int>& sharing = channel.topology().sharing;
  comm::Communicator host;  // Declared first, so that it is freed after the lock is released.
  const auto lock = comm::lock_mpi();
  const comm::BlockingCallWatchdog call_watchdog("Agent", "MPI_Win_allocate_shared", timeout_);
  MPI_Comm comm = MPI_COMM_NULL;
  comm::check_mpi(MPI_Comm_split(channel.link().comm, bytes > 0 ? sharing.front() : MPI_UNDEFINED,
                                 channel.rank(), &comm),
                  "MPI_Comm_split");
  host = comm::Communicator(comm);
  if (bytes == 0) return false;

  comm::check_mpi(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  const Info apart("alloc_shared_noncontig", "true");
  std::byte* base = nullptr;
  if (MPI_Win_allocate_shared(static_cast<MPI_Aint>(bytes), 1, apart.get(), comm, &base,
                              &host_window_) != MPI_SUCCESS) {
    return false;
  }
  memory_ = {base, bytes};
  for (int index = 0; index < std::ssize(sharing); ++index) {
    MPI_Aint size = 0;
    int unit = 0;
    comm::check_mpi(MPI_Win_shared_query(host_window_, index, &size, &unit, &base),
                    "MPI_Win_shared_query");
    node_peers_.push_back({sharing[index], index, base});
  }
  return true;
}

bool Window::verify_node_peers(const std::vector<RankInfo>& infos) const {
  comm::check_mpi(MPI_Win_sync(host_window_), "MPI_Win_sync");
  return std::ranges::all_of(node_peers_, [&](const NodePeer& other) {
    const std::uint64_t nonce = infos[other.rank].nonce;
    if (other.memory == nullptr || first_word(other.memory) != nonce) return false;
    std::array<std::byte, sizeof(nonce)> word{};
    get(other, 0, word.data(), word.size());
    flush(other);
    return first_word(word.data()) == nonce;
  });
}

void Window::open_on_group(comm::Channel& channel, comm::Name name,
                           const std::vector<RankInfo>& infos) {
  const RankInfo& mine = infos[channel.rank()];
  const auto lacking = std::ranges::find_if(
      infos, [](const RankInfo& info) { return info.private_room == 0 || info.exposed_room == 0; });
  if (lacking != infos.end()) {
    return add_advice(
        fmt::format("There is no window between hosts: raise ulimit -l, -v or -d, or the memory "
                    "limit, of rank {}.",
                    lacking - infos.begin()));
  }
  comm::check_together(channel, name, "", [&] {
    if (!memory_.empty()) return;
    private_memory_ = comm::Segment::anonymous(std::min(mine.bytes, mine.private_room));
    memory_ = {private_memory_->data(), private_memory_->size()};
    write_nonce(memory_.data(), mine.nonce);
  });
  const std::size_t exposed = std::min<std::uint64_t>(memory_.size(), mine.exposed_room);
  bool made = false;
  bool unified = false;
  {
    const auto lock = comm::lock_mpi();
    const comm::BlockingCallWatchdog call_watchdog(name.text, "MPI_Win_create", timeout_);
    made = MPI_Win_create(memory_.data(), static_cast<MPI_Aint>(exposed), 1, MPI_INFO_NULL,
                          channel.link().comm, &group_window_) == MPI_SUCCESS;
    unified = made && begin_epoch(group_window_);
  }

  const bool made_on_all = all_true(channel, name, made);
  if (made_on_all && all_true(channel, name, unified && verify_next_rank(channel, infos))) {
    group_window_bytes_ = exposed;
    return;
  }

  if (made_on_all) {
    free_window(group_window_, timeout_);
  } else if (made) {
    comm::keep_forever(private_memory_);
  }
  group_window_ = MPI_WIN_NULL;
  if (std::exchange(private_memory_, nullptr)) memory_ = {};
  add_advice(made_on_all
                 ? "MPI's window between hosts failed its check."
                 : "MPI made no window between hosts. Use an RDMA fabric, Open MPI 5 or MPICH; "
                   "Open MPI 4 over TCP needs --mca osc sm,pt2pt and "
                   "COHORT_THREAD_LEVEL=serialized, which gives up the progress thread.");
}

// Open MPI 4 can give two windows that are made at once the same memory, and report success.
bool Window::verify_next_rank(comm::Channel& channel, const std::vector<RankInfo>& infos) const {
  const int next = (channel.rank() + 1) % group_size_;
  const auto word = std::make_shared<std::uint64_t>(0);
  auto lock = comm::lock_mpi();
  MPI_Request request = start_get(next, 0, word.get(), sizeof(*word));
  lock = {};
  if (!comm::wait_for(request, timeout_)) {
    comm::keep_forever(word);
    return false;
  }
  return *word == infos[next].nonce && first_word(memory_.data()) == infos[channel.rank()].nonce;
}

void Window::add_advice(const std::string& sentence) {
  advice_ += (advice_.empty() ? "" : " ") + sentence;
}

rpc::AccessPath Window::path() const noexcept {
  if (spans_hosts() || std::ssize(node_peers_) == group_size_) return rpc::AccessPath::group_window;
  return node_peers_.empty() ? rpc::AccessPath::messages : rpc::AccessPath::host_window;
}

const Window::NodePeer* Window::node_peer(int rank) const noexcept {
  if (std::ssize(node_peers_) == group_size_) return &node_peers_[rank];
  const auto found = std::ranges::lower_bound(node_peers_, rank, {}, &NodePeer::rank);
  return found != node_peers_.end() && found->rank == rank ? &*found : nullptr;
}

void Window::get(const NodePeer& from, std::uint64_t offset, std::byte* to,
                 std::size_t bytes) const {
  for (std::size_t done = 0; done < bytes; done += max_get_bytes_) {
    const auto count = static_cast<int>(std::min(max_get_bytes_, bytes - done));
    comm::check_mpi(MPI_Get(to + done, count, MPI_BYTE, from.host_rank,
                            static_cast<MPI_Aint>(offset + done), count, MPI_BYTE, host_window_),
                    "MPI_Get");
  }
}

void Window::flush(const NodePeer& from) const {
  comm::check_mpi(MPI_Win_flush_local(from.host_rank, host_window_), "MPI_Win_flush_local");
}

MPI_Request Window::start_get(int from, std::uint64_t offset, void* to, int bytes) const {
  MPI_Request request = MPI_REQUEST_NULL;
  comm::check_mpi(MPI_Rget(to, bytes, MPI_BYTE, from, static_cast<MPI_Aint>(offset), bytes,
                           MPI_BYTE, group_window_, &request),
                  "MPI_Rget");
  return request;
}

}  // namespace cohort::detail::rpc
