#include <complex.h>

#include "checks.h"

void test_groups(void) {
  int value = -2;
  cohort_group *half = NULL, *pair = NULL, *copy = NULL, *adopted = NULL;
  OK(cohort_group_split(world, rank % 2, -rank, &half));
  OK(cohort_group_size(half, &value));
  CHECK(value == (size + 1 - rank % 2) / 2);
  OK(cohort_group_translate(half, value - 1, world, &value));
  CHECK(value == rank % 2);
  OK(cohort_group_translate(world, 1 - rank % 2, half, &value));
  CHECK(value == -1);

  const int members[] = {1, 0};
  OK(cohort_group_subgroup(world, members, 2, &pair));
  CHECK((pair != NULL) == (rank < 2));
  if (pair) OK(cohort_group_rank(pair, &value));
  CHECK(!pair || value == 1 - rank);

  int local_size = 0;
  OK(cohort_group_duplicate(world, &copy));
  OK(cohort_group_local_rank(copy, &value));
  OK(cohort_group_local_size(copy, &local_size));
  CHECK(value == rank && local_size == size);

  MPI_Comm comm, again;
  MPI_Fint handle;
  OK(cohort_group_mpi_comm(half, &comm));
  OK(cohort_comm_to_fortran(comm, &handle));
  OK(cohort_comm_from_fortran(handle, &again));
  CHECK(again == comm);
  OK(cohort_runtime_group(runtime, again, &adopted));
  int by_mpi = rank, by_cohort = rank;
  MPI_Allreduce(MPI_IN_PLACE, &by_mpi, 1, MPI_INT, MPI_MIN, comm);
  OK(cohort_all_reduce(adopted, INTS(&by_cohort, 1), COHORT_MIN, NULL));
  CHECK(by_mpi == rank % 2 && by_cohort == by_mpi);

  void* const handles[] = {half, pair, copy, adopted};
  for (int i = 0; i < 4; ++i) OK(cohort_destroy(handles[i]));
}

/* Each test below runs twice: blocking, and through this future. */
static cohort_future** future;

#define DONE(call)                              \
  do {                                          \
    OK(call);                                   \
    if (future) OK(cohort_wait(*future, NULL)); \
  } while (0)

static int triangle(int n) { return n * (n + 1) / 2; }

static void in_place(void) {
  DONE(cohort_barrier(world, future));

  /* The middle column, from the bottom up. */
  double matrix[3][3] = {{-1, rank, -1}, {-1, 2 * rank, -1}, {-1, 3 * rank, -1}};
  const int64_t rows = 3, step = -3;
  DONE(cohort_all_reduce(world, cohort_ndarray(&matrix[2][1], COHORT_FLOAT64, 1, &rows, &step),
                         COHORT_SUM, future));
  for (int i = 0; i < 3; ++i) {
    CHECK(matrix[i][0] == -1 && matrix[i][1] == (i + 1) * triangle(size - 1) && matrix[i][2] == -1);
  }

  float scalar = (float)rank;
  DONE(cohort_reduce(world, cohort_ndarray(&scalar, COHORT_FLOAT32, 0, NULL, NULL), 1, COHORT_MAX,
                     future));
  CHECK(scalar == (rank == 1 ? size - 1 : rank));

  int16_t shorts[2][2] = {{0, 1}, {2, (int16_t)rank}};
  DONE(cohort_broadcast(world, cohort_matrix(shorts, COHORT_INT16, 2, 2), 1, future));
  CHECK(shorts[1][1] == 1);
  DONE(cohort_all_reduce(world, DOUBLES(NULL, 0), COHORT_SUM, future));

  double complex z = rank + I;
  uint64_t wide = (uint64_t)1 << (40 + rank);
  const cohort_array several[] = {cohort_vector(&z, COHORT_COMPLEX128, 1),
                                  cohort_vector(&wide, COHORT_UINT64, 1)};
  DONE(cohort_all_reduce_coalesced(world, several, 2, COHORT_SUM, 0, future));
  CHECK(z == triangle(size - 1) + size * I && wide == (((uint64_t)1 << size) - 1) << 40);
  z = rank, wide = (uint64_t)rank;
  DONE(cohort_broadcast_coalesced(world, several, 2, size - 1, 20, future));
  CHECK(z == size - 1 && wide == (uint64_t)size - 1);
}

