#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <cohort/core/error.hpp>

#include "comm/base/backend.hpp"
#include "comm/base/settings.hpp"
#include "comm/engine/work_queue.hpp"
#include "comm/health/health_monitor.hpp"
#include "comm/p2p/matching_engine.hpp"
#include "comm/transport/mpi/communicator.hpp"
#include "comm/transport/mpi/transfer.hpp"

namespace cohort::detail::comm {

class GpuRoutes;
class SharedNcclCommunicator;

/// Where a group's ranks are, as seen from one of them.
struct Topology {
  std::uint64_t group_id = 0;  ///< Random, and the same on all ranks.
  int local_rank = 0;          ///< Among the ranks with this host name.
  int local_size = 1;
  int core_share = 1;                   ///< Cores that this rank has to itself, at least 1.
  std::vector<int> sharing;             ///< The ranks that share memory with this one, and itself.
  std::string why_not_sharing;          ///< Empty unless shared memory is off or has failed.
  std::atomic<std::uint64_t> segments;  ///< How many have been mapped, which names the next.
  std::shared_ptr<SharedNcclCommunicator> nccl;
};

/// What stands behind a `Group`. Under one lock, it runs the operations of a `WorkQueue` on a
/// backend or a `MatchingEngine`, until its `HealthMonitor` finds the group broken. Thread-safe.
class Channel final : public Pollable, public std::enable_shared_from_this<Channel> {
 public:
  /// Has no transport until `install`: see `open_channel`.
  Channel(Communicator user_comm, Communicator private_comm, std::shared_ptr<Settings> settings);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() override;

  /// Switches transport. All ranks do so between the same two operations.
  void install(std::unique_ptr<Backend> backend, std::unique_ptr<FailureDetector> detector,
               Communicator backend_comm = {});

  /// Opens the endpoint for sends and receives, once the topology is known.
  void connect(Neighbours neighbours);

  int rank() const noexcept { return link_.rank; }
  int size() const noexcept { return link_.size; }
  const Link& link() const noexcept { return link_; }
  MPI_Comm user_comm() const noexcept { return user_comm_.get(); }
  const std::shared_ptr<Settings>& settings() const noexcept { return settings_; }
  Topology& topology() noexcept { return topology_; }

  /// The same on all ranks, at the same point of a program.
  std::int64_t collectives_issued();

  /// For running tasks only.
  Backend& backend() const noexcept { return *backend_; }
  MatchingEngine& matching() noexcept { return *matching_; }
  GpuRoutes& gpu_routes();

  /// Marks the running collective's coming exception as one that all ranks throw at the same point.
  /// Any other exception leaves the ranks out of step, and breaks the group.
  void fail_on_all_ranks() noexcept { failing_on_all_ranks_ = true; }
  bool is_failing_in_step() const noexcept { return failing_on_all_ranks_; }

  /// Queues a task and waits for it. One with a `peer` is a send or a receive.
  void run(const char* name, Task task, const std::optional<Peer>& peer = {});

  /// Queues an operation, which must stay alive until it completes.
  void start(Operation& operation);

  /// Ends a receive with `StateError` if no message has matched it, and returns whether it did.
  bool cancel(Operation& operation);

  /// Collective. A new communicator over these ranks. MPI cannot withdraw the request, so a timeout
  /// breaks the group.
  Communicator duplicate_comm(std::string_view operation);

  /// Breaks the group after a wait that its watchdog did not see. `position` is this rank's index
  /// among those that waited, and staggers their announcements.
  void break_after_timeout(const TimeoutError& error, int position) noexcept;

  /// See `HealthMonitor::set_abort_on_stall`.
  void set_abort_on_stall(bool abort) noexcept { health_.set_abort_on_stall(abort); }

  /// Throws `StateError` unless the channel is open and this thread may use it.
  void require_usable(const char* name) const;

  bool is_broken();

  /// See `FailureDetector::depart`.
  void depart();

  /// Ends pending operations and frees all MPI resources. Later calls throw `StateError`.
  void close() noexcept;

  bool poll(PollMode poll_mode) noexcept override;
  bool wants_progress_thread() const noexcept override { return queue_.has_background(); }

 private:
  void enqueue(Operation& operation);
  bool advance();
  bool admit(Operation& operation);
  void advance_collectives();
  void advance_messages();
  bool watch();
  void watch_gpu();
  std::optional<AbortReason> check_deadlines();
  bool has_exposed_memory() const noexcept;
  void fail_operations();
  void break_after_error(const std::exception_ptr& error, Operation* operation) noexcept;

  std::mutex own_mutex_;
  std::mutex& mutex_;  ///< Shared by all channels where MPI is not thread-safe.
  Communicator user_comm_;
  Communicator private_comm_;
  Communicator backend_comm_;
  std::shared_ptr<Settings> settings_;
  Link link_;
  Topology topology_{};
  std::unique_ptr<Backend> backend_;
  WorkQueue queue_;
  HealthMonitor health_;
  std::unique_ptr<MatchingEngine> matching_;
  std::unique_ptr<GpuRoutes> gpu_routes_;
  unsigned blocking_calls_ = 0;
  bool failing_on_all_ranks_ = false;
  std::atomic<bool> closed_ = false;
};

/// Withdraws the MPI receives of channels that were closed on a thread that may not call MPI. Does
/// nothing on such a thread.
void close_pending_endpoints() noexcept;

}  // namespace cohort::detail::comm
