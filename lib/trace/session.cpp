#include "trace/session.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "trace/file_name.hpp"

namespace cohort::detail::trace {
namespace {

using namespace std::chrono_literals;

constexpr int round_trips = 32;

// When something has gone wrong: how long a rank has to show that it is there, and how long one
// that has done so may then take over an answer.
constexpr Clock::duration short_timeout = 2s;
constexpr Clock::duration long_timeout = 15s;

}  // namespace

// The endpoint has no rings: a few messages at the end of a job are not worth shared memory.
Session::Session(comm::Communicator comm, const comm::Link& link, std::uint64_t id,
                 std::vector<Member> members, int ranks_a_file, Clock::duration timeout,
                 std::function<void()> pause)
    : comm_(std::move(comm)),
      endpoint_(link, id, {}),
      id_(id),
      rank_(link.rank),
      members_(std::move(members)),
      first_rank_(rank_ / ranks_a_file * ranks_a_file),
      end_rank_(first_rank_ + std::min(ranks_a_file, link.size - first_rank_)),
      timeout_(timeout),
      pause_(std::move(pause)) {}

Session::~Session() { comm::retire_communicator(std::move(comm_)); }

void Session::begin(const std::string& path, std::vector<ClockSample> samples) {
  path_ = first_rank_ == 0 ? path : with_infix(path, fmt::format(".from-{}", first_rank_));
  first_samples_ = std::move(samples);
}

bool Session::serve() {
  const bool sent = endpoint_.flush();
  return endpoint_.receive(*this, PollMode::thorough) || sent;
}

Clock::duration Session::poll_interval() const noexcept {
  if (Clock::now() < spin_until_) return {};
  if (!endpoint_.idle() || has_other_writer()) return 200us;
  return 20ms;
}

/// After this long, a writer counts as stuck.
Clock::duration Session::longest_write() const noexcept {
  return long_timeout + 1s * (end_rank_ - first_rank_);
}

bool Session::has_other_writer() const noexcept {
  return !writers_.empty() && Clock::now() - writers_changed_ < longest_write();
}

void Session::send(int rank, const Header& header, std::span<const Event> events) {
  static_assert(alignof(Event) <= 8 && sizeof(Header) % 8 == 0,
                "events are used where they arrive");
  endpoint_.send(rank, comm::bytes_of(header), comm::bytes_at(events.data(), events.size_bytes()));
}

void Session::send_to_file_ranks(MessageKind kind, std::int64_t value) {
  for (int rank = first_rank_; rank < end_rank_; ++rank) {
    if (rank != rank_) send(rank, {kind, request_, value});
  }
}

void Session::on_message(comm::ReceivedBytes&& message) {
  const int source = message.source;
  Header header{};
  comm::copy_bytes(&header, message.bytes.data(), sizeof(header));
  if (header.kind >= MessageKind::present && header.request != request_) return;
  switch (header.kind) {
    case MessageKind::probe:
      writers_.insert(source);
      writers_changed_ = Clock::now();
      return send(source, {MessageKind::present, header.request});
    case MessageKind::finished:
      writers_.erase(source);
      writers_changed_ = Clock::now();
      saved_ |= sent_events_to_.erase(source) > 0 && header.value != 0;
      return;
    case MessageKind::ended: ended_ = true; return;
    case MessageKind::clock_request:
      spin_until_ = Clock::now() + 5ms;
      return send(source, {MessageKind::clock, header.request, now()});
    case MessageKind::events_request: return send_events(source, header.request);
    case MessageKind::present: present_.insert(source); return;
    case MessageKind::clock:
    case MessageKind::events:
      message.bytes = message.bytes.subspan(sizeof(header));
      answer_ = {header, std::move(message)};
      return;
  }
}

void Session::send_events(int writer, std::uint64_t request) {
  Header answer{MessageKind::events, request};
  gethostname(answer.host.data(), answer.host.size() - 1);
  sent_events_to_.insert(writer);
  try {
    const Snapshot snapshot = take_snapshot();
    answer.value = static_cast<std::int64_t>(snapshot.dropped);
    send(writer, answer, snapshot.events);
  } catch (const std::bad_alloc&) {
    warn("COHORT_TRACE: there is no memory to send this rank's events; lower COHORT_TRACE_EVENTS");
    send(writer, answer);
  }
}

bool Session::wait(Clock::duration timeout, const std::function<bool()>& condition) {
  for (const auto start = Clock::now();; pause_()) {
    const bool late = Clock::now() - start > timeout;
    serve();
    if (condition()) return true;
    if (late) return false;
  }
}

std::optional<Session::Answer> Session::ask(int rank, MessageKind kind, Clock::duration timeout) {
  answer_.reset();
  send(rank, {kind, ++request_});
  spin_until_ = Clock::now() + 50ms;
  wait(timeout, [this] { return answer_.has_value() || ended_; });
  return std::exchange(answer_, std::nullopt);
}

// The other clock was read somewhere within a round trip, so the shortest trip gives the smallest
// error.
std::optional<ClockSample> Session::measure_clock(int rank, Clock::duration timeout) {
  std::optional<ClockSample> best;
  for (int trip = 0; trip < round_trips; ++trip) {
    const std::int64_t sent = now();
    const auto answer = ask(rank, MessageKind::clock_request, timeout);
    if (!answer) return {};
    const std::int64_t half = (now() - sent + 1) / 2;
    if (!best || half < best->error) best = ClockSample{answer->header.value, sent + half, half};
  }
  return best;
}

std::vector<ClockSample> Session::measure_clocks() {
  const std::int64_t origin = now();
  std::map<std::uint64_t, ClockSample> by_clock{{members_[rank_].clock, ClockSample{origin, 0, 0}}};
  std::vector<ClockSample> samples;
  samples.reserve(members_.size());
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    const auto [entry, is_new] = by_clock.try_emplace(members_[rank].clock);
    if (is_new) {
      const std::optional<ClockSample> sample = measure_clock(rank, timeout_);
      if (!sample) {
        throw TimeoutError(fmt::format("COHORT_TRACE: rank {} did not tell its time within {}",
                                       rank, comm::in_words(timeout_)),
                           {rank});
      }
      entry->second = {sample->reading, sample->time - origin, sample->error};
    }
    samples.push_back(entry->second);
  }
  return samples;
}

