#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include <cohort/comm/comm.hpp>

namespace cohort::test {

/// All ranks. Every rank runs every test, and a test fails if it fails on any. Tests that break a
/// group make their own.
const Group& world();

inline int me() { return world().rank(); }
inline float mean_rank() { return static_cast<float>(world().size() - 1) / 2; }

/// The message of the `E` that `body` throws. Any other outcome is a failure.
template <class E, class Body>
std::string thrown_by(Body&& body) {
  try {
    body();
  } catch (const E& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

}  // namespace cohort::test

/// Skips the test, and says so, on fewer ranks than it needs.
#define REQUIRE_RANKS(count) \
  if (cohort::test::world().size() < (count)) GTEST_SKIP() << "needs " << (count) << " ranks"
