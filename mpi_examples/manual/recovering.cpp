// Catches a mismatch between ranks, and goes on using the group. Run on 3 ranks.

#include <cstdio>
#include <vector>

#include <cohort/comm/comm.hpp>

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    std::vector<float> values(world.rank() == 2 ? 5 : 4);
    try {
      cohort::all_reduce(world, values);
    } catch (const cohort::MismatchError& error) {
      if (world.rank() == 0) std::puts(error.what());
    }
    cohort::barrier(world);  // The group still works.
  });
}
