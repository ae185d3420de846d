#include "core/async/contention_detector.hpp"

#include <gtest/gtest.h>

namespace cohort::detail {
namespace {

using namespace std::chrono_literals;

constexpr Crowding::Time boot(1h);

/// Makes slow yields whenever the verdict allows one, up to `end`. Returns how many.
int yield_slowly(Crowding& crowding, Crowding::Time end) {
  int yields = 0;
  for (Crowding::Time now = boot; now < end; now += 100us) {
    if (crowding.holds_at(now)) continue;
    crowding.note_yield(now, now + 3ms);
    now += 3ms;
    ++yields;
  }
  return yields;
}

TEST(Crowding, QuickYieldsShowNone) {
  Crowding crowding;
  crowding.note_yield(boot, boot + 900us);
  EXPECT_FALSE(crowding.holds_at(boot + 900us));
}

TEST(Crowding, OneSlowYieldCountsForAsLongAsItTook) {
  Crowding crowding;
  crowding.note_yield(boot, boot + 3ms);
  EXPECT_TRUE(crowding.holds_at(boot + 5ms));
  EXPECT_FALSE(crowding.holds_at(boot + 6ms));
}

TEST(Crowding, OnABusyCoreYieldsTakeLittleOfTheTime) {
  Crowding crowding;
  EXPECT_LT(yield_slowly(crowding, boot + 10s) * 3ms, 400ms);
}

TEST(Crowding, EndsSoonAfterTheCoreIsFreeAndThenStartsAfresh) {
  Crowding crowding;
  yield_slowly(crowding, boot + 10s);
  EXPECT_FALSE(crowding.holds_at(boot + 10s + 103ms));
  crowding.note_yield(boot + 11s, boot + 11s + 3ms);
  EXPECT_FALSE(crowding.holds_at(boot + 11s + 6ms));
}

}  // namespace
}  // namespace cohort::detail
