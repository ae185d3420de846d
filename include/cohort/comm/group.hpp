#pragma once

#include <mpi.h>

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

namespace cohort {

namespace detail::comm {
class Channel;
struct GroupAccess;
}  // namespace detail::comm

/// A set of ranks that call collectives together. A cheap handle: copies are the same group.
///
/// All ranks call a group's collectives in one order. Different groups are independent, and may be
/// used from different threads. Every rank argument is a rank in the group passed.
class Group {
 public:
  // No moves, so that a handle is never empty.
  Group(const Group&) = default;
  Group& operator=(const Group&) = default;
  ~Group() = default;

  int rank() const noexcept;
  int size() const noexcept;

  /// This rank's place among the group's ranks on its host, and their number.
  int local_rank() const noexcept;
  int local_size() const noexcept;

  /// Collective. The ranks that pass one `color`, which is not negative, form a group, ordered by
  /// `key` and then by their rank here.
  Group split(int color, int key = 0) const;

  /// Collective, with the same list on all ranks. The listed ranks form a group in that order;
  /// the others get nothing.
  std::optional<Group> subgroup(const std::vector<int>& ranks) const;

  /// Collective. The same ranks, with an order of collectives of their own.
  Group duplicate() const;

  /// A communicator over these ranks for the caller's own MPI traffic, which never meets Cohort's.
  /// It lives as long as the group; do not free it.
  MPI_Comm mpi_comm() const;

  /// The rank in `other` of the process that has `rank` here, if it is a member.
  std::optional<int> translate(int rank, const Group& other) const;

  /// Whether a timeout or an abandoned operation has made the group unusable.
  bool is_broken() const;

  /// How long this rank's operations on the group may stand still. A group starts with the timeout
  /// of the one that it is made from, as do the wrapped models and agents that are made on it.
  /// Setting it is not collective, and holds for pending operations too.
  std::chrono::duration<double> timeout() const noexcept;
  void set_timeout(std::chrono::duration<double> timeout) const;

 private:
  friend struct detail::comm::GroupAccess;
  friend detail::comm::Channel& channel_of(const Group& group) noexcept { return *group.channel_; }

  explicit Group(std::shared_ptr<detail::comm::Channel> channel) noexcept;

  std::shared_ptr<detail::comm::Channel> channel_;
};

}  // namespace cohort
