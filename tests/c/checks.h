/* What the tests of the C interface share. A check that fails ends the job. */

#ifndef COHORT_TESTS_C_CHECKS_H
#define COHORT_TESTS_C_CHECKS_H

#include <cohort/cohort.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

extern cohort_runtime* runtime;
extern cohort_group* world;
extern int rank, size;

enum { most_ranks = 8 };

void check_that(bool holds, const char* claim, const char* file, int line);
void check_status(cohort_status status, cohort_status expected, const char* words, const char* file,
                  int line);

/* Sets the variables above. */
void use_runtime(cohort_runtime* its_runtime);

#define CHECK(claim) check_that(claim, #claim, __FILE__, __LINE__)
#define CHECK_NEAR(a, b, tolerance) CHECK(fabs((a) - (b)) <= (tolerance))
#define FAILS(call, status, words) check_status(call, status, words, __FILE__, __LINE__)
#define OK(call) FAILS(call, COHORT_OK, "")

/* For a call that is wrong on rank 1 alone. */
#define FAILS_ON_ALL(call, there, elsewhere, words) \
  FAILS(call, rank == 1 ? (there) : (elsewhere), words)

#define DOUBLES(data, count) cohort_vector(data, COHORT_FLOAT64, count)
#define INTS(data, count) cohort_vector(data, COHORT_INT32, count)

void test_groups(void);
void test_collectives(void);
void test_blobs(void);
void test_errors(void);
void test_training(const char* directory);
void test_surrogate(const char* directory);

/* How often this thread has allocated or locked, or -1 where that cannot be counted. */
int64_t allocations_and_locks(void);

#endif
