#include "comm/transport/shm/budget.hpp"

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <vector>

namespace cohort::detail::comm {
namespace {

constexpr std::uint64_t unlimited = std::uint64_t{1} << 62;

std::uint64_t minus(std::uint64_t a, std::uint64_t b) { return a - std::min(a, b); }

/// MPI takes its own pages lazily, and crashes if there are none, so part of each limit stays free.
std::uint64_t usable(std::uint64_t total, std::uint64_t free) {
  return minus(free, std::min<std::uint64_t>(total / 4, 256 << 20));
}

/// The file's first word. One that is absent or no number, such as "max", gives `unlimited`.
std::uint64_t number_in(const std::filesystem::path& file) {
  std::uint64_t number = 0;
  return std::ifstream(file) >> number ? number : unlimited;
}

struct CgroupVersion {
  const char* mount;
  const char* controller;  ///< As it appears in /proc/self/cgroup.
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};

constexpr std::array cgroup_versions{
    CgroupVersion{"/sys/fs/cgroup/memory", ":memory:", "memory.limit_in_bytes",
                  "memory.usage_in_bytes", "total_"},
    CgroupVersion{"/sys/fs/cgroup", "::", "memory.max", "memory.current", ""}};

struct Cgroup {
  std::filesystem::path directory;
  const CgroupVersion* version;
};

/// Those of this process's cgroup and its ancestors that limit memory. Slurm sets its limit on an
/// ancestor, and a container may see its own cgroup as the root.
std::vector<Cgroup> find_limited_cgroups() {
  std::vector<Cgroup> found;
  for (const CgroupVersion& version : cgroup_versions) {
    std::filesystem::path own = "/";
    std::ifstream memberships("/proc/self/cgroup");
    for (std::string line; std::getline(memberships, line);) {
      const std::string entry = line.substr(std::min(line.find(':'), line.size()));
      if (entry.starts_with(version.controller)) own = entry.substr(entry.find(':', 1) + 1);
    }
    for (auto below = own.relative_path();; below = below.parent_path()) {
      const std::filesystem::path directory = version.mount / below;
      if (number_in(directory / version.limit) < unlimited) found.push_back({directory, &version});
      if (below.empty()) break;
    }
  }
  return found;
}

std::uint64_t room_in(const Cgroup& cgroup) {
  const std::uint64_t limit = number_in(cgroup.directory / cgroup.version->limit);
  std::uint64_t used = number_in(cgroup.directory / cgroup.version->usage);
  if (used == unlimited) used = 0;  // Some sandboxes show only the limit.
  // The kernel drops cached files and directory entries to make room.
  const std::string prefix = cgroup.version->stat_prefix;
  std::ifstream statistics(cgroup.directory / "memory.stat");
  std::string key;
  for (std::uint64_t bytes = 0; statistics >> key >> bytes;) {
    if (key == prefix + "active_file" || key == prefix + "inactive_file" ||
        key == "slab_reclaimable") {
      used = minus(used, bytes);
    }
  }
  return usable(limit, minus(limit, used));
}

std::uint64_t soft_limit(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? std::min<std::uint64_t>(limit.rlim_cur, unlimited)
                                          : unlimited;
}

/// A quarter of what a limit leaves, whose use is in that field of /proc/self/statm. The rest is
/// for the program, its stacks and later mappings.
std::uint64_t share_of_limit(decltype(RLIMIT_AS) resource, int field) {
  const std::uint64_t limit = soft_limit(resource);
  if (limit == unlimited) return unlimited;
  std::ifstream statm("/proc/self/statm");
  std::uint64_t pages = 0;
  for (int i = 0; i <= field; ++i) statm >> pages;
  return minus(limit, pages * sysconf(_SC_PAGESIZE)) / 4;
}

Room room_in_address_space() { return {share_of_limit(RLIMIT_AS, 0), "ulimit -v"}; }

}  // namespace

Room room_for_pages(const std::string& path) {
  Room room;
  struct statvfs status {};
  if (statvfs(path.c_str(), &status) == 0 && status.f_blocks > 0) {
    room = {usable(status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize),
            "the size of " + path};
  }
  // Never destroyed: a static agent may still allocate.
  static const auto* const cgroups = new std::vector<Cgroup>(find_limited_cgroups());
  for (const Cgroup& cgroup : *cgroups) {
    room.restrict_to({room_in(cgroup), "the cgroup's memory limit"});
  }
  return room;
}

Room room_for_shared_mapping() {
  Room room = room_in_address_space();
  room.restrict_to({soft_limit(RLIMIT_FSIZE), "ulimit -f"});
  return room;
}

Room room_for_private_mapping() {
  Room room = room_in_address_space();
  room.restrict_to({share_of_limit(RLIMIT_DATA, 5), "ulimit -d"});
  return room;
}

bool windows_are_pinned() {
  // InfiniBand's class includes RoCE, Omni-Path and EFA. The other is Slingshot's.
  return std::ranges::any_of(std::array{"/sys/class/infiniband", "/sys/class/cxi"},
                             [](const char* devices) {
                               std::error_code error;
                               return !std::filesystem::is_empty(devices, error) && !error;
                             });
}

Room room_for_pinning(int ranks) {
  Room room = room_for_pages("");
  room.bytes /= 4 * static_cast<std::uint64_t>(ranks);
  room.restrict_to({soft_limit(RLIMIT_MEMLOCK) / 4, "ulimit -l"});
  return room;
}

// Other processes may be taking the same room. With parts this small, all of them together overdraw
// it by much less than what stays free for MPI.
std::size_t take_pages(const std::string& path, std::size_t bytes,
                       const std::function<bool(std::size_t, std::size_t)>& take) {
  std::size_t taken = 0;
  while (taken < bytes) {
    const std::uint64_t room = room_for_pages(path).bytes;
    const std::size_t part = std::min<std::uint64_t>(
        bytes - taken, std::clamp<std::uint64_t>(room / 256, 64 << 10, 16 << 20));
    if (room < bytes - taken || !take(taken, part)) break;
    taken += part;
  }
  return taken;
}

}  // namespace cohort::detail::comm
