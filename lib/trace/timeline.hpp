#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string>

#include "core/trace/trace.hpp"

namespace cohort::detail::trace {

/// Turns the readings of a rank's clock into nanoseconds since the timeline began.
struct Alignment {
  std::int64_t reading = 0;
  std::int64_t time = 0;  ///< At that reading.
  double rate = 1;
  std::int64_t error = 0;  ///< At most, if the rate has been steady.

  std::int64_t operator()(std::int64_t other_reading) const noexcept;
};

/// One rank's share of a timeline.
struct RankEvents {
  int job_rank;
  std::string host;
  std::span<Event> events;
  std::uint64_t dropped;
  Alignment alignment;
};

/// Writes a file in Chrome's trace event format, a rank at a time. It takes the place of an earlier
/// one only when it is complete. Failures throw `IoError`.
class Timeline {
 public:
  explicit Timeline(std::string path);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  /// Changes the events and their order.
  void add(const RankEvents& part);

  void add_missing(int job_rank);
  void commit();

 private:
  void add_event(int process, int track, const Event& event);
  void name_process(int job_rank, const std::string& remark);
  void put(const std::string& entry);
  void write(std::string_view text);
  void check(bool succeeded) const;

  std::string path_;
  std::string temporary_path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  bool empty_ = true;
  int next_track_ = 1 << 24;  ///< Perfetto needs ids that no other track or process has.
};

}  // namespace cohort::detail::trace
