#include "checks.h"

cohort_runtime* runtime;
cohort_group* world;
int rank, size;

void check_that(bool holds, const char* claim, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s\n", file, line, claim);
  cohort_abort("a check failed");
}

void check_status(cohort_status status, cohort_status expected, const char* words, const char* file,
                  int line) {
  if (status == expected && strstr(cohort_last_error(), words)) return;
  fprintf(stderr, "%s:%d: expected status %d with '%s', but got %d\n", file, line, expected, words,
          status);
  cohort_abort(cohort_last_error());
}

void use_runtime(cohort_runtime* its_runtime) {
  runtime = its_runtime;
  OK(cohort_runtime_world(runtime, &world));
  OK(cohort_group_rank(world, &rank));
  OK(cohort_group_size(world, &size));
  CHECK(size >= 2 && size <= most_ranks);
}
