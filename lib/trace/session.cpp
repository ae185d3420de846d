#include "trace/session.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "comm/base/wording.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::trace {
namespace {

using namespace std::chrono_literals;

constexpr int round_trips = 32;

// When something has gone wrong: how long a rank has to show that it is there, and how long one
// that has done so may then be silent.
constexpr Clock::duration short_patience = 2s;
constexpr Clock::duration long_patience = 15s;

}  // namespace

Session::Session(Communicator comm, std::uint64_t id, int rank, std::vector<Member> members,
                 Clock::duration timeout, std::function<void()> pause)
    : post_(std::move(comm)),
      id_(id),
      rank_(rank),
      members_(std::move(members)),
      timeout_(timeout),
      pause_(std::move(pause)) {}

void Session::begin(std::string path, std::vector<Fix> fixes) {
  path_ = std::move(path);
  first_fixes_ = std::move(fixes);
}

bool Session::serve() {
  bool any = false;
  for (; auto letter = post_.receive(); any = true) handle(std::move(*letter));
  return any;
}

Clock::duration Session::leisure() const noexcept {
  if (Clock::now() < attentive_until_) return {};
  if (post_.is_sending_notes() || follows_another()) return 200us;
  return 20ms;
}

bool Session::follows_another() const noexcept {
  return collector_ && Clock::now() - collector_heard_ < long_patience;
}

bool Session::is_superseded() const noexcept {
  return dismissed_ || (follows_another() && collector_ < rank_) || (saved_ && given_to_ < rank_);
}

void Session::handle(Letter letter) {
  const Note& note = letter.note;
  const int source = note.source;
  if (note.topic == Topic::roll_call && (!follows_another() || source < *collector_)) {
    collector_ = source;
  }
  if (source == collector_) collector_heard_ = Clock::now();
  switch (note.topic) {
    case Topic::roll_call: return post_.send(source, {Topic::present, 0, note.question});
    case Topic::working: return;
    case Topic::farewell: dismissed_ = true; return;
    case Topic::finished:
      if (source == collector_) collector_.reset();
      saved_ |= source == given_to_ && note.value != 0;
      return;
    case Topic::clock_request:
      attentive_until_ = Clock::now() + 5ms;
      return post_.send(source, {Topic::clock, 0, note.question, now()});
    case Topic::events_request: return give_events(note);
    case Topic::present:
      if (note.question != question_) return;
      present_[source] = true;
      --absent_;
      return;
    case Topic::clock:
    case Topic::events:
      if (note.question == question_) answer_ = std::move(letter);
      return;
  }
}

void Session::give_events(const Note& request) {
  Note answer{Topic::events, 0, request.question};
  gethostname(answer.host.data(), answer.host.size() - 1);
  given_to_ = request.source;
  try {
    const Snapshot snapshot = take_snapshot();
    answer.value = static_cast<std::int64_t>(snapshot.dropped);
    post_.send(request.source, answer, snapshot.events);
  } catch (const std::bad_alloc&) {
    warn("COHORT_TRACE: there is no memory to send this rank's events; lower COHORT_TRACE_EVENTS");
    post_.send(request.source, answer);
  }
}

bool Session::wait(Clock::duration patience, const std::function<bool()>& condition) {
  for (const auto start = Clock::now();; pause_()) {
    const bool late = Clock::now() - start > patience;
    serve();
    reassure();
    if (condition()) return true;
    if (late) return false;
  }
}

// Also while the collector waits for a silent rank, or the others would lose patience as it does.
void Session::reassure() {
  if (!last_word_ || Clock::now() - *last_word_ < 1s) return;
  tell_all(Topic::working);
  last_word_ = Clock::now();
}

void Session::tell_all(Topic topic, std::int64_t value) {
  for (int rank = 0; rank < size(); ++rank) {
    if (rank != rank_) post_.send(rank, {topic, 0, question_, value});
  }
}

std::optional<Letter> Session::ask(int rank, Topic topic, Clock::duration patience) {
  answer_.reset();
  post_.send(rank, {topic, 0, ++question_});
  attentive_until_ = Clock::now() + 50ms;
  wait(patience, [this] { return answer_.has_value(); });
  return std::exchange(answer_, std::nullopt);
}

// The other clock was read somewhere within a round trip, so the shortest says the most.
std::optional<Fix> Session::measure_clock(int rank, Clock::duration patience) {
  std::optional<Fix> best;
  for (int trip = 0; trip < round_trips; ++trip) {
    const std::int64_t sent = now();
    const auto answer = ask(rank, Topic::clock_request, patience);
    if (!answer) return {};
    const std::int64_t half = (now() - sent + 1) / 2;
    if (!best || half < best->error) best = Fix{answer->note.value, sent + half, half};
  }
  return best;
}

std::vector<Fix> Session::measure_clocks() {
  const std::int64_t origin = now();
  std::map<std::uint64_t, Fix> by_clock{{members_[rank_].clock, Fix{origin, 0, 0}}};
  std::vector<Fix> fixes;
  fixes.reserve(members_.size());
  for (int rank = 0; rank < size(); ++rank) {
    const auto [entry, is_new] = by_clock.try_emplace(members_[rank].clock);
    if (is_new) {
      const std::optional<Fix> fix = measure_clock(rank, timeout_);
      if (!fix) {
        throw TimeoutError(fmt::format("COHORT_TRACE: rank {} did not tell its time within {}",
                                       rank, in_words(timeout_)),
                           {rank});
      }
      entry->second = {fix->reading, fix->time - origin, fix->error};
    }
    fixes.push_back(entry->second);
  }
  return fixes;
}

