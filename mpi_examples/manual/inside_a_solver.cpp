// Uses Cohort in a program that owns MPI, and forms groups. Run on 4 ranks.

#include <mpi.h>

#include <chrono>
#include <cstdio>
#include <optional>

#include <cohort/comm/comm.hpp>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const cohort::Runtime runtime(MPI_COMM_WORLD, {.timeout = std::chrono::minutes(5)});
  const cohort::Group world = runtime.world();

  const cohort::Group row = world.split(/*color=*/world.rank() / 2);
  const std::optional<cohort::Group> odd = world.subgroup({1, 3});  // Empty on ranks 0 and 2.

  int row_total = world.rank();
  cohort::all_reduce(row, row_total);
  std::printf("rank %d: row total %d, odd rank %d\n", world.rank(), row_total,
              odd ? odd->rank() : -1);
  MPI_Finalize();
}
