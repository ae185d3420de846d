/* Usage: pool MODEL
   Runs a model that takes the larger of each pair, which the native engine cannot. */

#include <stdio.h>

#include <cohort/cohort.h>

int main(int argc, char** argv) {
  float x[] = {1, 7, 4, 2};
  float y[2] = {0};
  const cohort_samples input = {cohort_vector(x, COHORT_FLOAT32, 4), COHORT_ONE_SAMPLE};
  const cohort_samples output = {cohort_vector(y, COHORT_FLOAT32, 2), COHORT_ONE_SAMPLE};
  cohort_predictor* predictor = NULL;
  cohort_check(cohort_predictor_create(argv[argc - 1], NULL, &predictor));
  cohort_check(cohort_predictor_predict(predictor, &input, 1, &output, 1));
  printf("%g %g\n", y[0], y[1]);
  cohort_destroy(predictor);
  return 0;
}
