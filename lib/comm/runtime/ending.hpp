#pragma once

#include <exception>
#include <future>
#include <thread>
#include <utility>
#include <vector>

#include "comm/engine/channel.hpp"

namespace cohort::detail::comm {

/// Where the ranks of a job that Cohort owns wait for each other before `MPI_Finalize`, which would
/// wait in silence and for ever.
///
/// Others may have work left for any length of time, so there is no deadline. Instead, one of the
/// waiting ranks probes all ranks, and ends the job if one shows no sign of life for the timeout.
/// A heartbeat thread answers for a rank that is working. Where MPI allows no such thread, silence
/// proves nothing, and waiting ranks look for stopped processes on their own host.
class ExitBarrier final : Endpoint::Receiver {
 public:
  /// Collective over `MPI_COMM_WORLD`. Make it at the start of the job.
  ExitBarrier(Settings& settings, std::string_view operation);
  ExitBarrier(const ExitBarrier&) = delete;
  ExitBarrier& operator=(const ExitBarrier&) = delete;
  ~ExitBarrier();

  /// Waits for every rank, and returns whether any failed. Reports each distinct failure once, and
  /// ends the job where waiting would hang. `world` may be null if there is a `failure`.
  bool wait(Channel* world, const std::exception_ptr& failure);

 private:
  enum class Message : std::uint8_t { none, probe, working, finished };

  struct Process {
    std::uint64_t pid_space;  ///< The same for ranks that can see each other's processes.
    std::int32_t pid;
    std::int32_t has_heartbeat;
  };

  /// Starts the heartbeat thread. The destructor then stops it if the other constructor throws.
  ExitBarrier(Communicator comm, const Settings& settings);

  std::pair<unsigned, int> probing_order(int rank) const noexcept;
  void wait_after_success(MPI_Request& request, Channel& world);
  std::vector<Message> take_answers_and_probe(bool probe);
  bool is_stopped(int rank) const;
  /// The caller holds `lock_mpi` and the mutex.
  void answer_probes();
  void on_message(ReceivedBytes&& received) override;

  Communicator comm_;
  const Link link_;
  std::vector<Process> processes_;
  std::atomic<bool> finished_ = false;
  std::atomic<Clock::time_point> probed_by_earlier_{Clock::time_point::min()};
  std::promise<void> destroyed_;
  std::thread heartbeat_;

  // Guarded by the one mutex of ending.cpp.
  Endpoint endpoint_;
  std::vector<Message> answers_;  ///< By rank, since the last round of probes.
};

}  // namespace cohort::detail::comm
