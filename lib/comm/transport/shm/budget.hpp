#pragma once

#include <cstdint>
#include <functional>
#include <string>

// The one budget for all of Cohort's shared memory on a host. The kernel keeps its accounts: each
// function asks what is left now, so it counts every process, and memory that was freed comes back.
// docs/settings.md has the rules.

namespace cohort::detail::comm {

/// How many more bytes may be taken, and which limit decides that.
struct Room {
  std::uint64_t bytes = UINT64_MAX;
  std::string limit{};  ///< As in "ulimit -v".

  void restrict_to(const Room& other) {
    if (other.bytes < bytes) *this = other;
  }
};

/// For new pages, within the cgroup and the file system that holds `path`. With an empty path, the
/// pages are private.
Room room_for_pages(const std::string& path);

/// For one new file that this process maps. Sizing a larger one could raise SIGXFSZ.
Room room_for_shared_mapping();

Room room_for_private_mapping();

/// Whether this host has an RDMA device, for which MPI pins the whole of a window.
bool windows_are_pinned();

/// For one window that each of the host's `ranks` pins.
Room room_for_pinning(int ranks);

/// Calls `take(offset, size)` for consecutive parts of `bytes`, each while `room_for_pages` allows
/// all that is left. Returns how many were taken before a part was refused or `take` returned
/// false.
std::size_t take_pages(const std::string& path, std::size_t bytes,
                       const std::function<bool(std::size_t, std::size_t)>& take);

}  // namespace cohort::detail::comm
