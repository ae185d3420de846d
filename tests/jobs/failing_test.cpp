// Fails on purpose, on the last rank alone. jobs_test.py checks that the harness notices.

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

TEST(Harness, PassesEverywhere) { EXPECT_LT(world().rank(), world().size()); }

TEST(Harness, FailsOnTheLastRank) { EXPECT_LT(world().rank(), world().size() - 1); }

}  // namespace
}  // namespace cohort::test
