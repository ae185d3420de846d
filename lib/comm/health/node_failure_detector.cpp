#include "comm/health/node_failure_detector.hpp"

namespace cohort::detail::comm {
namespace {

/// Lies at the start of the segment, followed by a `RankStatus` for each rank.
struct StatusPage {
  std::atomic<std::uint64_t> warned_round;
  std::atomic<bool> claimed;  ///< The first reason counts.
  std::atomic<bool> published;
  std::array<char, 1024> message;
};

struct RankStatus {
  std::atomic<bool> departed;
  bool missing;
};

static_assert(sizeof(StatusPage) <= 2048 && sizeof(RankStatus) == 2,
              "NodeCommunicator::status_page_bytes is too small");

class NodeFailureDetector final : public FailureDetector {
 public:
  explicit NodeFailureDetector(std::shared_ptr<NodeCommunicator> host)
      : host_(std::move(host)),
        page_(reinterpret_cast<StatusPage*>(host_->segment()->data())),
        statuses_(reinterpret_cast<RankStatus*>(page_ + 1)) {}

  std::optional<AbortReason> arrive(bool /*collective*/) override { return listen(); }

  std::optional<AbortReason> listen() override {
    if (!page_->published.load(std::memory_order_acquire)) return {};
    return AbortReason{page_->message.data(),
                       ranks_where([&](int rank) { return statuses_[rank].missing; })};
  }

  std::vector<int> departed(std::chrono::nanoseconds /*waited*/) override {
    // In this order: a rank may post its last round and leave between the two reads.
    return ranks_where(
        [&](int rank) { return statuses_[rank].departed && !host_->has_posted(rank); });
  }

  bool has_left(int rank, std::chrono::nanoseconds /*waited*/) override {
    if (rank >= 0) return statuses_[rank].departed;
    for (int other = 0; other < host_->size(); ++other) {
      if (other != host_->rank() && !statuses_[other].departed) return false;
    }
    return host_->size() > 1;
  }

  Task probe(LivenessProbe& result) override {
    result.missing = ranks_where([&](int rank) { return !host_->has_posted(rank); });
    const std::uint64_t round = host_->round_number();
    result.reports = result.final || page_->warned_round.exchange(round) != round;
    co_return;
  }

  void announce(const AbortReason& reason) override {
    if (page_->claimed.exchange(true)) return;
    reason.message.copy(page_->message.data(), page_->message.size() - 1);
    for (const int rank : reason.missing) statuses_[rank].missing = true;
    page_->published.store(true, std::memory_order_release);
  }

  void depart() override { statuses_[host_->rank()].departed = true; }

 private:
  template <class Predicate>
  std::vector<int> ranks_where(Predicate predicate) const {
    std::vector<int> ranks;
    for (int rank = 0; rank < host_->size(); ++rank) {
      if (predicate(rank)) ranks.push_back(rank);
    }
    return ranks;
  }

  std::shared_ptr<NodeCommunicator> host_;
  StatusPage* page_;
  RankStatus* statuses_;
};

}  // namespace

std::unique_ptr<FailureDetector> make_node_failure_detector(
    std::shared_ptr<NodeCommunicator> host) {
  return std::make_unique<NodeFailureDetector>(std::move(host));
}

}  // namespace cohort::detail::comm
