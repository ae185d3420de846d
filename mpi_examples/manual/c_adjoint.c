/* Fits y = 3x + 1 with gradients written by hand, and resumes from the directory argv[1]. */

#define _POSIX_C_SOURCE 200809L

#include <cohort/cohort.h>
#include <signal.h>
#include <stdio.h>

static void adjoint(const double* line, int samples, double* gradient) {
  gradient[0] = gradient[1] = 0;
  for (int i = 0; i < samples; ++i) {
    const double x = i - 1, error = line[0] * x + line[1] - (3 * x + 1);
    gradient[0] += error * x / samples;
    gradient[1] += error / samples;
  }
}

int main(int argc, char** argv) {
  if (argc != 2) cohort_abort("give a directory for checkpoints");
  cohort_stop* stop;
  cohort_runtime* runtime;
  cohort_group* world;
  int rank;
  cohort_check(cohort_stop_create((int[]){SIGUSR1, SIGTERM}, 2, &stop));
  cohort_check(cohort_runtime_start(NULL, &runtime));
  cohort_check(cohort_runtime_world(runtime, &world));
  cohort_check(cohort_group_rank(world, &rank));
  const int samples = 2 + rank;

  double line[2] = {0}, gradient[2];
  const cohort_array parameters = cohort_vector(line, COHORT_FLOAT64, 2);
  const cohort_array gradients = cohort_vector(gradient, COHORT_FLOAT64, 2);
  cohort_sgd_options options = COHORT_SGD_DEFAULTS;
  options.lr = 0.1;
  options.momentum = 0.5;
  cohort_reducer* reducer;
  cohort_optimizer* sgd;
  cohort_check(cohort_reducer_create(world, &gradients, 1, NULL, &reducer));
  cohort_check(cohort_sgd_create(&parameters, 1, &options, &sgd));

  int step = 0;
  const cohort_array counter = cohort_vector(&step, COHORT_INT32, 1);
  cohort_checkpointer* saves;
  cohort_check(cohort_checkpointer_create(world, argv[1], NULL, &saves));
  cohort_check(cohort_checkpointer_add_array(saves, "line", parameters, COHORT_REPLICATED));
  cohort_check(cohort_checkpointer_add_array(saves, "step", counter, COHORT_REPLICATED));
  cohort_check(cohort_checkpointer_add_optimizer(saves, "sgd", sgd, COHORT_REPLICATED));
  cohort_check(cohort_checkpointer_add_reducer(saves, "reducer", reducer, COHORT_REPLICATED));
  cohort_check(cohort_checkpointer_load_latest(saves, NULL));
  const int first_step = step;

  bool stopping = false;
  for (; step < 200 && !stopping; ++step) {
    adjoint(line, samples, gradient);
    cohort_check(cohort_reducer_begin(reducer, samples));
    cohort_check(cohort_reducer_finish(reducer));
    cohort_check(cohort_optimizer_step(sgd, &gradients, 1));
    cohort_check(cohort_stop_agree(stop, world, &stopping));
  }
  cohort_check(cohort_checkpointer_save(saves, "last"));

  if (rank == 0) printf("y = %.2fx + %.2f, from step %d\n", line[0], line[1], first_step);
  void* const handles[] = {saves, sgd, reducer, world, runtime, stop};
  for (int i = 0; i < 6; ++i) cohort_destroy(handles[i]);
  return stopping ? COHORT_STOP_EXIT_CODE : 0;
}
