#pragma once

#include <thread>

#include <cohort/rpc/agent.hpp>

#include "core/async/progress.hpp"
#include "rpc/engine.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {

using namespace std::chrono_literals;
using rpc::Agent;
using rpc::Function;
using testing::AllOf;
using testing::HasSubstr;

constexpr Function<int(int, int)> add{"add"};

/// Runs a test threaded and polled, with an agent that is not yet started and knows `add`.
class AgentTest : public testing::TestWithParam<rpc::Mode> {
 protected:
  AgentTest() {
    agent.define(add, [](int a, int b) { return a + b; });
  }

  void SetUp() override {
    if (agent.mode() != GetParam()) GTEST_SKIP() << "this MPI thread level allows no thread";
  }

  /// Slower ranks would go on calling handlers that refer to the local variables of a test, its
  /// `Function`s included, after those have gone.
  void TearDown() override {
    if (!HasFailure()) {
      EXPECT_FALSE(engine_of(agent)->is_serving())
          << "a test must shut down the agent that it starts";
    }
    agent.shutdown();
  }

  const int rank = world().rank();
  const int size = world().size();
  const int next = (rank + 1) % size;
  const int last = size - 1;
  Agent agent{world(), {.mode = GetParam()}};
};

using detail::wait_until;

}  // namespace cohort::test

#define IN_BOTH_MODES(Suite)                                            \
  class Suite : public AgentTest {};                                    \
  INSTANTIATE_TEST_SUITE_P(                                             \
      , Suite, testing::Values(rpc::Mode::threaded, rpc::Mode::polled), \
      [](const auto& mode) { return mode.index == 0 ? "threaded" : "polled"; })
