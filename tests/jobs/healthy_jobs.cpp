// Programs that are right, for the driver to run in surroundings that are not.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <vector>

#include <fmt/core.h>

#include "comm/engine/channel.hpp"
#include "jobs/scenario.hpp"

namespace cohort::test {
namespace {

/// Reduces a tensor from `allocate_shared`, and returns whether it really was shared.
bool reduce_shared(const Group& group, std::int64_t count) {
  const Tensor tensor = allocate_shared(group, {count});
  tensor.copy_from(Tensor::from(std::vector<float>(count, 1), {count}));
  all_reduce(group, tensor);
  CHECK(std::ranges::count(tensor.to_vector<float>(), group.size()) == count);
  return is_shared(tensor);
}

SCENARIO(healthy) {
  return run_job([](const Group& world) {
    check_all_reduce(world);
    check_all_reduce(world.duplicate());
    const bool small = reduce_shared(world, 1000);
    const bool large = reduce_shared(world, 1 << 20);
    CHECK(reduce_shared(world, 1 << 20) == large);
    say(fmt::format("{} of {} share memory; small tensor: {}; large tensor: {}",
                    channel_of(world).topology().sharing.size(), world.size(),
                    small ? "shared" : "private", large ? "shared" : "private"));
    say("done");
  });
}

/// Does what Open MPI does to the socket of a peer that has died.
void write_to_broken_pipe(const Group& /*world*/) {
  std::array<int, 2> ends{};
  CHECK(pipe(ends.data()) == 0 && close(ends[0]) == 0);
  CHECK(write(ends[1], "x", 1) == -1 && errno == EPIPE);
}

SCENARIO(broken_pipe) {
  const int code = run_job([](const Group& world) {
    write_to_broken_pipe(world);
    struct sigaction action {};
    CHECK(sigaction(SIGPIPE, nullptr, &action) == 0);
    CHECK(action.sa_handler != SIG_IGN);  // Child processes would inherit that.
  });
  CHECK(std::signal(SIGPIPE, SIG_DFL) == SIG_DFL);
  say("done");
  return code;
}

SCENARIO(broken_pipe_after_the_body_finalises) {
  CHECK(run_job([](const Group& /*world*/) { MPI_Finalize(); }) == 1);
  CHECK(std::signal(SIGPIPE, SIG_DFL) == SIG_DFL);
  say("done");
  return 0;
}

SCENARIO(broken_pipe_with_a_handler) {
  static volatile std::sig_atomic_t calls = 0;
  CHECK(std::signal(SIGPIPE, [](int) { calls = calls + 1; }) != SIG_ERR);
  const int code = run_job(write_to_broken_pipe);
  CHECK(calls > 0);
  CHECK(std::signal(SIGPIPE, SIG_DFL) != SIG_DFL);
  say("done");
  return code;
}

}  // namespace
}  // namespace cohort::test
