#include "comm/health/network_failure_detector.hpp"

#include <ctime>
#include <limits>
#include <list>
#include <map>

#include "comm/transport/mpi/process.hpp"

namespace cohort::detail::comm {
namespace {

using namespace std::chrono_literals;

enum class ControlKind : std::uint32_t {
  probe,
  present,
  absent,
  abort,
  departure,
  departure_query
};

/// The missing ranks and the message of an abort follow it.
struct ControlHeader {
  std::uint64_t group_id;
  std::uint64_t operation;  ///< How many operations the asking or departing rank has started.
  ControlKind kind;
  std::uint32_t missing_count;
};

using Wire = std::vector<std::byte>;

/// Accurate to a few milliseconds, and cheap enough for every operation.
Clock::duration coarse_time() noexcept {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

class NetworkFailureDetector final : public FailureDetector {
 public:
  NetworkFailureDetector(const Link& link, std::uint64_t group_id, const Settings& settings)
      : link_(link), group_id_(group_id), settings_(settings) {}
  NetworkFailureDetector(const NetworkFailureDetector&) = delete;
  NetworkFailureDetector& operator=(const NetworkFailureDetector&) = delete;

  ~NetworkFailureDetector() override {
    for (const InFlight& send : sends_) keep_forever(send.wire);
    if (receiving_) keep_forever(receiving_->wire);
  }

  std::optional<AbortReason> arrive(bool collective) override {
    if (collective) ++operation_;
    // A busy loop of operations listens only now and then.
    if (const auto now = coarse_time(); now - last_listen_ > 100ms) {
      last_listen_ = now;
      listen_repeatedly();
    }
    return abort_reason_;
  }

  std::optional<AbortReason> listen() override {
    while (receive()) {
    }
    sends_.remove_if([](InFlight& send) { return has_completed(send.request); });
    return abort_reason_;
  }

  std::vector<int> departed(std::chrono::nanoseconds waited) override {
    // Asking the adjacent ranks is enough. If any rank stays, one that stays is adjacent to one
    // that has left, and it announces the abort to the rest.
    for (const int rank : {link_.rank - 1, link_.rank + 1}) {
      if (rank >= 0 && rank < link_.size && is_time_to_ask(rank, waited, 1)) ask(rank, operation_);
    }
    std::vector<int> ranks;
    for (const auto& [rank, last_operation] : departures_) {
      if (last_operation < operation_) ranks.push_back(rank);
    }
    return ranks;
  }

  bool has_left(int rank, std::chrono::nanoseconds waited) override {
    constexpr auto at_any_point = std::numeric_limits<std::uint64_t>::max();
    // All ranks may be waiting for the same one, which should get at most 256 queries a second.
    const int slowdown = (link_.size + 255) / 256;
    if (rank >= 0) {
      if (is_time_to_ask(rank, waited, slowdown)) ask(rank, at_any_point);
      return departures_.contains(rank);
    }
    // One rank that stays settles the question, so ask more only as more have left.
    std::size_t queries = is_time_to_ask(rank, waited, slowdown) ? 8 * (departures_.size() + 1) : 0;
    for (int other = 0; other < link_.size && queries > 0; ++other) {
      if (ask(other, at_any_point)) --queries;
    }
    return link_.size > 1 && std::ssize(departures_) == link_.size - 1;
  }

  Task probe(LivenessProbe& result) override {
    const auto answer_timeout = std::clamp<Clock::duration>(settings_.timeout() / 4, 1s, 5s);
    const auto start = Clock::now();
    const auto earliest = start + announcement_delay(link_.rank);
    co_await until([&] { return Clock::now() >= earliest; });
    if (last_probed_ && *last_probed_ + answer_timeout > start) {
      co_await until([&] { return Clock::now() > *last_probed_ + 2 * answer_timeout; });
      co_return;
    }

    answers_.assign(link_.size, ControlKind::probe);
    answers_[link_.rank] = ControlKind::present;
    send_to_all(encode(ControlKind::probe, operation_));
    const auto deadline = Clock::now() + answer_timeout;
    co_await until([&] {
      return std::ranges::count(answers_, ControlKind::probe) == 0 || Clock::now() > deadline;
    });
    for (int rank = 0; rank < link_.size; ++rank) {
      if (answers_[rank] != ControlKind::present) result.missing.push_back(rank);
    }
    result.reports = true;
  }

  void announce(const AbortReason& reason) override {
    send_to_all(encode(ControlKind::abort, operation_, reason));
    // The caller may not call MPI again for long, and a first message needs a connection.
    for (const auto start = Clock::now(); !sends_.empty() && Clock::now() - start < 50ms;) listen();
  }

  // It sends nothing unasked: a message to a rank that has freed the communicator would reach the
  // next one with its context.
  void depart() override {
    has_departed_ = true;
    if (may_call_mpi()) listen_repeatedly();
  }

 private:
  struct InFlight {
    std::shared_ptr<const Wire> wire;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  /// MPI may need several polls to turn up a message that has long since reached this host.
  void listen_repeatedly() {
    for (int polls = 0; polls < 16 && !abort_reason_; ++polls) listen();
  }

  /// Queries grow rarer, since they pile up at a rank that is busy outside Cohort.
  bool is_time_to_ask(int rank, Clock::duration waited, int slowdown) {
    if (waited < slowdown * 1s) return false;
    const auto now = Clock::now();
    const auto [last, is_first] = asked_at_.try_emplace(rank, now);
    const auto interval = slowdown * std::clamp<Clock::duration>(waited / 8, 1s, 10s);
    if (!is_first && now - last->second < interval) return false;
    last->second = now;
    return true;
  }

  /// Asks `rank` to answer if it has left before collective `operation`. Returns whether it asked.
  bool ask(int rank, std::uint64_t operation) {
    if (rank == link_.rank || departures_.contains(rank)) return false;
    send_to(rank, encode(ControlKind::departure_query, operation));
    return true;
  }

  std::shared_ptr<const Wire> encode(ControlKind kind, std::uint64_t operation,
                                     const AbortReason& reason = {}) const {
    const ControlHeader header{group_id_, operation, kind,
                               static_cast<std::uint32_t>(reason.missing.size())};
    auto wire = std::make_shared<Wire>();
    for (const Bytes part :
         {bytes_of(header), bytes_at(reason.missing.data(), reason.missing.size() * sizeof(int)),
          bytes_at(reason.message.data(), reason.message.size())}) {
      wire->insert(wire->end(), part.begin(), part.end());
    }
    return wire;
  }

  void send_to(int rank, const std::shared_ptr<const Wire>& wire) {
    sends_.push_back({wire});
    check_mpi(MPI_Isend(wire->data(), static_cast<int>(wire->size()), MPI_BYTE, rank, control_tag,
                        link_.comm, &sends_.back().request),
              "MPI_Isend");
  }

  void send_to_all(const std::shared_ptr<const Wire>& wire) {
    for (int rank = 0; rank < link_.size; ++rank) {
      if (rank != link_.rank) send_to(rank, wire);
    }
  }

  /// Takes one message a step further, and returns whether it has been handled.
  bool receive() {
    MPI_Status status;
    int flag = 0;
    if (!receiving_) {
      check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, control_tag, link_.comm, &flag, &status), "MPI_Iprobe");
      if (flag == 0) return false;
      int size = 0;
      check_mpi(MPI_Get_count(&status, MPI_BYTE, &size), "MPI_Get_count");
      const auto wire = std::make_shared<Wire>(size);
      receiving_ = InFlight{wire};
      check_mpi(MPI_Irecv(wire->data(), size, MPI_BYTE, status.MPI_SOURCE, control_tag, link_.comm,
                          &receiving_->request),
                "MPI_Irecv");
    }
    if (!has_completed(receiving_->request, &status)) return false;
    handle(*std::exchange(receiving_, std::nullopt)->wire, status.MPI_SOURCE);
    return true;
  }

  void handle(const Wire& wire, int source) {
    ControlHeader header{};
    std::memcpy(&header, wire.data(), sizeof(header));
    if (header.group_id != group_id_) return;
    if (header.kind == ControlKind::probe) {
      last_probed_ = Clock::now();
      send_to(source,
              encode(operation_ >= header.operation ? ControlKind::present : ControlKind::absent,
                     header.operation));
    } else if (header.kind == ControlKind::departure) {
      departures_[source] = header.operation;
    } else if (header.kind == ControlKind::departure_query) {
      if (has_departed_ && operation_ < header.operation) {
        send_to(source, encode(ControlKind::departure, operation_));
      }
    } else if (header.kind != ControlKind::abort) {
      if (header.operation == operation_ && !answers_.empty()) answers_[source] = header.kind;
    } else if (!abort_reason_) {
      const std::size_t list_bytes = header.missing_count * sizeof(int);
      const Bytes text = bytes_at(wire.data(), wire.size()).subspan(sizeof(header) + list_bytes);
      abort_reason_ = {{reinterpret_cast<const char*>(text.data()), text.size()},
                       std::vector<int>(header.missing_count)};
      copy_bytes(abort_reason_->missing.data(), wire.data() + sizeof(header), list_bytes);
    }
  }

  Link link_;
  std::uint64_t group_id_;
  const Settings& settings_;
  std::uint64_t operation_ = 0;
  Clock::duration last_listen_ = coarse_time();
  std::optional<Clock::time_point> last_probed_;
  std::vector<ControlKind> answers_;
  std::map<int, std::uint64_t> departures_;
  std::map<int, Clock::time_point> asked_at_;
  bool has_departed_ = false;
  std::optional<AbortReason> abort_reason_;
  std::list<InFlight> sends_;
  std::optional<InFlight> receiving_;
};

}  // namespace

std::unique_ptr<FailureDetector> make_network_failure_detector(const Link& link,
                                                               std::uint64_t group_id,
                                                               const Settings& settings) {
  return std::make_unique<NetworkFailureDetector>(link, group_id, settings);
}

}  // namespace cohort::detail::comm
