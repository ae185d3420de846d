/* Usage: fit_line [DESCRIPTION]
   Fits y = 3x + 1. Each rank has one point, so the line is found only if the ranks cooperate. */

#include <stdio.h>

#include <cohort/cohort.h>

int main(int argc, char** argv) {
  const char* const linear =
      "{\"inputs\": [{\"name\": \"x\"}], \"outputs\": [{\"name\": \"y\"}],"
      " \"model\": {\"hidden\": []}, \"optimizer\": {\"kind\": \"sgd\", \"lr\": 0.3}}";
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  double x = rank;
  double y = 3 * x + 1;
  const cohort_samples input = {cohort_vector(&x, COHORT_FLOAT64, 1), 0};
  const cohort_samples output = {cohort_vector(&y, COHORT_FLOAT64, 1), 0};
  cohort_trainer* trainer = NULL;
  cohort_check(cohort_trainer_create(MPI_COMM_WORLD, argc > 1 ? argv[1] : linear, &trainer));
  for (int step = 0; step < 200; ++step) {
    cohort_check(cohort_trainer_train(trainer, &input, 1, &output, 1, NULL));
  }

  x = 2;
  cohort_check(cohort_trainer_predict(trainer, &input, 1, &output, 1));
  if (rank == 0) printf("y(2) = %.3f\n", y);
  cohort_destroy(trainer);
  return MPI_Finalize();
}
