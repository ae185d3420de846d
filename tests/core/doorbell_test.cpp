#include "core/os/doorbell.hpp"

#include <gtest/gtest.h>

#include <array>
#include <thread>

namespace cohort::detail {
namespace {

// A lost ring makes this outlast the test's time limit.
TEST(Doorbell, NoRingIsLost) {
  std::array<Doorbell, 2> bells{};
  std::atomic<int> turn = 0;
  const auto play = [&](int side) {
    for (int own = side; own < 2000; own += 2) {
      for (bells[side].arm(); turn != own; bells[side].arm()) {
        bells[side].sleep(std::chrono::hours(1));
      }
      ++turn;
      bells[1 - side].ring();
    }
  };
  std::thread other(play, 1);
  play(0);
  other.join();
  EXPECT_EQ(turn, 2000);
}

}  // namespace
}  // namespace cohort::detail
