#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <cohort/rpc/references/options.hpp>

#include "comm/internal.hpp"
#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// The memory that a group's ranks offer each other. Up to two MPI windows cover it: one shared
/// within a host, and one over the whole group where that has several hosts. Both stay in a passive
/// epoch for life.
///
/// Freeing a window is collective, so a `Window` that is destroyed without `close` is leaked.
class Window {
 public:
  /// Collective. Makes and verifies what MPI allows, which may be nothing.
  Window(comm::Channel& channel, comm::Name name, const rpc::ReferenceOptions& options);
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window();

  /// Collective, and blocks in MPI: call it once all ranks are known to have come.
  void close();

  rpc::AccessPath path() const noexcept;

  /// See `ReferenceStatistics::advice`.
  const std::string& advice() const noexcept { return advice_; }

  /// This rank's part, which is empty if no window covers it. The first 8 bytes hold the nonce with
  /// which the windows were verified.
  std::span<std::byte> memory() const noexcept { return memory_; }

  /// The file system that backs `memory`. Empty if that is private.
  std::string directory() const;

  /// How much of `memory`, from its start, the window over the group covers.
  std::size_t group_window_bytes() const noexcept { return group_window_bytes_; }

  /// A rank in the host's window.
  struct NodePeer {
    int rank = 0;
    int host_rank = 0;
    std::byte* memory = nullptr;
  };

  /// Null if `rank` is not in the host's window.
  const NodePeer* node_peer(int rank) const noexcept;

  /// Whether there is a window over the group, for the ranks that are not on this host.
  bool spans_hosts() const noexcept { return group_window_ != MPI_WIN_NULL; }

  // Call these under `lock_mpi`.

  /// Reads the memory of a rank on this host. The bytes are there after `flush`, which never waits
  /// for that rank.
  void get(const NodePeer& from, std::uint64_t offset, std::byte* to, std::size_t bytes) const;
  void flush(const NodePeer& from) const;

  /// Starts to read any rank's memory through the window over the group.
  MPI_Request start_get(int from, std::uint64_t offset, void* to, int bytes) const;

  /// The most that `start_get` takes.
  std::size_t max_get_bytes() const noexcept { return max_get_bytes_; }

 private:
  struct RankInfo;

  void open_on_host(comm::Channel& channel, comm::Name name, const std::vector<RankInfo>& infos,
                    const std::string& limit);
  void open_on_group(comm::Channel& channel, comm::Name name, const std::vector<RankInfo>& infos);
  bool allocate_on_host(comm::Channel& channel, std::size_t bytes);
  bool verify_node_peers(const std::vector<RankInfo>& infos) const;
  bool verify_next_rank(comm::Channel& channel, const std::vector<RankInfo>& infos) const;
  void add_advice(const std::string& sentence);

  int group_size_;
  std::size_t max_get_bytes_;
  Clock::duration timeout_;
  MPI_Win host_window_ = MPI_WIN_NULL;
  MPI_Win group_window_ = MPI_WIN_NULL;
  std::shared_ptr<comm::Segment> private_memory_;  ///< Where there is no window on the host.
  std::span<std::byte> memory_;
  std::size_t group_window_bytes_ = 0;
  std::vector<NodePeer> node_peers_;  ///< By rank.
  std::string advice_;
};

}  // namespace cohort::detail::rpc
