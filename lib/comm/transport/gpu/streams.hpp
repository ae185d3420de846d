#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "comm/base/bytes.hpp"
#include "comm/base/settings.hpp"
#include "comm/transport/gpu/teardown.hpp"
#include "comm/transport/nccl/communicator.hpp"
#include "core/async/progress.hpp"
#include "core/async/task.hpp"
#include "gpu/gpu.hpp"

namespace cohort::detail::comm {

/// Why a group's work on the GPU has failed, if it has. Thread-safe.
class GpuStatus {
 public:
  /// The first failure stands.
  void fail(const std::exception_ptr& why) noexcept;
  std::exception_ptr failure() const noexcept;

 private:
  mutable std::mutex mutex_;
  std::exception_ptr failure_;
};

/// The streams that all of this process's GPU communication runs on, and the deadlines of the work
/// that has been queued there. Any wait polls it, so a kernel that hangs is aborted. Thread-safe.
class CommStreams final : public Pollable {
 public:
  /// For NCCL, and only for the holder of the `LaunchTicket`.
  Stream main() const noexcept { return main_.get(); }

  /// For packing and copying beside it.
  Stream side() const noexcept { return side_.get(); }

  /// Memory for work on the main stream. It may be dropped as soon as that is queued.
  Block scratch(std::size_t bytes) const { return gpu::allocate(bytes, main()); }

  /// A communicator that is destroyed some time after its last holder has let go.
  std::shared_ptr<NcclCommunicator> connect(const NcclId& id, int ranks, int rank,
                                            const std::shared_ptr<Settings>& settings);

  /// Starts to put the calls on the main stream, for the holder of the `LaunchTicket`. Until
  /// `watch`, the communicator counts as at work although it is not watched yet.
  void launch(const std::shared_ptr<NcclCommunicator>& communicator,
              std::span<const NcclCall> calls);

  /// The holder of the `LaunchTicket` calls this after its last launch. Its launches are then
  /// checked for errors and timeouts until the event `done` has passed.
  void watch(const char* operation, std::shared_ptr<const gpu::Event> done,
             std::shared_ptr<GpuStatus> group, std::shared_ptr<Settings> settings) noexcept;

  /// Aborts what a broken group has under way, if anything. `interrupted` is the communicator of
  /// an operation that this rank gives up midway, if any: other ranks may have launched their part.
  void abandon(const GpuStatus& group, NcclCommunicator* interrupted,
               const std::exception_ptr& why) noexcept;

  /// How many communicators this process has made, and how often it has launched on them.
  std::int64_t connections() const noexcept { return connections_; }
  std::int64_t launches() const noexcept { return launches_; }

  /// Reports the failure of any work that has ended. Unlike `poll`, it waits for the lock if
  /// another thread holds it.
  void inspect() noexcept;

  /// Whether all that was launched has ended.
  bool is_idle();

  /// Waits for that, and for the end of the communicators that nobody holds.
  void drain();

  bool poll(PollMode poll_mode) noexcept override;
  bool wants_progress_thread() const noexcept override { return needs_thread_; }

 private:
  struct PendingLaunch {
    /// Throws any asynchronous error.
    void check() const;

    const char* operation;
    std::shared_ptr<const gpu::Event> done;
    std::shared_ptr<NcclCommunicator> communicator;
    std::shared_ptr<GpuStatus> group;
    std::shared_ptr<Settings> settings;
  };

  void retire_finished();
  void check_deadline(const PendingLaunch& oldest);
  void abort_all(NcclCommunicator* interrupted, const std::exception_ptr& why) noexcept;

  gpu::OwnedStream main_{gpu::Priority::high};
  gpu::OwnedStream side_{gpu::Priority::high};
  std::mutex mutex_;
  std::deque<PendingLaunch> pending_launches_;
  std::shared_ptr<NcclCommunicator> launcher_;
  Clock::time_point oldest_since_;  ///< When the oldest pending launch became the oldest.
  bool warned_ = false;
  Teardown teardown_;
  std::atomic<std::int64_t> connections_ = 0;
  std::atomic<std::int64_t> launches_ = 0;
  std::atomic<bool> needs_thread_ = false;
};

/// Starts to use the GPU, the first time.
CommStreams& comm_streams();

/// Waits for the communication streams' work and the communicators' end, once all groups are
/// closed. Costs nothing in a process that has not used it.
void drain_comm_streams() noexcept;

/// Queues the copy on the main stream.
void copy_on_gpu(const LocalCopy& copy);

/// Queue a copy between pinned memory, which may be dropped at once, and the GPU.
void upload(Bytes to, const Block& pinned, Stream stream);
void download(const Block& pinned, Bytes from, Stream stream);

/// Ends when all that is now on `stream` has run.
Task catch_up_with(Stream stream);

}  // namespace cohort::detail::comm