// The timeline runs at the writer's rate. Another clock is sampled now and was at the start,
// and the line through the two samples takes out both its offset and its drift.
std::optional<Alignment> Session::align(int rank, Clock::duration timeout) {
  const ClockSample& own = first_samples_[rank_];
  const std::uint64_t clock = members_[rank].clock;
  if (clock == members_[rank_].clock) return Alignment{own.reading, own.time};
  if (const auto known = alignments_.find(clock); known != alignments_.end()) return known->second;
  const std::optional<ClockSample> last = measure_clock(rank, timeout);
  if (!last) return {};
  const ClockSample& first = first_samples_[rank];
  const auto elapsed = static_cast<double>(last->time - own.reading + own.time - first.time);
  const double rate = elapsed / static_cast<double>(last->reading - first.reading);
  return alignments_[clock] = {first.reading, first.time,
                               std::isnormal(rate) && rate > 0 ? rate : 1,
                               std::max(first.error + own.error, last->error)};
}

void Session::probe(Clock::duration timeout) {
  present_ = {rank_};
  ++request_;
  send_to_file_ranks(MessageKind::probe);
  spin_until_ = Clock::now() + 50ms;
  wait(timeout, [this] { return std::ssize(present_) == end_rank_ - first_rank_ || ended_; });
}

void Session::write(Clock::duration probe_timeout, Clock::duration answer_timeout) {
  probe(probe_timeout);
  Timeline timeline(path_);
  alignments_.clear();
  std::vector<int> missing;
  for (int rank = first_rank_; rank < end_rank_ && !ended_; ++rank) {
    const auto job_rank = static_cast<int>(members_[rank].job_rank);
    const bool present = present_.contains(rank);
    const auto alignment = present ? align(rank, answer_timeout) : std::nullopt;
    if (auto answer =
            alignment ? ask(rank, MessageKind::events_request, answer_timeout) : std::nullopt) {
      const comm::Bytes body = answer->body.bytes;
      const std::span events(reinterpret_cast<Event*>(body.data()), body.size() / sizeof(Event));
      timeline.add({job_rank, answer->header.host.data(), events,
                    static_cast<std::uint64_t>(answer->header.value), *alignment});
    } else {
      timeline.add_missing(job_rank);
      missing.push_back(job_rank);
      // Others may have fallen silent with it, and must not each be waited for in turn.
      if (present && rank + 1 < end_rank_) probe(probe_timeout);
    }
  }
  if (ended_) return;  // The last file must not be replaced by one that began earlier.
  timeline.commit();
  std::ranges::sort(missing);
  if (!missing.empty()) {
    warn(fmt::format("{} of the job did not answer, and {} lacks what happened there",
                     comm::in_words(missing), path_));
  }
}

// The others are told even of a failure, or they would wait out their timeouts. If the file cannot
// be written, they need not try.
void Session::write_and_tell(MessageKind last_kind, Clock::duration probe_timeout,
                             Clock::duration answer_timeout) {
  try {
    write(probe_timeout, answer_timeout);
  } catch (const IoError& error) {
    warn(error.what());
  } catch (...) {
    send_to_file_ranks(last_kind, 0);
    throw;
  }
  send_to_file_ranks(last_kind, 1);
  spin_until_ = Clock::now() + 5ms;
  wait(last_kind == MessageKind::ended ? answer_timeout : 100ms,
       [this] { return endpoint_.idle(); });
}

void Session::save() {
  if (path_.empty()) return;
  sent_events_to_.clear();
  saved_ = false;
  // Low ranks go first. Otherwise every rank that sees one failure would ask every other.
  const auto start = Clock::now();
  const auto delay = 5ms * (rank_ - first_rank_);
  wait(Clock::duration::max(), [&] {
    return saved_ || ended_ ||
           (!has_other_writer() && Clock::now() >= std::max(start, writers_changed_) + delay);
  });
  if (!saved_ && !ended_) write_and_tell(MessageKind::finished, short_timeout, long_timeout);
}

void Session::end() {
  if (path_.empty()) return;
  MPI_Request request = MPI_REQUEST_NULL;
  comm::check_mpi(MPI_Ibarrier(comm_.get(), &request), "MPI_Ibarrier");
  const auto all_are_here = [&] { return comm::has_completed(request); };
  // A late rank may be stuck, or merely have more to do. MPI_Finalize would wait for it as long.
  if (!wait(timeout_, all_are_here)) {
    try {
      save();
    } catch (const std::bad_alloc&) {
      warn("COHORT_TRACE: there is no memory to write the timeline while a rank is late");
    }
    wait(Clock::duration::max(), all_are_here);
  }
  const Clock::duration timeout = std::max(timeout_, long_timeout);
  if (rank_ == first_rank_) return write_and_tell(MessageKind::ended, timeout, timeout);
  wait(timeout + longest_write(), [this] { return ended_; });
}

}  // namespace cohort::detail::trace
