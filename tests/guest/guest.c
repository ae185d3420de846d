/* Usage: guest_c single|multiple DIRECTORY
   Uses the C interface inside a solver, and checks after each part that it is undisturbed. */

#include <stdio.h>
#include <string.h>

#include <cohort/cohort.h>

#include "guest/host.h"

enum { count = 100000 };
static double values[count];

static void use_collectives(const cohort_group* world, int rank, int size) {
  cohort_future* future = NULL;
  for (int i = 0; i < count; ++i) values[i] = 1;
  const cohort_array all = cohort_vector(values, COHORT_FLOAT64, count);
  cohort_check(cohort_all_reduce(world, all, COHORT_SUM, &future));
  cohort_check(cohort_wait(future, NULL));
  host_check("all_reduce", values[count - 1] == size);

  const cohort_array unequal = cohort_vector(values, COHORT_FLOAT64, rank + 1);
  host_check("a mismatch",
             cohort_all_reduce(world, unequal, COHORT_SUM, NULL) == COHORT_ERROR_MISMATCH);
  cohort_runtime* none = NULL;
  host_check("a null communicator", cohort_runtime_create(MPI_COMM_NULL, NULL, &none) != COHORT_OK);
}

static void use_trainer(MPI_Comm solver, int rank, const char* directory) {
  double x = rank;
  double y = 3 * x + 1;
  double loss = 1;
  const cohort_samples input = {cohort_vector(&x, COHORT_FLOAT64, 1), 0};
  const cohort_samples output = {cohort_vector(&y, COHORT_FLOAT64, 1), 0};
  cohort_trainer* trainer = NULL;
  host_check("a bad description", cohort_trainer_create(solver, "{}", &trainer) != COHORT_OK);
  cohort_check(cohort_trainer_create(solver,
                                     "{\"inputs\": [{\"name\": \"x\"}], \"outputs\": [{\"name\": "
                                     "\"y\"}], \"optimizer\": {\"lr\": 0.01}}",
                                     &trainer));
  for (int step = 0; step < 200; ++step) {
    cohort_check(cohort_trainer_train(trainer, &input, 1, &output, 1, &loss));
  }
  host_check("training", loss < 0.01);
  cohort_check(cohort_trainer_save(trainer, directory));
  cohort_check(cohort_destroy(trainer));

  cohort_predictor* predictor = NULL;
  y = 0;
  cohort_check(cohort_predictor_create(directory, NULL, &predictor));
  cohort_check(cohort_predictor_predict(predictor, &input, 1, &output, 1));
  cohort_check(cohort_destroy(predictor));
  host_check("predicting", y > 3 * x + 0.5 && y < 3 * x + 1.5);
}

static void use_checkpoints(const cohort_group* world, int rank, const char* directory) {
  int state = rank;
  cohort_checkpointer* checkpoints = NULL;
  cohort_check(cohort_checkpointer_create(world, directory, NULL, &checkpoints));
  cohort_check(cohort_checkpointer_add_array(
      checkpoints, "state", cohort_vector(&state, COHORT_INT32, 1), COHORT_PER_RANK));
  cohort_check(cohort_checkpointer_save(checkpoints, "state"));
  state = -1;
  cohort_check(cohort_checkpointer_load(checkpoints, "state"));
  cohort_check(cohort_destroy(checkpoints));
  host_check("a checkpoint", state == rank);
}

int main(int argc, char** argv) {
  const int level = strcmp(argv[1], "single") == 0 ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
  int provided = 0;
  int rank = 0;
  int size = 0;
  MPI_Comm solver = MPI_COMM_NULL;
  MPI_Init_thread(&argc, &argv, level, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &solver);
  host_begin(MPI_Comm_c2f(solver));

  cohort_runtime* runtime = NULL;
  cohort_group* world = NULL;
  char path[4096];
  cohort_check(cohort_runtime_create(solver, NULL, &runtime));
  cohort_check(cohort_runtime_world(runtime, &world));
  use_collectives(world, rank, size);
  snprintf(path, sizeof path, "%s/trainer", argv[2]);
  use_trainer(solver, rank, path);
  snprintf(path, sizeof path, "%s/checkpoints", argv[2]);
  use_checkpoints(world, rank, path);
  cohort_check(cohort_destroy(world));
  cohort_check(cohort_destroy(runtime));

  /* This one finalises MPI only if it has started it. */
  cohort_check(cohort_runtime_start(NULL, &runtime));
  cohort_check(cohort_destroy(runtime));

  host_end();
  MPI_Comm_free(&solver);
  return MPI_Finalize();
}