static void every_reduction(void) {
  const int expected[] = {
      [COHORT_SUM] = 18,       [COHORT_PRODUCT] = 72,   [COHORT_MIN] = 6,
      [COHORT_MAX] = 12,       [COHORT_AVERAGE] = 9,    [COHORT_BIT_AND] = 4,
      [COHORT_BIT_OR] = 14,    [COHORT_BIT_XOR] = 10,   [COHORT_LOGICAL_AND] = 1,
      [COHORT_LOGICAL_OR] = 1, [COHORT_LOGICAL_XOR] = 0};
  cohort_group* pair = NULL;
  OK(cohort_group_subgroup(world, (int[]){0, 1}, 2, &pair));
  for (cohort_op op = COHORT_SUM; pair && op <= COHORT_LOGICAL_XOR; ++op) {
    int value = 6 * (rank + 1);
    DONE(cohort_all_reduce(pair, INTS(&value, 1), op, future));
    CHECK(value == expected[op]);
  }
  OK(cohort_destroy(pair));
  bool flags[] = {true, rank == 0};
  DONE(cohort_all_reduce(world, cohort_vector(flags, COHORT_BOOL, 2), COHORT_LOGICAL_AND, future));
  CHECK(flags[0] && !flags[1]);
}

static void equal_blocks(void) {
  int mine = 10 + rank, all[most_ranks] = {0}, each[most_ranks];
  const cohort_array at_root = rank == 1 ? INTS(all, size) : cohort_no_array();
  DONE(cohort_gather(world, INTS(&mine, 1), at_root, 1, future));
  for (int r = 0; r < size; ++r) CHECK(all[r]++ == (rank == 1 ? 10 + r : 0));
  DONE(cohort_scatter(world, at_root, INTS(&mine, 1), 1, future));
  CHECK(mine == 11 + rank);
  DONE(cohort_all_gather(world, INTS(&mine, 1), INTS(all, size), future));
  for (int r = 0; r < size; ++r) CHECK(all[r] == 11 + r);
  DONE(cohort_reduce_scatter(world, INTS(all, size), INTS(&mine, 1), COHORT_SUM, future));
  CHECK(mine == size * (11 + rank));
  for (int r = 0; r < size; ++r) each[r] = 10 * rank + r;
  DONE(cohort_all_to_all(world, INTS(each, size), INTS(all, size), future));
  for (int r = 0; r < size; ++r) CHECK(all[r] == 10 * r + rank);
}

/* Rank r has r elements, so the first has none. */
static void unequal_blocks(void) {
  enum { room = most_ranks * most_ranks };
  int mine[most_ranks], all[room] = {0}, from_each[room], counts[most_ranks];
  int64_t own_counts[most_ranks];
  for (int r = 0; r < size; ++r) mine[r] = rank, counts[r] = r, own_counts[r] = rank;
  const cohort_array own = INTS(mine, rank), whole = INTS(all, triangle(size - 1));
  const cohort_array root_whole = rank == 0 ? whole : cohort_no_array();
  const cohort_array root_counts = rank == 0 ? INTS(counts, size) : cohort_no_array();
  const int last = triangle(size - 1) - 1;

  DONE(cohort_gatherv(world, own, root_whole, root_counts, 0, future));
  CHECK(rank != 0 || (all[0] == 1 && all[last] == size - 1));
  for (int i = 0; i <= last; ++i) all[i] *= 2;
  DONE(cohort_scatterv(world, root_whole, own, root_counts, 0, future));
  for (int i = 0; i < rank; ++i) CHECK(mine[i] == 2 * rank);
  DONE(cohort_all_gatherv(world, own, whole, INTS(counts, size), future));
  CHECK(all[0] == 2 && all[last] == 2 * (size - 1));
  DONE(cohort_reduce_scatterv(world, whole, own, INTS(counts, size), COHORT_SUM, future));
  for (int i = 0; i < rank; ++i) CHECK(mine[i] == 2 * rank * size);
  for (int i = 0; i <= last; ++i) all[i] = rank;
  DONE(cohort_all_to_allv(world, whole, INTS(from_each, rank * size), INTS(counts, size),
                          cohort_vector(own_counts, COHORT_INT64, size), future));
  for (int i = 0; i < rank * size; ++i) CHECK(from_each[i] == i / rank);
}

