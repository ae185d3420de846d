#define _POSIX_C_SOURCE 200809L

#include <signal.h>

#include "checks.h"

static void reducer_weighs_samples(void) {
  float bias = 0;
  double spaced[4] = {0, -1, 0, -1};
  const int64_t two = 2;
  const cohort_array gradients[] = {cohort_vector(&bias, COHORT_FLOAT32, 1),
                                    cohort_ndarray(spaced, COHORT_FLOAT64, 1, &two, &two)};
  cohort_reducer_options options = COHORT_REDUCER_DEFAULTS;
  options.bucket_bytes = options.first_bucket_bytes = 4;
  cohort_reducer* reducer = NULL;
  OK(cohort_reducer_create(world, gradients, 2, &options, &reducer));

  /* Rank r has r samples with the gradient r. What rank 0 holds must not count. */
  const double mean = (2.0 * size - 1) / 3;
  for (int pass = 0; pass < 3; ++pass) {
    bias = (float)(spaced[0] = spaced[2] = rank == 0 ? NAN : rank);
    OK(cohort_reducer_begin(reducer, rank));
    if (pass != rank) OK(cohort_reducer_submit(reducer, pass % 2));
    OK(cohort_reducer_finish(reducer));
    CHECK_NEAR(bias, mean, 1e-6);
    CHECK_NEAR(spaced[2], mean, 1e-14);
    CHECK(spaced[1] == -1 && spaced[3] == -1);
  }

  spaced[0] = 8;
  OK(cohort_reducer_begin_local(reducer, 1));
  OK(cohort_reducer_finish(reducer));
  spaced[0] = 4;
  OK(cohort_reducer_begin(reducer, 3));
  OK(cohort_reducer_finish(reducer));
  CHECK_NEAR(spaced[0], 5, 1e-14);
  OK(cohort_reducer_begin(reducer, 0));
  OK(cohort_reducer_finish(reducer));
  CHECK(spaced[0] == 0);

  /* The rank that fails does not go on to finish, and the next pass works. */
  const char* const words[] = {"sample count is -5", "no gradients[2]", "diverged"};
  for (int kind = 0; kind < 3; ++kind) {
    spaced[0] = rank;
    if (rank != 1) {
      OK(cohort_reducer_begin(reducer, 1));
      FAILS(cohort_reducer_finish(reducer), COHORT_ERROR_REMOTE, words[kind]);
    } else if (kind == 0) {
      FAILS(cohort_reducer_begin(reducer, -5), COHORT_ERROR_ARGUMENT, words[kind]);
    } else {
      OK(cohort_reducer_begin(reducer, 1));
      if (kind == 1) FAILS(cohort_reducer_submit(reducer, 2), COHORT_ERROR_ARGUMENT, words[kind]);
      if (kind == 2) OK(cohort_reducer_fail(reducer, words[kind]));
    }
    FAILS(cohort_reducer_finish(reducer), COHORT_ERROR_STATE, "no pass");
    OK(cohort_reducer_begin(reducer, COHORT_UNCOUNTED));
    OK(cohort_reducer_finish(reducer));
    CHECK_NEAR(spaced[0], (size - 1) / 2.0, 1e-14);
  }
  OK(cohort_destroy(reducer));

  options.compression = rank == 1 ? COHORT_INT8 : COHORT_BFLOAT16;
  FAILS_ON_ALL(cohort_reducer_create(world, gradients, 1, &options, &reducer),
               COHORT_ERROR_ARGUMENT, COHORT_ERROR_MISMATCH, "compression is 2");
  options.compression = COHORT_BFLOAT16;
  OK(cohort_reducer_create(world, gradients, 1, &options, &reducer));
  bias = 1.0001f;
  OK(cohort_reducer_begin(reducer, COHORT_UNCOUNTED));
  OK(cohort_reducer_finish(reducer));
  CHECK(fabs(bias - 1.0001) > 5e-5 && fabs(bias - 1) < 0.02);
  OK(cohort_destroy(reducer));
}

