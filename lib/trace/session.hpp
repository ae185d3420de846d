#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trace/post.hpp"
#include "trace/timeline.hpp"

namespace cohort::detail::trace {

struct Member {
  std::uint64_t clock;  ///< The same for ranks that read one clock.
  std::int64_t job_rank;
};

/// What a clock read at some time by another.
struct Fix {
  std::int64_t reading = 0;
  std::int64_t time = 0;
  std::int64_t error = 0;  ///< Half of the round trip that found it.
};

/// The ranks that write one file. Any of them can collect it, with no help from those that are
/// stuck: it asks each in turn for its clock and its events, so it holds one rank's at a time.
///
/// Not thread-safe. Use it under `lock_mpi`, and destroy it without.
class Session {
 public:
  /// `id` is the same on all ranks. Waits call `pause` between their polls, and drive nothing else.
  Session(Communicator comm, std::uint64_t id, int rank, std::vector<Member> members,
          Clock::duration timeout, std::function<void()> pause);

  /// On rank 0, while the others `serve`: a fix for each rank, in the time of the timeline.
  std::vector<Fix> measure_clocks();

  void begin(std::string path, std::vector<Fix> fixes);

  /// Answers what has arrived, and returns whether there was any.
  bool serve();

  /// How long the next poll can wait without slowing a collector down.
  Clock::duration leisure() const noexcept;

  /// Collects the file, or waits for another rank that does.
  void save();

  /// Collective. Saves the file once all ranks have come, and before if that takes the timeout.
  void end();

  std::uint64_t id() const noexcept { return id_; }
  const std::vector<Member>& members() const noexcept { return members_; }

 private:
  using Topic = Note::Topic;

  int size() const noexcept { return static_cast<int>(members_.size()); }
  void handle(Letter letter);
  void give_events(const Note& request);
  bool wait(Clock::duration patience, const std::function<bool()>& condition);
  void reassure();
  void tell_all(Topic topic, std::int64_t value = 0);
  std::optional<Letter> ask(int rank, Topic topic, Clock::duration patience);
  std::optional<Fix> measure_clock(int rank, Clock::duration patience);
  std::optional<Alignment> align(int rank, Clock::duration patience);
  bool follows_another() const noexcept;
  bool is_superseded() const noexcept;
  bool collect(Clock::duration first_patience, Clock::duration patience);
  void call_roll(Clock::duration patience);
  bool write(Clock::duration first_patience, Clock::duration patience);

  Post post_;
  const std::uint64_t id_;
  const int rank_;
  const std::vector<Member> members_;
  const Clock::duration timeout_;
  const std::function<void()> pause_;
  std::string path_;
  std::vector<Fix> first_fixes_;
  Clock::time_point attentive_until_;

  // As one of the ranks that are asked.
  std::optional<int> collector_;  ///< The lowest other rank that is collecting.
  Clock::time_point collector_heard_;
  std::optional<int> given_to_;  ///< The rank that last took this one's events.
  bool saved_ = false;           ///< Whether that has then finished.
  bool dismissed_ = false;       ///< Whether rank 0 has written the file for the last time.

  // As the collector.
  std::optional<Clock::time_point> last_word_;  ///< To all ranks. Set only while it collects.
  std::uint64_t question_ = 0;
  std::optional<Letter> answer_;
  std::vector<bool> present_;
  int absent_ = 0;
  std::map<std::uint64_t, Alignment> alignments_;
};

}  // namespace cohort::detail::trace
