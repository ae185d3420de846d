#pragma once

#include <string>
#include <string_view>

#include <cohort/comm/comm.hpp>

// A scenario is a whole program: `job NAME` runs one, and jobs_test.py judges how the job ends.

namespace cohort::test {

bool add_scenario(const char* name, int (*main)());

/// Prints a line for the driver, at once and in one piece.
void say(std::string_view line);

/// Ends the process, printing a line that the driver never accepts.
[[noreturn]] void fail_check(const char* condition, const char* file, int line);

/// Stands for a rank that is stuck outside Cohort and MPI.
[[noreturn]] void hang();

std::size_t resident_bytes();

/// Checks that an all-reduce too large to travel inline with its check gives the right sums.
void check_all_reduce(const Group& group);

/// The message of the `E` that `body` must throw.
template <class E, class Body>
std::string message_thrown_by(Body&& body) {
  try {
    body();
  } catch (const E& error) {
    return error.what();
  }
  fail_check("an exception is thrown", __FILE__, __LINE__);
}

/// `run` without arguments for MPI.
template <class Body>
int run_job(Body&& body, const RunOptions& options = {}) {
  return run(0, nullptr, body, options);
}

}  // namespace cohort::test

#define SCENARIO(name)                                                 \
  int name();                                                          \
  const bool name##_added = cohort::test::add_scenario(#name, (name)); \
  int name()

#define CHECK(condition) \
  ((condition) ? void() : cohort::test::fail_check(#condition, __FILE__, __LINE__))
