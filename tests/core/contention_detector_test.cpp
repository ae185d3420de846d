#include "core/async/contention_detector.hpp"

#include <gtest/gtest.h>

namespace cohort::detail {
namespace {

using namespace std::chrono_literals;

constexpr ContentionDetector::Time boot(1h);

/// Makes slow yields whenever the verdict allows one, up to `end`. Returns how many.
int yield_slowly(ContentionDetector& contention, ContentionDetector::Time end) {
  int yields = 0;
  for (ContentionDetector::Time now = boot; now < end; now += 100us) {
    if (contention.holds_at(now)) continue;
    contention.note_yield(now, now + 3ms);
    now += 3ms;
    ++yields;
  }
  return yields;
}

TEST(ContentionDetector, QuickYieldsShowNone) {
  ContentionDetector contention;
  contention.note_yield(boot, boot + 900us);
  EXPECT_FALSE(contention.holds_at(boot + 900us));
}

TEST(ContentionDetector, OneSlowYieldCountsForAsLongAsItTook) {
  ContentionDetector contention;
  contention.note_yield(boot, boot + 3ms);
  EXPECT_TRUE(contention.holds_at(boot + 5ms));
  EXPECT_FALSE(contention.holds_at(boot + 6ms));
}

TEST(ContentionDetector, OnABusyCoreYieldsTakeLittleOfTheTime) {
  ContentionDetector contention;
  EXPECT_LT(yield_slowly(contention, boot + 10s) * 3ms, 400ms);
}

TEST(ContentionDetector, EndsSoonAfterTheCoreIsFreeAndThenStartsAfresh) {
  ContentionDetector contention;
  yield_slowly(contention, boot + 10s);
  EXPECT_FALSE(contention.holds_at(boot + 10s + 103ms));
  contention.note_yield(boot + 11s, boot + 11s + 3ms);
  EXPECT_FALSE(contention.holds_at(boot + 11s + 6ms));
}

}  // namespace
}  // namespace cohort::detail
