#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace cohort::rpc {

/// Each member has a `COHORT_*` environment variable that overrides it: see docs/settings.md.
struct ReferenceOptions {
  /// Whether to make a window. If any rank says no, all access is by messages.
  bool one_sided = true;
  /// The most memory that this rank puts in the window. Pages are taken as tensors need them.
  std::size_t heap_bytes = std::size_t{256} << 20;
  /// On an RDMA fabric, how much of the heap other hosts can read one-sided. MPI pins it at once.
  std::size_t pinned_bytes = std::size_t{8} << 20;
};

/// How a rank reaches the tensors that others own.
enum class AccessPath : std::uint8_t {
  messages,      ///< Always by a call to the owner.
  host_window,   ///< One-sided within its host, and by calls beyond.
  group_window,  ///< One-sided on every rank.
};

/// As in "host_window".
std::string to_string(AccessPath path);

/// One rank's view of its agent's references.
struct ReferenceStatistics {
  AccessPath path = AccessPath::messages;
  /// What prevents a better path, and how to enable it. Empty if this path is the best.
  std::string advice;

  std::size_t heap_bytes = 0;
  std::size_t heap_bytes_in_use = 0;
  std::uint64_t heap_overflows = 0;  ///< Tensors that are served by calls for want of room.

  std::uint64_t live_values = 0;      ///< Owned by this rank.
  std::uint64_t live_references = 0;  ///< Made or received here. Copies count as one.
  std::uint64_t weight_refills = 0;

  // What this rank has done to other ranks' values.
  std::uint64_t one_sided_reads = 0;
  std::uint64_t one_sided_writes = 0;
  std::uint64_t message_reads = 0;
  std::uint64_t message_writes = 0;
  std::uint64_t read_retries = 0;  ///< One-sided reads that met a writer.

  /// Handlers that this rank has run to locate, read or write its values.
  std::uint64_t served_requests = 0;
};

}  // namespace cohort::rpc
