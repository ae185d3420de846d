#include "comm/health/network_failure_detector.hpp"

#include <ctime>
#include <list>
#include <map>
#include <set>

#include "comm/transport/mpi/process.hpp"

namespace cohort::detail {
namespace {

using namespace std::chrono_literals;

enum class Kind : std::uint32_t { question, present, absent, verdict, departure, follow };

/// A verdict's missing ranks and reason follow it.
struct Notice {
  std::uint64_t group_id;
  std::uint64_t operation;  ///< How many operations the asking or departing rank has started.
  Kind kind;
  std::uint32_t missing_count;
};

using Wire = std::vector<std::byte>;

/// Accurate to a few milliseconds, and cheap enough for every operation.
Clock::duration coarse_time() noexcept {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

class NetworkAttendance final : public Attendance {
 public:
  NetworkAttendance(const Link& link, std::uint64_t group_id, Clock::duration timeout)
      : link_(link),
        group_id_(group_id),
        patience_(std::clamp<Clock::duration>(timeout / 4, 1s, 5s)) {}
  NetworkAttendance(const NetworkAttendance&) = delete;
  NetworkAttendance& operator=(const NetworkAttendance&) = delete;

  ~NetworkAttendance() override {
    for (const InFlight& sending : sendings_) keep_forever(sending.wire);
    if (receiving_) keep_forever(receiving_->wire);
  }

  std::optional<Verdict> arrive(bool collective) override {
    if (collective) ++operation_;
    // Busy loops look only now and then. MPI may need several polls to turn up a message that has
    // long since reached this host.
    if (const auto now = coarse_time(); now - last_look_ > 100ms) {
      last_look_ = now;
      for (int look = 0; look < 16 && !verdict_; ++look) listen();
    }
    return verdict_;
  }

  std::optional<Verdict> listen() override {
    while (receive()) {
    }
    sendings_.remove_if([](InFlight& sending) {
      int done = 0;
      check_mpi(MPI_Test(&sending.request, &done, MPI_STATUS_IGNORE), "MPI_Test");
      return done != 0;
    });
    return verdict_;
  }

  std::vector<int> departed() override {
    std::vector<int> ranks;
    for (const auto& [rank, last_operation] : departures_) {
      if (last_operation < operation_) ranks.push_back(rank);
    }
    return ranks;
  }

  bool has_left(int rank) const override { return departures_.contains(rank); }

  void follow(int rank) override {
    if (followed_.insert(rank).second) tell(rank, encode(Kind::follow, operation_));
  }

  Task call_roll(RollCall& result) override {
    const auto start = Clock::now();
    const auto turn = start + turn_to_speak(link_.rank);
    co_await until([&] { return Clock::now() >= turn; });
    if (last_asked_ && *last_asked_ + patience_ > start) {
      co_await until([&] { return Clock::now() > *last_asked_ + 2 * patience_; });
      co_return;
    }

    answers_.assign(link_.size, Kind::question);
    answers_[link_.rank] = Kind::present;
    tell_all(encode(Kind::question, operation_));
    const auto deadline = Clock::now() + patience_;
    co_await until([&] {
      return std::ranges::count(answers_, Kind::question) == 0 || Clock::now() > deadline;
    });
    for (int rank = 0; rank < link_.size; ++rank) {
      if (answers_[rank] != Kind::present) result.missing.push_back(rank);
    }
    result.speaker = true;
  }

  void announce(const Verdict& verdict) override {
    tell_all(encode(Kind::verdict, operation_, verdict));
    // The caller may not call MPI again for long, and a first message needs a connection.
    for (const auto start = Clock::now(); !sendings_.empty() && Clock::now() - start < 50ms;)
      listen();
  }

  void depart(bool lingering) override {
    listen();
    if (!lingering) return;
    // If anyone stays, some departing rank has a neighbour that does; that one tells the rest.
    if (link_.rank > 0) followers_.insert(link_.rank - 1);
    if (link_.rank + 1 < link_.size) followers_.insert(link_.rank + 1);
    farewell_ = encode(Kind::departure, operation_);
    for (const int rank : followers_) tell(rank, farewell_);
  }

 private:
  struct InFlight {
    std::shared_ptr<const Wire> wire;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  std::shared_ptr<const Wire> encode(Kind kind, std::uint64_t operation,
                                     const Verdict& verdict = {}) const {
    const Notice notice{group_id_, operation, kind,
                        static_cast<std::uint32_t>(verdict.missing.size())};
    auto wire = std::make_shared<Wire>();
    for (const Bytes part :
         {bytes_of(notice), bytes_at(verdict.missing.data(), verdict.missing.size() * sizeof(int)),
          bytes_at(verdict.reason.data(), verdict.reason.size())}) {
      wire->insert(wire->end(), part.begin(), part.end());
    }
    return wire;
  }

  void tell(int rank, const std::shared_ptr<const Wire>& wire) {
    sendings_.push_back({wire});
    check_mpi(MPI_Isend(wire->data(), static_cast<int>(wire->size()), MPI_BYTE, rank, notice_tag,
                        link_.comm, &sendings_.back().request),
              "MPI_Isend");
  }

  void tell_all(const std::shared_ptr<const Wire>& wire) {
    for (int rank = 0; rank < link_.size; ++rank) {
      if (rank != link_.rank) tell(rank, wire);
    }
  }

  /// Takes one notice a step further, and returns whether it has been handled.
  bool receive() {
    MPI_Status status;
    int flag = 0;
    if (!receiving_) {
      check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, notice_tag, link_.comm, &flag, &status), "MPI_Iprobe");
      if (flag == 0) return false;
      int size = 0;
      check_mpi(MPI_Get_count(&status, MPI_BYTE, &size), "MPI_Get_count");
      const auto wire = std::make_shared<Wire>(size);
      receiving_ = InFlight{wire};
      check_mpi(MPI_Irecv(wire->data(), size, MPI_BYTE, status.MPI_SOURCE, notice_tag, link_.comm,
                          &receiving_->request),
                "MPI_Irecv");
    }
    check_mpi(MPI_Test(&receiving_->request, &flag, &status), "MPI_Test");
    if (flag == 0) return false;
    handle(*std::exchange(receiving_, std::nullopt)->wire, status.MPI_SOURCE);
    return true;
  }

  void handle(const Wire& wire, int source) {
    Notice notice{};
    std::memcpy(&notice, wire.data(), sizeof(notice));
    if (notice.group_id != group_id_) return;
    if (notice.kind == Kind::question) {
      last_asked_ = Clock::now();
      tell(source,
           encode(operation_ >= notice.operation ? Kind::present : Kind::absent, notice.operation));
    } else if (notice.kind == Kind::departure) {
      departures_[source] = notice.operation;
    } else if (notice.kind == Kind::follow) {
      if (followers_.insert(source).second && farewell_) tell(source, farewell_);
    } else if (notice.kind != Kind::verdict) {
      if (notice.operation == operation_ && !answers_.empty()) answers_[source] = notice.kind;
    } else if (!verdict_) {
      const std::size_t list_bytes = notice.missing_count * sizeof(int);
      const Bytes reason = bytes_at(wire.data(), wire.size()).subspan(sizeof(notice) + list_bytes);
      verdict_ = {{reinterpret_cast<const char*>(reason.data()), reason.size()},
                  std::vector<int>(notice.missing_count)};
      copy_bytes(verdict_->missing.data(), wire.data() + sizeof(notice), list_bytes);
    }
  }

  Link link_;
  std::uint64_t group_id_;
  Clock::duration patience_;  ///< How long a roll call waits for answers.
  std::uint64_t operation_ = 0;
  Clock::duration last_look_ = coarse_time();
  std::optional<Clock::time_point> last_asked_;
  std::vector<Kind> answers_;
  std::map<int, std::uint64_t> departures_;
  std::set<int> followed_;
  std::set<int> followers_;               ///< The ranks to tell when this one departs.
  std::shared_ptr<const Wire> farewell_;  ///< Set once it has.
  std::optional<Verdict> verdict_;
  std::list<InFlight> sendings_;
  std::optional<InFlight> receiving_;
};

}  // namespace

std::unique_ptr<Attendance> make_network_attendance(const Link& link, std::uint64_t group_id,
                                                    Clock::duration timeout) {
  return std::make_unique<NetworkAttendance>(link, group_id, timeout);
}

}  // namespace cohort::detail
