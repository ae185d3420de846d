#include <pthread.h>

#include "checks.h"

enum {
  argument = COHORT_ERROR_ARGUMENT,
  handle = COHORT_ERROR_HANDLE,
  mismatch = COHORT_ERROR_MISMATCH,
  remote = COHORT_ERROR_REMOTE
};

static void handles(void) {
  int value = 0;
  FAILS(cohort_barrier(NULL, NULL), handle, "cohort_barrier: the cohort_group handle is null");
  FAILS(cohort_group_rank((cohort_group*)runtime, &value), handle,
        "a cohort_runtime was passed in place of a cohort_group");
  FAILS(cohort_group_rank((cohort_group*)&value, &value), handle, "never made");
  FAILS(cohort_destroy(&value), handle, "never made");
  FAILS(cohort_group_rank(world, NULL), argument, "NULL");
  FAILS(cohort_wait((cohort_future*)world, NULL), handle, "in place of a cohort_future");

  /* More than one page of the table, twice, so that every place is used again. */
  enum { count = 5000 };
  static cohort_group* groups[2][count];
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < count; ++i) OK(cohort_runtime_world(runtime, &groups[round][i]));
    if (round == 1) {
      for (int i = 0; i < count; i += 50) FAILS(cohort_destroy(groups[0][i]), handle, "destroyed");
    }
    for (int i = 0; i < count; ++i) OK(cohort_destroy(groups[round][i]));
  }
  FAILS(cohort_barrier(groups[1][0], NULL), handle, "destroyed");

  cohort_future* future = NULL;
  OK(cohort_barrier(world, &future));
  OK(cohort_wait(future, NULL));
  FAILS(cohort_wait(future, NULL), handle, "destroyed");
  FAILS(cohort_barrier(NULL, &future), handle, "null");
  CHECK(future == NULL);
}

static void* fail_differently(void* unused) {
  CHECK(strcmp(cohort_last_error(), "") == 0 && cohort_last_error_rank() == -1);
  FAILS(cohort_reducer_finish(NULL), handle, "cohort_reducer");
  return unused;
}

static void each_thread_has_its_error(void) {
  FAILS(cohort_optimizer_set_lr(NULL, 1), handle, "cohort_optimizer");
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, fail_differently, NULL) == 0);
  CHECK(pthread_join(thread, NULL) == 0);
  CHECK(strstr(cohort_last_error(), "cohort_optimizer_set_lr: ") == cohort_last_error());
}

static void arrays_that_are_bad_on_one_rank(void) {
  double values[3] = {1, 2, 3};
  const cohort_array good = DOUBLES(values, 2);
  cohort_array on_nothing = good;
  on_nothing.device = 5;
  const int64_t ones[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
  const struct {
    cohort_array array;
    const char* words;
  } cases[] = {
      {DOUBLES(NULL, 2), "data is NULL"},
      {DOUBLES(values, -2), "negative extent"},
      {DOUBLES((char*)values + 1, 2), "no multiple of 8"},
      {cohort_vector(values, 99, 2), "dtype is 99"},
      {cohort_matrix(values, COHORT_FLOAT64, INT64_MAX, 4), "too many elements"},
      {cohort_ndarray(values, COHORT_FLOAT64, 9, ones, NULL), "9 dimensions"},
      {cohort_ndarray(values, COHORT_FLOAT64, 1, NULL, NULL), "shape is NULL"},
      {cohort_no_array(), "passes no array"},
      {on_nothing, "device is 5"},
  };
  cohort_future* future = NULL;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    const cohort_array list[] = {DOUBLES(values + 2, 1), rank == 1 ? cases[i].array : good};
    FAILS(cohort_all_reduce(world, list[1], COHORT_SUM, NULL), mismatch, cases[i].words);
    FAILS(cohort_all_reduce(world, cases[i].array, COHORT_SUM, NULL), argument, cases[i].words);
    OK(cohort_broadcast_coalesced(world, list, 2, 0, 0, &future));
    FAILS(cohort_wait(future, NULL), mismatch, "rank 1 failed: arrays[1]: ");
  }
  FAILS_ON_ALL(cohort_all_reduce(world, good, rank == 1 ? 42 : COHORT_SUM, NULL), argument, remote,
               "op is 42");
  CHECK(cohort_last_error_rank() == (rank == 1 ? -1 : 1));
  FAILS(cohort_all_reduce_coalesced(world, rank == 1 ? NULL : &good, 1, COHORT_SUM, 0, NULL),
        mismatch, "arrays is NULL");
  FAILS(cohort_broadcast_coalesced(world, &good, 1, 0, rank == 1 ? -1 : 0, NULL), mismatch,
        "bucket_bytes is -1");
  CHECK(values[0] == 1 && values[1] == 2 && values[2] == 3);

  double all[2 * most_ranks];
  const int counts[most_ranks] = {2, 2, 2, 2, 2, 2, 2, 2};
  FAILS_ON_ALL(cohort_gatherv(world, good, DOUBLES(all, 2 * size), INTS(counts, size - 1), 1, NULL),
               argument, remote, "counts for");
  FAILS_ON_ALL(cohort_gatherv(world, good, DOUBLES(all, 2 * size), DOUBLES(all, size), 1, NULL),
               argument, remote, "must be integers");
  if (rank == 1) FAILS(cohort_send(world, DOUBLES(NULL, 2), 0, 0, NULL), argument, "NULL");
  if (rank == 0) FAILS(cohort_recv(world, good, 1, 0, NULL, NULL), remote, "NULL");
}

