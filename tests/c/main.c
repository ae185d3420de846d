/* Usage: c_test SCENARIO DIRECTORY. programs_test.py starts it, and judges how it ends. */

#include <signal.h>

#include "checks.h"

static int host_errors;

static void count_host_error(MPI_Comm* comm, int* code, ...) {
  (void)comm, (void)code;
  ++host_errors;
}

/* As a guest at the lowest thread level, beside a message and an error handler of the host's. */
static void all(const char* directory) {
  cohort_runtime* made = NULL;
  FAILS(cohort_runtime_create(MPI_COMM_WORLD, NULL, &made), COHORT_ERROR_STATE, "not initialised");
  MPI_Comm comm;
  FAILS(cohort_comm_from_fortran(0, &comm), COHORT_ERROR_STATE, "not initialised");

  MPI_Init(NULL, NULL);
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(count_host_error, &handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  MPI_Errhandler_free(&handler);
  int letter = -1, arrived = 0;
  MPI_Request request;
  MPI_Irecv(&letter, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);

  OK(cohort_runtime_create(MPI_COMM_WORLD, NULL, &made));
  use_runtime(made);
  test_groups();
  test_collectives();
  test_blobs();
  test_errors();
  test_training(directory);
  test_surrogate(directory);

  MPI_Test(&request, &arrived, MPI_STATUS_IGNORE);
  CHECK(!arrived && host_errors == 0);
  OK(cohort_barrier(world, NULL));
  MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(letter == (rank + size - 1) % size);
  MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_OTHER);
  CHECK(host_errors == 1);

  /* A runtime that did not start MPI leaves it running. */
  OK(cohort_runtime_start(NULL, &made));
  OK(cohort_destroy(made));
  MPI_Finalize();
  FAILS(cohort_barrier(world, NULL), COHORT_ERROR_STATE, "finalised");
  OK(cohort_destroy(runtime));
  OK(cohort_destroy(world));
}

/* Rank 1 ends early. The others must hear of it at once, and all must get out of MPI. */
static void leave(void) {
  cohort_runtime* made = NULL;
  OK(cohort_runtime_start(NULL, &made));
  use_runtime(made);
  if (rank != 1) {
    FAILS(cohort_barrier(world, NULL), COHORT_ERROR_TIMEOUT, "rank 1");
    CHECK(cohort_last_error_rank() == 1);
    bool broken = false;
    OK(cohort_group_is_broken(world, &broken));
    CHECK(broken);
  }
  OK(cohort_destroy(runtime));
  int ended = 0;
  MPI_Finalized(&ended);
  CHECK(ended);
  OK(cohort_destroy(world));
}

/* The program finalises the MPI that Cohort started, and still gets its signal back. */
static void finalised(void) {
  cohort_runtime* made = NULL;
  OK(cohort_runtime_start(NULL, &made));
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  CHECK(raise(SIGPIPE) == 0);
  MPI_Finalize();
  OK(cohort_destroy(made));
  CHECK(signal(SIGPIPE, SIG_DFL) == SIG_DFL);
}

/* Rank 1 has no group to tell, while the others wait for it in the host's own MPI. */
static void unchecked(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 1) cohort_check(cohort_barrier(NULL, NULL));
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}

int main(int argc, char** argv) {
  CHECK(argc == 3);
  if (strcmp(argv[1], "all") == 0) all(argv[2]);
  if (strcmp(argv[1], "leave") == 0) leave();
  if (strcmp(argv[1], "finalised") == 0) finalised();
  if (strcmp(argv[1], "unchecked") == 0) unchecked();
  printf("%s: rank %d passed\n", argv[1], rank);
  return 0;
}
