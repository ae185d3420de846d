#include "comm/health/node_failure_detector.hpp"

namespace cohort::detail {
namespace {

/// Lies at the start of the segment, followed by a `Standing` for each rank.
struct Board {
  std::atomic<std::uint64_t> warned_round;
  std::atomic<bool> claimed;  ///< The first verdict stands.
  std::atomic<bool> published;
  std::array<char, 1024> reason;
};

struct Standing {
  std::atomic<bool> departed;
  bool missing;
};

static_assert(sizeof(Board) <= 2048 && sizeof(Standing) == 2, "Host::notice_bytes is too small");

class HostAttendance final : public Attendance {
 public:
  explicit HostAttendance(std::shared_ptr<Host> host)
      : host_(std::move(host)),
        board_(reinterpret_cast<Board*>(host_->segment()->data())),
        standings_(reinterpret_cast<Standing*>(board_ + 1)) {}

  std::optional<Verdict> arrive(bool /*collective*/) override { return listen(); }

  std::optional<Verdict> listen() override {
    if (!board_->published.load(std::memory_order_acquire)) return {};
    return Verdict{board_->reason.data(),
                   ranks_where([&](int rank) { return standings_[rank].missing; })};
  }

  std::vector<int> departed() override {
    // In this order: a rank may post its last round and leave between the two reads.
    return ranks_where(
        [&](int rank) { return standings_[rank].departed && !host_->has_posted(rank); });
  }

  bool has_left(int rank) const override { return standings_[rank].departed; }

  Task call_roll(RollCall& result) override {
    result.missing = ranks_where([&](int rank) { return !host_->has_posted(rank); });
    const std::uint64_t round = host_->round_number();
    result.speaker = result.final || board_->warned_round.exchange(round) != round;
    co_return;
  }

  void announce(const Verdict& verdict) override {
    if (board_->claimed.exchange(true)) return;
    verdict.reason.copy(board_->reason.data(), board_->reason.size() - 1);
    for (const int rank : verdict.missing) standings_[rank].missing = true;
    board_->published.store(true, std::memory_order_release);
  }

  void depart(bool /*lingering*/) override { standings_[host_->rank()].departed = true; }

 private:
  template <class Predicate>
  std::vector<int> ranks_where(Predicate predicate) const {
    std::vector<int> ranks;
    for (int rank = 0; rank < host_->size(); ++rank) {
      if (predicate(rank)) ranks.push_back(rank);
    }
    return ranks;
  }

  std::shared_ptr<Host> host_;
  Board* board_;
  Standing* standings_;
};

}  // namespace

std::unique_ptr<Attendance> make_host_attendance(std::shared_ptr<Host> host) {
  return std::make_unique<HostAttendance>(std::move(host));
}

}  // namespace cohort::detail