static void a_local_pass_left_open_fails_on_all(void) {
  double value = rank;
  const cohort_array gradient = DOUBLES(&value, 1);
  cohort_reducer* reducer = NULL;
  OK(cohort_reducer_create(world, &gradient, 1, NULL, &reducer));
  if (rank == 1) {
    OK(cohort_reducer_begin_local(reducer, 1));
    FAILS(cohort_reducer_begin(reducer, 1), COHORT_ERROR_STATE, "a pass is under way");
  } else {
    OK(cohort_reducer_begin(reducer, 1));
    FAILS(cohort_reducer_finish(reducer), COHORT_ERROR_REMOTE, "a pass is under way");
  }
  OK(cohort_reducer_begin(reducer, 1));
  OK(cohort_reducer_finish(reducer));
  CHECK_NEAR(value, (size - 1) / 2.0, 1e-14);
  OK(cohort_destroy(reducer));
}

static void gradients_are_computed_in_the_buckets(void) {
  double weights[2][3] = {{7}}, bias = 7;
  const cohort_array like[] = {cohort_matrix(weights, COHORT_FLOAT64, 2, 3), DOUBLES(&bias, 1)};
  cohort_reducer_options options = COHORT_REDUCER_DEFAULTS;
  options.bucket_bytes = options.first_bucket_bytes = 4;
  options.gradient_as_bucket_view = rank == 1;
  cohort_reducer* reducer = NULL;
  FAILS(cohort_reducer_create(world, like, 2, &options, &reducer), COHORT_ERROR_MISMATCH,
        "gradient_as_bucket_view = true");
  options.gradient_as_bucket_view = true;
  OK(cohort_reducer_create(world, like, 2, &options, &reducer));
  cohort_array first, second;
  FAILS(cohort_reducer_gradient(reducer, 2, &first), COHORT_ERROR_ARGUMENT, "no gradients[2]");
  OK(cohort_reducer_gradient(reducer, 0, &first));
  OK(cohort_reducer_gradient(reducer, 1, &second));
  CHECK(first.dtype == COHORT_FLOAT64 && first.ndim == 2 && first.shape[0] == 2);
  CHECK(first.strides[0] == 3 && first.strides[1] == 1 && first.device == COHORT_CPU);
  double *const by_weights = first.data, *const by_bias = second.data;
  CHECK(by_weights[0] == 0 && *by_bias == 0);
  FAILS(cohort_reducer_begin_local(reducer, 1), COHORT_ERROR_STATE, "no local passes");

  /* Submitted in the order that would make another reducer move its buckets. Pass 2 fails once a
   * bucket is under way, which must not touch what is computed for pass 3. */
  const double mean = (2.0 * size - 1) / 3;
  for (int pass = 0; pass < 4; ++pass) {
    *by_bias = by_weights[5] = rank == 0 ? NAN : rank + pass;
    OK(cohort_reducer_begin(reducer, rank));
    OK(cohort_reducer_submit(reducer, pass == 2));
    if (pass != 2) {
      OK(cohort_reducer_finish(reducer));
      CHECK_NEAR(by_weights[5], mean + pass, 1e-14);
      CHECK_NEAR(*by_bias, mean + pass, 1e-14);
    } else if (rank == 1) {
      OK(cohort_reducer_fail(reducer, "diverged"));
    } else {
      FAILS(cohort_reducer_finish(reducer), COHORT_ERROR_REMOTE, "diverged");
    }
  }
  CHECK(weights[0][0] == 7 && weights[1][2] == 0 && bias == 7);
  OK(cohort_destroy(reducer));
}

static double parameter;

/* Takes two steps from 1, with the gradients 2 and 0.5, and ends the optimizer. */
static double after_two_steps(cohort_optimizer* optimizer) {
  parameter = 1;
  for (double gradient = 2; gradient >= 0.5; gradient /= 4) {
    const cohort_array array = DOUBLES(&gradient, 1);
    OK(cohort_optimizer_step(optimizer, &array, 1));
  }
  OK(cohort_destroy(optimizer));
  return parameter;
}