static void waiting_and_cancelling(void) {
  int never = -1, got = -1, index = -2;
  bool ready = true, cancelled = false;
  cohort_future* futures[3] = {NULL, NULL, NULL};
  FAILS(cohort_wait_any(futures, 3, &index), COHORT_ERROR_ARGUMENT, "has none among 3");
  OK(cohort_recv(world, INTS(&never, 1), COHORT_ANY_SOURCE, 20, NULL, &futures[0]));
  OK(cohort_recv(world, INTS(&got, 1), COHORT_ANY_SOURCE, 21, NULL, &futures[2]));
  OK(cohort_wait_for(futures[0], 0.01, &ready));
  CHECK(!ready);
  FAILS(cohort_wait_for(futures[0], NAN, &ready), COHORT_ERROR_ARGUMENT, "not a number");
  OK(cohort_send(world, INTS(&size, 1), (rank + 1) % size, 21, NULL));
  OK(cohort_wait_any(futures, 3, &index));
  CHECK(index == 2 && got == size);
  OK(cohort_wait_for(futures[2], INFINITY, &ready));
  OK(cohort_cancel(futures[2], &cancelled));
  CHECK(ready && !cancelled);
  OK(cohort_wait(futures[2], NULL));
  FAILS(cohort_wait_any(futures, 3, &index), COHORT_ERROR_HANDLE, "destroyed");
  OK(cohort_cancel(futures[0], &cancelled));
  CHECK(cancelled && never == -1);
  FAILS(cohort_wait(futures[0], NULL), COHORT_ERROR_STATE, "cancel");
}

static void a_timeout_for_one_group(void) {
  cohort_group* own = NULL;
  double seconds = 0;
  OK(cohort_group_duplicate(world, &own));
  FAILS(cohort_group_set_timeout(own, 0), COHORT_ERROR_ARGUMENT, "must be positive");
  OK(cohort_group_set_timeout(own, 4000.5));
  OK(cohort_group_timeout(own, &seconds));
  CHECK(seconds == 4000.5);
  OK(cohort_group_timeout(world, &seconds));
  CHECK(seconds != 4000.5);
  OK(cohort_group_set_timeout(own, INFINITY));
  OK(cohort_group_timeout(own, &seconds));
  CHECK(seconds == INFINITY);
  OK(cohort_destroy(own));
}

static void messages(void) {
  const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
  int got = -1, sender = -2;
  bool ready = true;
  cohort_future *receiving = NULL, *sending = NULL;
  OK(cohort_recv(world, INTS(&got, 1), COHORT_ANY_SOURCE, 7, NULL, &receiving));
  OK(cohort_ready(receiving, &ready));
  CHECK(!ready);
  OK(cohort_barrier(world, NULL));
  OK(cohort_send(world, INTS(&rank, 1), next, 7, NULL));
  while (!ready) OK(cohort_ready(receiving, &ready));
  OK(cohort_wait(receiving, &sender));
  CHECK(got == previous && sender == previous);

  OK(cohort_send(world, INTS(&size, 1), previous, 8, &sending));
  OK(cohort_poll());
  OK(cohort_recv(world, INTS(&got, 1), next, 8, &sender, NULL));
  CHECK(got == size && sender == next);
  OK(cohort_wait(sending, &sender));
  CHECK(sender == -1);

  /* Destroying a future waits, so that its array is free afterwards. */
  got = 1;
  OK(cohort_all_reduce(world, INTS(&got, 1), COHORT_SUM, &sending));
  OK(cohort_destroy(sending));
  CHECK(got == size);
}