// The timeline runs at the collector's rate. Another clock is fixed now and was at the start, and
// the line through the two fixes takes out both its offset and its drift.
std::optional<Alignment> Session::align(int rank, Clock::duration patience) {
  const Fix& own = first_fixes_[rank_];
  const std::uint64_t clock = members_[rank].clock;
  if (clock == members_[rank_].clock) return Alignment{own.reading, own.time};
  if (const auto known = alignments_.find(clock); known != alignments_.end()) return known->second;
  const std::optional<Fix> last = measure_clock(rank, patience);
  if (!last) return {};
  const Fix& first = first_fixes_[rank];
  const auto elapsed = static_cast<double>(last->time - own.reading + own.time - first.time);
  const double rate = elapsed / static_cast<double>(last->reading - first.reading);
  return alignments_[clock] = {first.reading, first.time,
                               std::isnormal(rate) && rate > 0 ? rate : 1,
                               std::max(first.error + own.error, last->error)};
}

void Session::call_roll(Clock::duration patience) {
  present_.assign(size(), false);
  present_[rank_] = true;
  absent_ = size() - 1;
  ++question_;
  tell_all(Topic::roll_call);
  attentive_until_ = Clock::now() + 50ms;
  wait(patience, [this] { return absent_ == 0; });
}

bool Session::write(Clock::duration first_patience, Clock::duration patience) {
  Timeline timeline(path_);
  alignments_.clear();
  std::vector<int> missing;
  for (int rank = 0; rank < size(); ++rank) {
    if (is_superseded()) return false;
    const auto job_rank = static_cast<int>(members_[rank].job_rank);
    const auto alignment = present_[rank] ? align(rank, patience) : std::nullopt;
    if (auto letter = alignment ? ask(rank, Topic::events_request, patience) : std::nullopt) {
      timeline.add({job_rank, letter->note.host.data(), letter->events(),
                    static_cast<std::uint64_t>(letter->note.value), *alignment});
    } else {
      timeline.add_missing(job_rank);
      missing.push_back(job_rank);
      // Others may have fallen silent with it, and must not each be waited for in turn.
      if (present_[rank] && rank + 1 < size() && !dismissed_) call_roll(first_patience);
    }
    reassure();
  }
  if (is_superseded()) return false;
  timeline.commit();
  std::ranges::sort(missing);
  if (!missing.empty()) {
    warn(fmt::format("{} of the job did not answer, and {} lacks what happened there",
                     in_words(missing), path_));
  }
  return true;
}

// Returns false if a lower rank has taken over. One that cannot write has still had its turn.
bool Session::collect(Clock::duration first_patience, Clock::duration patience) {
  last_word_ = Clock::now();
  call_roll(first_patience);
  bool finished = true;
  try {
    finished = write(first_patience, patience);
  } catch (const IoError& error) {
    warn(error.what());
  }
  last_word_.reset();
  tell_all(Topic::finished, finished ? 1 : 0);
  attentive_until_ = Clock::now() + 5ms;
  wait(100ms, [this] { return !post_.is_sending_notes(); });
  return finished;
}

void Session::save() {
  if (path_.empty()) return;
  given_to_.reset();
  saved_ = false;
  // Low ranks go first, or all that meet one failure would each ask all.
  const auto turn = Clock::now() + 1ms * rank_;
  const auto is_done = [this] { return saved_ || dismissed_; };
  do {
    wait(Clock::duration::max(),
         [&] { return is_done() || (!follows_another() && Clock::now() >= turn); });
  } while (!is_done() && !collect(short_patience, long_patience));
}

void Session::end() {
  if (path_.empty()) return;
  last_word_.reset();  // An earlier turn as the collector may have ended in an exception.
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Ibarrier(post_.comm(), &request), "MPI_Ibarrier");
  const auto all_are_here = [&] {
    int done = 0;
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    return done != 0;
  };
  // A late rank may be stuck, or merely have more to do. MPI_Finalize would wait for it as long.
  if (!wait(timeout_, all_are_here)) {
    try {
      save();
    } catch (const std::bad_alloc&) {
      warn("COHORT_TRACE: there is no memory to write the timeline while a rank is late");
      last_word_.reset();  // Rank 0 makes the last attempt, below.
    }
    wait(Clock::duration::max(), all_are_here);
  }
  const Clock::duration patience = std::max(timeout_, long_patience);
  if (rank_ == 0) {
    collector_.reset();
    try {
      collect(patience, patience);
    } catch (...) {
      tell_all(Topic::farewell);  // Or the others would wait out their patience.
      throw;
    }
    tell_all(Topic::farewell);
    wait(patience, [this] { return !post_.is_sending_notes(); });
    return;
  }
  collector_heard_ = Clock::now();
  wait(Clock::duration::max(),
       [&] { return dismissed_ || Clock::now() - collector_heard_ > patience; });
}

}  // namespace cohort::detail::trace
