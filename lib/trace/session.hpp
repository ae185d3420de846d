#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "comm/internal.hpp"
#include "trace/timeline.hpp"

namespace cohort::detail::trace {

struct Member {
  std::uint64_t clock;  ///< The same for ranks that read one clock.
  std::int64_t job_rank;
};

/// A clock's `reading`, and the `time` on another clock at that moment.
struct ClockSample {
  std::int64_t reading = 0;
  std::int64_t time = 0;
  std::int64_t error = 0;  ///< Half of the round trip that found it.
};

/// The ranks that share a time axis. Each run of `ranks_a_file` ranks has a file, which any of
/// those ranks can write, even if others are stuck. The writer asks each rank in turn for its clock
/// and its events, so it holds one rank's events at a time. If two ranks write at once, each makes
/// a complete file, and the later one stays.
///
/// Not thread-safe. Use it under `lock_mpi`, and destroy it without.
class Session final : comm::Endpoint::Receiver {
 public:
  /// `link` is that of `comm`, and `id` is the same on all ranks. Waits call `pause` between their
  /// polls, and drive nothing else.
  Session(comm::Communicator comm, const comm::Link& link, std::uint64_t id,
          std::vector<Member> members, int ranks_a_file, Clock::duration timeout,
          std::function<void()> pause);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// On rank 0, while the others `serve`: a sample for each rank, in the time of the timeline.
  std::vector<ClockSample> measure_clocks();

  /// `path` is that of the first file.
  void begin(const std::string& path, std::vector<ClockSample> samples);

  /// Answers what has arrived, and returns whether anything moved.
  bool serve();

  /// How long the next poll can wait without slowing a writer down.
  Clock::duration poll_interval() const noexcept;

  /// Writes this rank's file, unless another rank meanwhile writes it with this one's events.
  void save();

  /// Collective. Saves the files once all ranks have come, and also earlier if they take longer
  /// than the timeout.
  void end();

  /// No other call may follow.
  void close() noexcept { endpoint_.close(); }

  std::uint64_t id() const noexcept { return id_; }
  const std::vector<Member>& members() const noexcept { return members_; }

 private:
  enum class MessageKind : std::uint64_t {
    probe,     ///< From a writer to all ranks of its file, as are the next two.
    finished,  ///< With a value of 0 if it has failed.
    ended,     ///< The file has been written for the last time.
    clock_request,
    events_request,
    present,  ///< This and the rest are answers.
    clock,
    events,  ///< Followed by the events.
  };

  struct Header {
    MessageKind kind;
    std::uint64_t request = 0;  ///< An answer repeats it, so that a late one is known as such.
    std::int64_t value = 0;     ///< A clock's reading, or a count of dropped events.
    std::array<char, 72> host{};
  };

  struct Answer {
    Header header;
    comm::ReceivedBytes body;
  };

  void send(int rank, const Header& header, std::span<const Event> events = {});
  void send_to_file_ranks(MessageKind kind, std::int64_t value = 0);
  void on_message(comm::ReceivedBytes&& message) override;
  void send_events(int writer, std::uint64_t request);
  bool wait(Clock::duration timeout, const std::function<bool()>& condition);
  std::optional<Answer> ask(int rank, MessageKind kind, Clock::duration timeout);
  std::optional<ClockSample> measure_clock(int rank, Clock::duration timeout);
  std::optional<Alignment> align(int rank, Clock::duration timeout);
  Clock::duration longest_write() const noexcept;
  bool has_other_writer() const noexcept;
  void probe(Clock::duration timeout);
  void write(Clock::duration probe_timeout, Clock::duration answer_timeout);
  void write_and_tell(MessageKind last_kind, Clock::duration probe_timeout,
                      Clock::duration answer_timeout);

  comm::Communicator comm_;
  comm::Endpoint endpoint_;
  const std::uint64_t id_;
  const int rank_;
  const std::vector<Member> members_;
  const int first_rank_;  ///< Of this rank's file.
  const int end_rank_;    ///< One past its last.
  const Clock::duration timeout_;
  const std::function<void()> pause_;
  std::string path_;
  std::vector<ClockSample> first_samples_;
  Clock::time_point spin_until_;

  // As one of the ranks that are asked.
  std::set<int> writers_;
  Clock::time_point writers_changed_;
  std::set<int> sent_events_to_;  ///< Since `save` was called.
  bool saved_ = false;            ///< Whether one of those has then finished.
  bool ended_ = false;

  // As a writer.
  std::uint64_t request_ = 0;
  std::optional<Answer> answer_;
  std::set<int> present_;
  std::map<std::uint64_t, Alignment> alignments_;
};

}  // namespace cohort::detail::trace
