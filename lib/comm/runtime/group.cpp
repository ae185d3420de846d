#include <cohort/comm/group.hpp>

#include "comm/runtime/bootstrap.hpp"
#include "comm/transport/mpi/blocking_call_watchdog.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/error/report.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

Group child_of(Channel& parent, Name name, Communicator comm) {
  const int rank = rank_in(comm.get());
  {
    // The caller's traffic should fail the way that it does on the parent.
    const auto lock = lock_mpi();
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    check_mpi(MPI_Comm_get_errhandler(parent.user_comm(), &handler), "MPI_Comm_get_errhandler");
    check_mpi(MPI_Comm_set_errhandler(comm.get(), handler), "MPI_Comm_set_errhandler");
    check_mpi(MPI_Errhandler_free(&handler), "MPI_Errhandler_free");
  }
  try {
    return GroupAccess::make(open_channel(name, std::move(comm), parent.settings()));
  } catch (const TimeoutError& error) {
    parent.break_after_timeout(
        TimeoutError(fmt::format("{} (ranks are those of the new group)", error.what())), rank);
    throw;
  }
}

/// Blocks in MPI, which is safe only just after a check has shown that all ranks are here.
std::optional<Group> split_checked(Channel& channel, Name name, int color, int key) {
  MPI_Comm part = MPI_COMM_NULL;
  {
    const auto lock = lock_mpi();
    const BlockingCallWatchdog call_watchdog(name.text, "MPI_Comm_split",
                                             channel.settings()->timeout());
    check_mpi(MPI_Comm_split(channel.link().comm, color, key, &part), "MPI_Comm_split");
  }
  if (part == MPI_COMM_NULL) return {};
  return child_of(channel, name, Communicator(part));
}

/// Owns the `MPI_Group` of a communicator.
class MpiGroup {
 public:
  explicit MpiGroup(MPI_Comm comm) { check_mpi(MPI_Comm_group(comm, &group_), "MPI_Comm_group"); }
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;
  ~MpiGroup() {
    if (MPI_Group_free(&group_) != MPI_SUCCESS) warn("MPI_Group_free failed");
  }

  MPI_Group get() const noexcept { return group_; }

 private:
  MPI_Group group_ = MPI_GROUP_NULL;
};

}  // namespace

Group::Group(std::shared_ptr<Channel> channel) noexcept : channel_(std::move(channel)) {}

int Group::rank() const noexcept { return channel_->rank(); }
int Group::size() const noexcept { return channel_->size(); }
int Group::local_rank() const noexcept { return channel_->topology().local_rank; }
int Group::local_size() const noexcept { return channel_->topology().local_size; }
bool Group::is_broken() const { return channel_->is_broken(); }

std::chrono::duration<double> Group::timeout() const noexcept {
  const Duration timeout = channel_->settings()->timeout();
  return timeout < std::chrono::years(100) ? timeout : no_timeout;
}

void Group::set_timeout(std::chrono::duration<double> timeout) const {
  if (!(timeout.count() > 0)) {
    fail(
        "set_timeout: the timeout is {} s, but must be positive; for none, pass cohort::no_timeout",
        timeout.count());
  }
  channel_->settings()->group_timeout = timeout;
}

Group Group::split(int color, int key) const {
  check_together(*channel_, "split", "", [&] {
    if (color < 0) fail("split: color {} is negative; to leave ranks out, use subgroup", color);
  });
  return *split_checked(*channel_, "split", color, key);
}

std::optional<Group> Group::subgroup(const std::vector<int>& ranks) const {
  constexpr Name name = "subgroup";
  std::string description = fmt::format("{} ranks", ranks.size());
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    description += fmt::format("\nentry {}: {}", i, ranks[i]);
  }
  check_together(*channel_, name, description, [&] {
    std::vector<bool> listed(size());
    for (const int member : ranks) {
      check_rank(*channel_, name, "rank", member);
      if (listed[member]) fail("subgroup: rank {} is listed twice", member);
      listed[member] = true;
    }
  });
  const auto place = std::ranges::find(ranks, rank());
  return split_checked(*channel_, name, place == ranks.end() ? MPI_UNDEFINED : 0,
                       static_cast<int>(place - ranks.begin()));
}

Group Group::duplicate() const {
  constexpr Name name = "duplicate";
  check_together(*channel_, name, "");
  return child_of(*channel_, name, channel_->duplicate_comm(name.text));
}

MPI_Comm Group::mpi_comm() const {
  channel_->require_usable("mpi_comm");
  return channel_->user_comm();
}

std::optional<int> Group::translate(int rank, const Group& other) const {
  channel_->require_usable("translate");
  other.channel_->require_usable("translate");
  check_rank(*channel_, "translate", "rank", rank);
  const auto lock = lock_mpi();
  const MpiGroup from(channel_->link().comm);
  const MpiGroup to(other.channel_->link().comm);
  int translated = MPI_UNDEFINED;
  check_mpi(MPI_Group_translate_ranks(from.get(), 1, &rank, to.get(), &translated),
            "MPI_Group_translate_ranks");
  if (translated == MPI_UNDEFINED) return {};
  return translated;
}

}  // namespace cohort
