#include "trace/timeline.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <map>
#include <queue>
#include <random>
#include <system_error>
#include <tuple>

#include <nlohmann/json.hpp>

#include "core/error/report.hpp"

namespace cohort::detail::trace {
namespace {

using Track = Event::Track;

constexpr std::array categories{"range",   "collective", "message",   "call",
                                "handler", "training",   "checkpoint"};

std::string as_json(std::string text) {
  // Older releases of Perfetto refuse the escapes of most control characters.
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' '; }, ' ');
  return nlohmann::json(std::move(text))
      .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string microseconds(std::int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

/// Perfetto takes process 0 for the kernel's.
int process_of(int job_rank) { return job_rank + 1; }

/// Puts a rank's events on tracks where they nest, which the format demands. A thread or fiber has
/// its own; events that overlap others there, or go on apart, take the first asynchronous track
/// that is free.
class Tracks {
 public:
  /// Events come in the order of their beginnings, the longest first. Returns an index of `names`.
  int place(const Event& event) {
    if (event.track != Track::apart) {
      const auto [entry, is_new] = stacks_.try_emplace({event.track, event.track_id});
      Stack& stack = entry->second;
      if (is_new) stack.track = add(name_of(event));
      while (!stack.ends.empty() && stack.ends.back() <= event.begin) stack.ends.pop_back();
      if (stack.ends.empty() || event.end <= stack.ends.back()) {
        stack.ends.push_back(event.end);
        return stack.track;
      }
    }
    return place_async(event);
  }

  std::vector<std::string> names;

 private:
  template <class T>
  using LeastFirst = std::priority_queue<T, std::vector<T>, std::greater<>>;

  struct Stack {
    int track = 0;
    std::vector<std::int64_t> ends;
  };

  struct AsyncTracks {
    LeastFirst<std::pair<std::int64_t, int>> busy;
    LeastFirst<int> free;
  };

  int add(std::string name) {
    names.push_back(std::move(name));
    return static_cast<int>(names.size()) - 1;
  }

  std::string name_of(const Event& event) {
    if (event.track == Track::fiber) return fmt::format("handlers {}", ++fibers_);
    return event.track == Track::thread ? fmt::format("thread {}", ++threads_) : "main thread";
  }

  int place_async(const Event& event) {
    AsyncTracks& tracks = async_tracks_[event.kind];
    for (; !tracks.busy.empty() && tracks.busy.top().first <= event.begin; tracks.busy.pop()) {
      tracks.free.push(tracks.busy.top().second);
    }
    if (tracks.free.empty()) {
      tracks.free.push(add(fmt::format(
          "asynchronous {} {}", categories[static_cast<int>(event.kind)], tracks.busy.size() + 1)));
    }
    const int track = tracks.free.top();
    tracks.free.pop();
    tracks.busy.emplace(event.end, track);
    return track;
  }

  std::map<std::pair<Track, std::uint64_t>, Stack> stacks_;
  std::map<SpanKind, AsyncTracks> async_tracks_;
  int threads_ = 0;
  int fibers_ = 0;
};

std::string arguments_of(const Event& event) {
  const Details& details = event.details;
  std::string text;
  const auto add = [&](const char* name, const auto& value) {
    text += fmt::format("{}\"{}\":{}", text.empty() ? "" : ",", name, value);
  };
  if (details.group >= 0) add("group", fmt::format("\"{:04x}\"", details.group));
  if (details.sequence >= 0) add("sequence", details.sequence);
  if (details.bytes >= 0) add("bytes", details.bytes);
  if (details.peer >= 0) add("peer", details.peer);
  if (event.kind == SpanKind::message && details.group >= 0) add("tag", details.tag);
  if (details.bucket >= 0) add("bucket", details.bucket);
  if (event.outcome == Event::Outcome::failed) add("failed", true);
  if (event.outcome == Event::Outcome::unfinished) add("unfinished", true);
  return text;
}

}  // namespace

std::int64_t Alignment::operator()(std::int64_t other_reading) const noexcept {
  return time + std::llround(rate * static_cast<double>(other_reading - reading));
}

Timeline::Timeline(std::string path)
    : path_(std::move(path)),
      temporary_path_(fmt::format("{}.{:08x}.partial", path_, std::random_device()())),
      file_(nullptr, std::fclose) {
  if (struct stat status{}; stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail<IoError>("COHORT_TRACE: {} is not a regular file; name one, such as trace.json", path_);
  }
  file_.reset(std::fopen(temporary_path_.c_str(), "wxe"));
  check(file_ != nullptr);
  write("{\"traceEvents\":[");
}

Timeline::~Timeline() {
  if (!temporary_path_.empty()) std::remove(temporary_path_.c_str());
}

void Timeline::add(const RankEvents& part) {
  const int process = process_of(part.job_rank);
  const Alignment& alignment = part.alignment;
  name_process(part.job_rank, part.dropped == 0 ? fmt::format("on {}", part.host)
                                                : fmt::format("on {}, {} earlier events dropped",
                                                              part.host, part.dropped));
  put(fmt::format(R"({{"ph":"M","name":"cohort_rank","pid":{},"args":{{"rank":{},"host":{},)"
                  R"("dropped":{},"clock_rate":{},"clock_error_us":{}}}}})",
                  process, part.job_rank, as_json(part.host), part.dropped, 1 / alignment.rate,
                  microseconds(alignment.error)));

  for (Event& event : part.events) {
    event.begin = std::max<std::int64_t>(alignment(event.begin), 0);
    event.end = alignment(event.end);
  }
  std::ranges::sort(part.events, [](const Event& a, const Event& b) {
    return std::tie(a.begin, b.end) < std::tie(b.begin, a.end);
  });
  Tracks tracks;
  for (const Event& event : part.events) {
    if (event.end >= 0) add_event(process, next_track_ + tracks.place(event), event);
  }
  for (const std::string& name : tracks.names) {
    put(fmt::format(R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
                    process, next_track_++, name));
  }
}

void Timeline::add_event(int process, int track, const Event& event) {
  const std::string where =
      fmt::format(R"("pid":{},"tid":{},"ts":{})", process, track, microseconds(event.begin));
  const int bucket = event.details.bucket;
  put(fmt::format(R"({{"ph":"X","name":{},"cat":"{}",{},"dur":{},"args":{{{}}}}})",
                  as_json(bucket >= 0 ? fmt::format("bucket {}", bucket) : event.name.data()),
                  categories[static_cast<int>(event.kind)], where,
                  microseconds(event.end - event.begin), arguments_of(event)));
  if (event.details.flow == 0) return;
  // Viewers written in JavaScript keep 53 bits of a number.
  put(fmt::format(R"({{"ph":{},"name":"call","cat":"call",{},"id":{}}})",
                  event.kind == SpanKind::call ? R"("s")" : R"("f","bp":"e")", where,
                  event.details.flow >> 11));
}

void Timeline::add_missing(int job_rank) {
  name_process(job_rank, "did not answer");
  put(fmt::format(
      R"({{"ph":"M","name":"cohort_rank","pid":{},"args":{{"rank":{},"missing":true}}}})",
      process_of(job_rank), job_rank));
}

void Timeline::name_process(int job_rank, const std::string& remark) {
  put(fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})",
                  process_of(job_rank), as_json(fmt::format("rank {} {}", job_rank, remark))));
  put(fmt::format(R"({{"ph":"M","name":"process_sort_index","pid":{},"args":{{"sort_index":{}}}}})",
                  process_of(job_rank), job_rank));
}

void Timeline::commit() {
  write("\n]}\n");
  check(std::fclose(file_.release()) == 0);
  check(std::rename(temporary_path_.c_str(), path_.c_str()) == 0);
  temporary_path_.clear();
}

void Timeline::put(const std::string& entry) {
  write(std::exchange(empty_, false) ? "\n" : ",\n");
  write(entry);
}

void Timeline::write(std::string_view text) {
  check(std::fwrite(text.data(), 1, text.size(), file_.get()) == text.size());
}

void Timeline::check(bool succeeded) const {
  if (succeeded) return;
  fail<IoError>("COHORT_TRACE: cannot write {}: {}. Name a file in a writable directory with room",
                path_, std::generic_category().message(errno));
}

}  // namespace cohort::detail::trace
