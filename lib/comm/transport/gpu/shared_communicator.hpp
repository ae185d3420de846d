#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "comm/transport/nccl/communicator.hpp"

namespace cohort::detail::comm {

/// A random number that tells this process from all others.
std::uint64_t process_id();

/// The one NCCL communicator of all groups that have the same processes in the same order, since
/// each costs threads and hundreds of megabytes on the GPU. It lasts as long as any of those
/// groups. Thread-safe, and it touches no GPU.
class SharedNcclCommunicator {
 public:
  enum class Purpose : std::uint8_t { collectives, messages };

  /// A way to another process.
  struct Path {
    std::shared_ptr<NcclCommunicator> communicator;
    int peer = 0;  ///< Its rank in the communicator.
  };

  static std::shared_ptr<SharedNcclCommunicator> of(std::span<const std::uint64_t> processes);

  /// Null if none has been made, or if it has been aborted.
  std::shared_ptr<NcclCommunicator> get() const;
  void set(std::shared_ptr<NcclCommunicator> communicator, std::vector<std::uint64_t> processes,
           Purpose purpose);

  /// Stops sharing the communicator, which lives on while others hold it. The next check of any of
  /// the groups makes a new one.
  void forget() noexcept;

  /// A path over the communicator of any group that holds `process`. Both ends choose the same one,
  /// as long as they have the same communicators.
  static Path path_to(std::uint64_t process);

  /// Whether this pair may have a communicator for its messages alone. A process has at most two,
  /// which serve a ring or a pipeline.
  bool has_room_for_pair() const;

 private:
  bool is_usable() const noexcept { return communicator_ && !communicator_->failure(); }

  std::shared_ptr<NcclCommunicator> communicator_;
  std::vector<std::uint64_t> processes_;
  Purpose purpose_ = Purpose::collectives;
};

}  // namespace cohort::detail::comm