static void shared_memory(void) {
  enum { count = 100000 };
  void* data = NULL;
  cohort_memory* memory = NULL;
  OK(cohort_allocate_shared(world, COHORT_FLOAT64, count, &data, &memory));
  double* const values = data;
  values[count - 1] = 1;
  OK(cohort_all_reduce(world, DOUBLES(values, count), COHORT_SUM, NULL));
  CHECK(values[0] == 0 && values[count - 1] == size);
  OK(cohort_destroy(memory));
}

void test_collectives(void) {
  cohort_future* pending = NULL;
  for (int round = 0; round < 2; ++round) {
    future = round == 0 ? NULL : &pending;
    in_place();
    every_reduction();
    equal_blocks();
    unequal_blocks();
  }
  messages();
  waiting_and_cancelling();
  a_timeout_for_one_group();
  shared_memory();
}

/* Rank r's blob is the first `length_of(r)` bytes from `bytes + r`: empty, small or large. */
static char bytes[200000];
static int64_t length_of(int r) { return r == 0 ? 0 : r == 1 ? 150000 : r; }
static cohort_blob blob_of(int r) { return (cohort_blob){bytes + r, length_of(r)}; }

/* Checks that these are the blobs of `count` ranks from `first` on, by `step`, and ends them. */
static void expect_blobs(cohort_blobs* received, int count, int first, int step) {
  const cohort_blob* list = NULL;
  int64_t found = -1;
  OK(cohort_blobs_get(received, &list, &found));
  CHECK(found == count);
  for (int i = 0; i < count; ++i) {
    const cohort_blob expected = blob_of(first + i * step);
    CHECK(list[i].size == expected.size && !memcmp(list[i].data, expected.data, expected.size));
  }
  OK(cohort_destroy(received));
}

void test_blobs(void) {
  for (size_t i = 0; i < sizeof bytes; ++i) bytes[i] = (char)(i % 101);
  cohort_blob list[most_ranks];
  for (int r = 0; r < size; ++r) list[r] = blob_of(r);
  const cohort_blob* const root_list = rank == 1 ? list : NULL;
  const int root_count = rank == 1 ? size : 0;
  cohort_blobs* received = NULL;

  OK(cohort_all_gather_object(world, blob_of(rank), &received));
  expect_blobs(received, size, 0, 1);
  OK(cohort_gather_object(world, blob_of(rank), 0, &received));
  expect_blobs(received, rank == 0 ? size : 0, 0, 1);
  OK(cohort_broadcast_object(world, blob_of(rank), 1, &received));
  expect_blobs(received, 1, 1, 0);
  OK(cohort_broadcast_object_list(world, root_list, root_count, 1, &received));
  expect_blobs(received, size, 0, 1);
  OK(cohort_scatter_object_list(world, root_list, root_count, 1, &received));
  expect_blobs(received, 1, rank, 0);
  OK(cohort_all_to_all_object_list(world, list, size, &received));
  expect_blobs(received, size, rank, 0);

  if (rank == 1) OK(cohort_send_object(world, blob_of(1), 0, 3));
  if (rank == 0) {
    int sender = -1;
    OK(cohort_recv_object(world, COHORT_ANY_SOURCE, 3, &sender, &received));
    CHECK(sender == 1);
    expect_blobs(received, 1, 1, 0);
  }
}