/* The same by the published rule. `decay` is added to the gradient, and `shrink` is AdamW's. */
static double adam_rule(cohort_adam_options o, double decay, double shrink) {
  double p = 1, m = 0, v = 0, most = 0;
  for (int t = 1; t <= 2; ++t) {
    const double g = (o.maximize ? -1 : 1) * (t == 1 ? 2 : 0.5) + decay * p;
    m = o.beta1 * m + (1 - o.beta1) * g;
    v = o.beta2 * v + (1 - o.beta2) * g * g;
    most = o.amsgrad ? fmax(most, v) : v;
    p -= o.lr * shrink * p;
    p -= o.lr * m / (1 - pow(o.beta1, t)) / (sqrt(most / (1 - pow(o.beta2, t))) + o.eps);
  }
  return p;
}

static void optimizers_obey_their_options(void) {
  const cohort_array p = DOUBLES(&parameter, 1);
  cohort_optimizer* optimizer = NULL;

  cohort_sgd_options sgd = COHORT_SGD_DEFAULTS;
  sgd.lr = 0.1, sgd.momentum = 0.5, sgd.dampening = 0.25, sgd.weight_decay = 2;
  OK(cohort_sgd_create(&p, 1, &sgd, &optimizer));
  CHECK_NEAR(after_two_steps(optimizer), 0.6 - 0.1 * (0.5 * 4 + 0.75 * 1.7), 1e-14);
  sgd.nesterov = true;
  FAILS(cohort_sgd_create(&p, 1, &sgd, &optimizer), COHORT_ERROR_ARGUMENT, "esterov");

  const cohort_adam_options usual = {0, 1e-3, 0.9, 0.999, 1e-8, 0, false, false};
  cohort_adam_options odd = {sizeof odd, 0.1, 0.7, 0.5, 0.01, 0.2, true, false};
  OK(cohort_adam_create(&p, 1, NULL, &optimizer));
  CHECK_NEAR(after_two_steps(optimizer), adam_rule(usual, 0, 0), 1e-14);
  OK(cohort_adamw_create(&p, 1, NULL, &optimizer));
  CHECK_NEAR(after_two_steps(optimizer), adam_rule(usual, 0, 1e-2), 1e-14);
  OK(cohort_adam_create(&p, 1, &odd, &optimizer));
  CHECK_NEAR(after_two_steps(optimizer), adam_rule(odd, 0.2, 0), 1e-14);
  odd.amsgrad = false, odd.maximize = true;
  OK(cohort_adamw_create(&p, 1, &odd, &optimizer));
  CHECK_NEAR(after_two_steps(optimizer), adam_rule(odd, 0, 0.2), 1e-14);

  cohort_adagrad_options adagrad = COHORT_ADAGRAD_DEFAULTS;
  adagrad.lr_decay = 1, adagrad.initial_accumulator_value = 5;
  OK(cohort_adagrad_create(&p, 1, &adagrad, &optimizer));
  CHECK_NEAR(after_two_steps(optimizer), 1 - 0.01 * 2 / 3 - 0.005 * 0.5 / sqrt(9.25), 1e-12);
}

