/* Collectives on a C program's own arrays, inside its own MPI. */

#include <cohort/cohort.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  cohort_runtime_options options = COHORT_RUNTIME_DEFAULTS;
  options.timeout = 600;
  cohort_runtime* runtime;
  cohort_group* world;
  int rank;
  cohort_check(cohort_runtime_create(MPI_COMM_WORLD, &options, &runtime));
  cohort_check(cohort_runtime_world(runtime, &world));
  cohort_check(cohort_group_rank(world, &rank));

  double field[4] = {1, 2, 3, rank};
  cohort_check(cohort_all_reduce(world, cohort_vector(field, COHORT_FLOAT64, 4), COHORT_SUM, NULL));

  float matrix[2][3] = {{0, 0, rank}, {0, 0, rank}};
  const int64_t rows = 2, stride = 3;
  const cohort_array column = cohort_ndarray(&matrix[0][2], COHORT_FLOAT32, 1, &rows, &stride);
  cohort_future* future;
  cohort_check(cohort_broadcast(world, column, /*root=*/1, &future));
  /* Compute here, leaving the column alone. */
  cohort_check(cohort_wait(future, NULL));

  const char* name = rank == 0 ? "ocean" : "atmosphere";
  cohort_blobs* received;
  const cohort_blob* names;
  int64_t count;
  cohort_check(cohort_all_gather_object(world, (cohort_blob){name, strlen(name) + 1}, &received));
  cohort_check(cohort_blobs_get(received, &names, &count));
  if (rank == 0) printf("rank 1 runs the %s\n", (const char*)names[1].data);
  cohort_destroy(received);

  const cohort_array uneven = cohort_vector(field, COHORT_FLOAT64, 3 + rank);
  if (cohort_all_reduce(world, uneven, COHORT_MAX, NULL) == COHORT_ERROR_MISMATCH) {
    if (rank == 0) puts(cohort_last_error());
  }

  if (rank == 0) printf("field: %g, column: %g\n", field[2], matrix[1][2]);
  cohort_destroy(world);
  cohort_destroy(runtime);
  MPI_Finalize();
  return 0;
}
