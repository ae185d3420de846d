#include "rpc/references/ledger.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace cohort::detail {
namespace {

/// One value's holders and releases in a network that delivers in any order.
class Simulation {
 public:
  explicit Simulation(unsigned seed) : random_(seed) {}

  void run() {
    for (int step = 0; !purses_.empty() || !in_flight_.empty(); ++step) {
      const std::size_t action = pick(8);
      if (action < 3 && !purses_.empty() && step < 300) {
        lend();
      } else if (action < 6 && purses_.size() > (step < 300 ? 1U : 0U)) {
        const Purse purse = remove_any(purses_);
        in_flight_.push_back({1, purse.account(), purse.weight()});
      } else if (!in_flight_.empty()) {
        const bool freed = ledger_.take_back(remove_any(in_flight_));
        ASSERT_EQ(freed, purses_.empty() && in_flight_.empty()) << "at step " << step;
      }
    }
  }

  std::uint64_t refills() const { return accounts_ - 1; }

 private:
  std::size_t pick(std::size_t count) { return random_() % count; }

  template <class T>
  T remove_any(std::vector<T>& list) {
    std::swap(list[pick(list.size())], list.back());
    const T item = list.back();
    list.pop_back();
    return item;
  }

  // Mostly from the newest copy, which makes the long chains that exhaust weight.
  void lend() {
    Purse& purse = pick(4) == 0 ? purses_[pick(purses_.size())] : purses_.back();
    const int recipients = 1 + static_cast<int>(pick(2));
    if (!purse.can_lend(recipients)) in_flight_.push_back(purse.refill(1, ++accounts_));
    const Purse copy(purse.account(), purse.lend(recipients));
    purses_.insert(purses_.end(), recipients, copy);
  }

  std::mt19937 random_;
  std::uint64_t accounts_ = 1;
  std::vector<Purse> purses_{{1, full_weight}};
  std::vector<Release> in_flight_;
  Ledger ledger_;
};

TEST(Ledger, FreesAtTheLastReleaseInAnyOrder) {
  std::uint64_t refills = 0;
  for (unsigned seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    Simulation simulation(seed);
    simulation.run();
    refills += simulation.refills();
  }
  EXPECT_GT(refills, 500U);
}

TEST(Purse, LendsToAMillionRanksAndKeepsHalf) {
  Purse purse(1, full_weight);
  const std::uint64_t each = purse.lend(1'000'000);
  EXPECT_GT(each, 0U);
  EXPECT_EQ(purse.weight() + each * 1'000'000, full_weight);
  EXPECT_GE(purse.weight(), full_weight / 2);
}

}  // namespace
}  // namespace cohort::detail
