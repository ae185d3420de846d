/* Trains a surrogate of each column's heating, saves it in the directory argv[1], and uses it. */

#include <cohort/cohort.h>
#include <math.h>
#include <stdio.h>

enum { columns = 64, levels = 3 };

int main(int argc, char** argv) {
  if (argc != 2) cohort_abort("give a directory for the model");
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  double t[columns][levels], heating[columns], loss;
  for (int i = 0; i < columns; ++i) {
    for (int k = 0; k < levels; ++k) t[i][k] = 280 + 10 * sin((k + 1) * (i + columns * rank));
    heating[i] = (t[i][0] - t[i][2]) / 10;
  }

  const char* description =
      "{\"inputs\": [{\"name\": \"t\", \"shape\": [3], \"standardize\": \"element\"}],"
      " \"outputs\": [{\"name\": \"heating\"}], \"optimizer\": {\"kind\": \"adam\", \"lr\": 3e-3}}";
  const cohort_samples input = {cohort_matrix(t, COHORT_FLOAT64, columns, levels), 0};
  const cohort_samples target = {cohort_vector(heating, COHORT_FLOAT64, columns), 0};
  cohort_trainer* trainer;
  cohort_check(cohort_trainer_create(MPI_COMM_WORLD, description, &trainer));
  for (int step = 0; step < 400; ++step) {
    cohort_check(cohort_trainer_train(trainer, &input, 1, &target, 1, &loss));
  }
  cohort_check(cohort_trainer_save(trainer, argv[1]));
  cohort_destroy(trainer);
  MPI_Finalize();

  cohort_predictor* predictor;
  cohort_check(cohort_predictor_create(argv[1], NULL, &predictor));
  double result;
  const cohort_samples column = {cohort_vector(t[1], COHORT_FLOAT64, levels), COHORT_ONE_SAMPLE};
  const cohort_samples output = {cohort_vector(&result, COHORT_FLOAT64, 1), 0};
  cohort_check(cohort_predictor_predict(predictor, &column, 1, &output, 1));
  cohort_destroy(predictor);

  if (rank == 0) printf("loss %.5f, error %.5f\n", loss, fabs(result - heating[1]));
  return 0;
}