static void steps_skip_clip_and_refuse(void) {
  float first = 1, first_gradient = 3;
  double second = 1, second_gradient = 4, value = 0;
  const cohort_array parameters[] = {cohort_vector(&first, COHORT_FLOAT32, 1), DOUBLES(&second, 1)};
  cohort_array gradients[] = {cohort_vector(&first_gradient, COHORT_FLOAT32, 1),
                              DOUBLES(&second_gradient, 1)};
  OK(cohort_clip_grad_norm(gradients, 2, 1, &value));
  CHECK(value == 5);
  CHECK_NEAR(second_gradient, 0.8, 1e-6);

  cohort_optimizer* optimizer = NULL;
  OK(cohort_sgd_create(parameters, 2, NULL, &optimizer));
  OK(cohort_optimizer_set_lr(optimizer, 0.5));
  OK(cohort_optimizer_lr(optimizer, &value));
  CHECK(value == 0.5);
  FAILS(cohort_optimizer_step(optimizer, gradients, 1), COHORT_ERROR_ARGUMENT, "1 gradients for 2");
  gradients[1] = cohort_on_gpu(gradients[1], NULL);
  FAILS(cohort_optimizer_step(optimizer, gradients, 2), COHORT_ERROR_ARGUMENT, "another device");
  gradients[1] = cohort_no_array();
  OK(cohort_optimizer_step(optimizer, gradients, 2));
  CHECK_NEAR(first, 0.7, 1e-6);
  CHECK(second == 1);
  OK(cohort_destroy(optimizer));
}

/* Trains until step 6 from the last checkpoint, if there is one, and saves after step 3. */
static double train_from_checkpoint(const char* directory, int expected_step) {
  double weight = 5, gradient = 0;
  int step = 0, own = expected_step == 0 ? rank : -1;
  const cohort_array weights = DOUBLES(&weight, 1), gradients = DOUBLES(&gradient, 1);
  cohort_reducer* reducer = NULL;
  cohort_optimizer* optimizer = NULL;
  cohort_checkpointer* checkpointer = NULL;
  OK(cohort_reducer_create(world, &gradients, 1, NULL, &reducer));
  OK(cohort_adam_create(&weights, 1, NULL, &optimizer));
  OK(cohort_checkpointer_create(world, directory, NULL, &checkpointer));
  OK(cohort_checkpointer_add_array(checkpointer, "weight", weights, COHORT_REPLICATED));
  OK(cohort_checkpointer_add_array(checkpointer, "step", INTS(&step, 1), COHORT_REPLICATED));
  OK(cohort_checkpointer_add_array(checkpointer, "own", INTS(&own, 1), COHORT_PER_RANK));
  OK(cohort_checkpointer_add_optimizer(checkpointer, "adam", optimizer, COHORT_REPLICATED));
  OK(cohort_checkpointer_add_reducer(checkpointer, "reducer", reducer, COHORT_REPLICATED));

  bool found = false;
  OK(cohort_checkpointer_load_latest(checkpointer, &found));
  CHECK(found == (expected_step > 0) && step == expected_step && own == rank);
  while (step < 6) {
    gradient = weight * step - rank;
    OK(cohort_reducer_begin(reducer, rank + 1));
    OK(cohort_reducer_finish(reducer));
    OK(cohort_optimizer_step(optimizer, &gradients, 1));
    if (++step == 3) OK(cohort_checkpointer_save(checkpointer, "three"));
  }
  const double result = weight;

  weight = NAN;
  FAILS(cohort_checkpointer_save(checkpointer, "three"), COHORT_ERROR_STATE, "has diverged");
  cohort_save_options anyway = COHORT_SAVE_DEFAULTS;
  anyway.allow_divergence = anyway.pin = true;
  OK(cohort_checkpointer_save_with_options(checkpointer, "wreck", &anyway));
  weight = 0;
  OK(cohort_checkpointer_load(checkpointer, "wreck"));
  CHECK(isnan(weight) && cohort_checkpointer_remove(checkpointer, "wreck") != COHORT_OK);
  OK(cohort_checkpointer_unpin(checkpointer, "wreck"));
  OK(cohort_checkpointer_remove(checkpointer, "wreck"));
  anyway.size -= rank == 1;
  FAILS_ON_ALL(cohort_checkpointer_save_with_options(checkpointer, "wreck", &anyway),
               COHORT_ERROR_ARGUMENT, COHORT_ERROR_MISMATCH, "options.size");
  weight = rank;
  if (size > 1)
    FAILS(cohort_checkpointer_save(checkpointer, "three"), COHORT_ERROR_MISMATCH, "drifted apart");

  OK(cohort_destroy(reducer));
  OK(cohort_destroy(optimizer));
  FAILS(cohort_checkpointer_load(checkpointer, "four"), COHORT_ERROR_IO, "four");
  CHECK(cohort_checkpointer_save(checkpointer, rank == 1 ? NULL : "six") != COHORT_OK);
  OK(cohort_checkpointer_load(checkpointer, "three"));
  CHECK(step == 3);
  OK(cohort_destroy(checkpointer));
  return result;
}

