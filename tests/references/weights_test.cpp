#include "rpc/references/weights.hpp"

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
    for (int step = 0; !holders_.empty() || !in_flight_.empty(); ++step) {
      const std::size_t action = pick(8);
      if (action < 3 && !holders_.empty() && step < 300) {
        lend();
      } else if (action < 6 && holders_.size() > (step < 300 ? 1U : 0U)) {
        const rpc::HolderWeight holder = remove_any(holders_);
        in_flight_.push_back({1, holder.account(), holder.weight()});
      } else if (!in_flight_.empty()) {
        const bool freed = table_.return_weight(remove_any(in_flight_));
        ASSERT_EQ(freed, holders_.empty() && in_flight_.empty()) << "at step " << step;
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
    rpc::HolderWeight& holder = pick(4) == 0 ? holders_[pick(holders_.size())] : holders_.back();
    const int recipients = 1 + static_cast<int>(pick(2));
    if (!holder.can_lend(recipients)) in_flight_.push_back(holder.refill(1, ++accounts_));
    const rpc::HolderWeight copy(holder.account(), holder.lend(recipients));
    holders_.insert(holders_.end(), recipients, copy);
  }

  std::mt19937 random_;
  std::uint64_t accounts_ = 1;
  std::vector<rpc::HolderWeight> holders_{{1, rpc::full_weight}};
  std::vector<rpc::Release> in_flight_;
  rpc::WeightTable table_;
};

TEST(WeightTable, FreesAtTheLastReleaseInAnyOrder) {
  std::uint64_t refills = 0;
  for (unsigned seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    Simulation simulation(seed);
    simulation.run();
    refills += simulation.refills();
  }
  EXPECT_GT(refills, 500U);
}

TEST(HolderWeight, LendsToAMillionRanksAndKeepsHalf) {
  rpc::HolderWeight holder(1, rpc::full_weight);
  const std::uint64_t each = holder.lend(1'000'000);
  EXPECT_GT(each, 0U);
  EXPECT_EQ(holder.weight() + each * 1'000'000, rpc::full_weight);
  EXPECT_GE(holder.weight(), rpc::full_weight / 2);
}

}  // namespace
}  // namespace cohort::detail