static void other_arguments_that_are_bad_on_one_rank(void) {
  cohort_blobs* blobs = NULL;
  const cohort_blob blob = {rank == 1 ? NULL : "abc", 3}, list[most_ranks] = {{NULL, 0}};
  FAILS_ON_ALL(cohort_all_gather_object(world, blob, &blobs), argument, remote, "data is NULL");
  FAILS_ON_ALL(cohort_broadcast_object(world, blob, 0, rank == 1 ? NULL : &blobs), argument,
               mismatch, "received is NULL");
  FAILS_ON_ALL(cohort_broadcast_object_list(world, list, -1, 1, &blobs), argument, remote, "-1");
  FAILS_ON_ALL(cohort_scatter_object_list(world, NULL, size, 1, &blobs), argument, remote, "NULL");
  FAILS_ON_ALL(cohort_all_to_all_object_list(world, list, size - (rank == 1), &blobs), argument,
               remote, "one for each");

  cohort_group* group = NULL;
  FAILS_ON_ALL(cohort_group_split(world, 0, 0, rank == 1 ? NULL : &group), argument, mismatch,
               "part is NULL");
  FAILS_ON_ALL(cohort_group_subgroup(world, rank == 1 ? NULL : (int[]){0}, 1, &group), argument,
               mismatch, "ranks is NULL");
  FAILS_ON_ALL(cohort_runtime_group(rank == 1 ? NULL : runtime, MPI_COMM_WORLD, &group), handle,
               remote, "handle is null");

  void* data = NULL;
  cohort_memory* memory = NULL;
  FAILS_ON_ALL(cohort_allocate_shared(world, rank == 1 ? 0 : COHORT_INT8, 1, &data, &memory),
               argument, mismatch, "dtype is 0");

  cohort_runtime* second = NULL;
  cohort_runtime_options options = COHORT_RUNTIME_DEFAULTS;
  if (rank == 1) options.size = 0;
  FAILS_ON_ALL(cohort_runtime_create(MPI_COMM_WORLD, &options, &second), argument, remote,
               "options.size is 0");
  FAILS(cohort_runtime_create(MPI_COMM_NULL, NULL, &second), argument, "MPI_COMM_NULL");
  CHECK(!blobs && !group && !memory && !second);
}

static void a_rank_that_never_comes(void) {
  cohort_runtime* hasty = NULL;
  cohort_group* group = NULL;
  cohort_runtime_options options = COHORT_RUNTIME_DEFAULTS;
  options.timeout = 1.5;
  OK(cohort_barrier(world, NULL));
  OK(cohort_runtime_create(MPI_COMM_WORLD, &options, &hasty));
  OK(cohort_runtime_world(hasty, &group));
  if (rank != 1) {
    FAILS(cohort_barrier(group, NULL), COHORT_ERROR_TIMEOUT, "rank 1");
    CHECK(cohort_last_error_rank() == 1);
  }
  OK(cohort_barrier(world, NULL));
  OK(cohort_destroy(group));
  OK(cohort_destroy(hasty));
}

/* Adam makes room for its moments before it reads anything. */
static void more_memory_than_there_is(void) {
  double value = 0;
  const cohort_array vast = DOUBLES(&value, INT64_C(1) << 56);
  cohort_optimizer* adam = NULL;
  OK(cohort_adam_create(&vast, 1, NULL, &adam));
  FAILS(cohort_optimizer_step(adam, &vast, 1), COHORT_ERROR_MEMORY, "cannot allocate");
  OK(cohort_destroy(adam));
}

void test_errors(void) {
  more_memory_than_there_is();
  handles();
  each_thread_has_its_error();
  arrays_that_are_bad_on_one_rank();
  other_arguments_that_are_bad_on_one_rank();
  a_rank_that_never_comes();
  FAILS(cohort_cuda_set_device(4096),
        cohort_cuda_device_count() > 0 ? argument : COHORT_ERROR_DEVICE, "GPU");
}