static void check_tags(const cohort_checkpointer* checkpointer, const char* expected) {
  cohort_blobs* tags = NULL;
  const cohort_blob* list = NULL;
  int64_t count = 0;
  OK(cohort_checkpointer_list(checkpointer, &tags));
  OK(cohort_blobs_get(tags, &list, &count));
  char joined[16] = "";
  for (int64_t i = 0; i < count; ++i) strcat(joined, list[i].data);
  CHECK(strcmp(joined, expected) == 0);
  OK(cohort_destroy(tags));
}

static void pins_outlast_pruning(const char* parent) {
  char directory[4096];
  snprintf(directory, sizeof directory, "%s/pins", parent);
  cohort_checkpointer_options options = COHORT_CHECKPOINTER_DEFAULTS;
  options.keep_last = 1;
  cohort_checkpointer* checkpointer = NULL;
  OK(cohort_checkpointer_create(world, directory, &options, &checkpointer));
  check_tags(checkpointer, "");
  OK(cohort_checkpointer_save(checkpointer, "z"));
  OK(cohort_checkpointer_pin(checkpointer, "z"));
  OK(cohort_checkpointer_save(checkpointer, "a"));
  OK(cohort_checkpointer_save(checkpointer, "b"));
  check_tags(checkpointer, "zb");
  CHECK(cohort_checkpointer_remove(checkpointer, "z") != COHORT_OK);
  FAILS(cohort_checkpointer_pin(checkpointer, "missing"), COHORT_ERROR_IO, "missing");
  cohort_blobs* tags = NULL;
  CHECK(cohort_checkpointer_list(checkpointer, rank == 1 ? NULL : &tags) != COHORT_OK && !tags);
  OK(cohort_checkpointer_unpin(checkpointer, "z"));
  OK(cohort_checkpointer_remove(checkpointer, "z"));
  check_tags(checkpointer, "b");
  OK(cohort_destroy(checkpointer));
}

static void all_ranks_stop_together(void) {
  cohort_stop* stop = NULL;
  FAILS(cohort_stop_create((int[]){SIGKILL}, 1, &stop), COHORT_ERROR_ARGUMENT,
        "cohort_stop_create");
  OK(cohort_stop_create((int[]){SIGUSR1}, 1, &stop));
  for (int step = 0; step < 4; ++step) {
    if (step == 1 && rank == 1) raise(SIGUSR1);
    if (step == 2) OK(cohort_stop_reset(stop));
    if (step == 3 && rank == 0) OK(cohort_stop_raise(stop));
    bool stopping = false;
    OK(cohort_stop_agree(stop, world, &stopping));
    CHECK(stopping == (step % 2 == 1));
  }
  bool stopping = false;
  FAILS_ON_ALL(cohort_stop_agree(rank == 1 ? NULL : stop, world, &stopping), COHORT_ERROR_HANDLE,
               COHORT_ERROR_MISMATCH, "cohort_stop handle is null");
  OK(cohort_destroy(stop));
}

void test_training(const char* directory) {
  reducer_weighs_samples();
  a_local_pass_left_open_fails_on_all();
  gradients_are_computed_in_the_buckets();
  optimizers_obey_their_options();
  steps_skip_clip_and_refuse();
  char path[4096];
  snprintf(path, sizeof path, "%s/adjoint", directory);
  const double uninterrupted = train_from_checkpoint(path, 0);
  CHECK(train_from_checkpoint(path, 3) == uninterrupted);
  pins_outlast_pruning(directory);
  all_ranks_stop_together();
}
