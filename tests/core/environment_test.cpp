#include "core/os/environment.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include <cohort/core/error.hpp>

namespace cohort::detail {
namespace {

using namespace std::chrono_literals;

Environment with(const char* name, const char* value) {
  setenv(name, value, 1);
  const std::shared_ptr<void> restore(nullptr, [name](void*) { unsetenv(name); });
  return read_environment();
}

TEST(Environment, TakesValuesAsPeopleTypeThem) {
  EXPECT_EQ(with("COHORT_TIMEOUT", "90").timeout, 90s);
  EXPECT_EQ(with("COHORT_TIMEOUT", " 1.5 min\r").timeout, 90s);
  EXPECT_EQ(with("COHORT_TIMEOUT", "2e3ms").timeout, 2s);
  EXPECT_EQ(with("COHORT_TIMEOUT", "250MS").timeout, 250ms);
  EXPECT_EQ(with("COHORT_WARN_AFTER", "never").warn_after, std::chrono::nanoseconds::max());
  EXPECT_EQ(with("COHORT_TIMEOUT", "").timeout, std::nullopt);
  EXPECT_EQ(with("COHORT_SHARED_MEMORY", "OFF").shared_memory, false);
  EXPECT_EQ(with("COHORT_SHARED_MEMORY", "1").shared_memory, true);
  EXPECT_EQ(with("COHORT_SHARED_MEMORY_RANKS", "0").shared_memory_ranks, 0);
  EXPECT_EQ(with("COHORT_MAX_MESSAGE_BYTES", "64KiB").max_message_bytes, 65536U);
  EXPECT_EQ(with("COHORT_THREAD_LEVEL", "Funneled").thread_level, 1);
  EXPECT_EQ(with("COHORT_GPU_INDEX", "0").gpu, 0);
  EXPECT_EQ(with("COHORT_TRACE", "Off.json").trace, "Off.json");
  EXPECT_EQ(with("COHORT_TRACE", "Off").trace, std::nullopt);
}

TEST(Environment, RefusesWhatItCouldMisread) {
  for (const char* value :
       {"soon", "0", "-5", "10m", "1,5", "nan", "00:30:00", "1e999", "0x10", "1-2", "1e"}) {
    EXPECT_THROW(with("COHORT_TIMEOUT", value), ArgumentError) << value;
  }
  EXPECT_THROW(with("COHORT_MAX_MESSAGE_BYTES", "2GiB"), ArgumentError);
  EXPECT_THROW(with("COHORT_SHARED_MEMORY_RANKS", "1.5"), ArgumentError);
  EXPECT_THROW(with("COHORT_SHARED_MEMORY", "maybe"), ArgumentError);
  EXPECT_THROW(with("COHORT_TRACE", "1"), ArgumentError);
}

}  // namespace
}  // namespace cohort::detail
