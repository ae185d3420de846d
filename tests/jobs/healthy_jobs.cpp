// Programs that are right, for the driver to run in surroundings that are not.

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "comm/channel.hpp"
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
                    world.channel().topology().sharing.size(), world.size(),
                    small ? "shared" : "private", large ? "shared" : "private"));
    say("done");
  });
}

}  // namespace
}  // namespace cohort::test
