#include <pthread.h>

#include "checks.h"

/* y = 2 u[0] - u[1] + 3 v + 1, which a model without hidden layers can learn exactly. */
static const char description[] =
    "{\"inputs\": [{\"name\": \"u\", \"shape\": 2, \"standardize\": \"element\"}, {\"name\": "
    "\"v\"}],"
    " \"outputs\": [{\"name\": \"y\"}], \"model\": {\"hidden\": []},"
    " \"optimizer\": {\"kind\": \"sgd\", \"lr\": 0.3}}";

enum { n = 12, steps = 150 };
static double u[2][n], y[n];
static float v[n];
static cohort_samples inputs[2], targets;
static cohort_predictor* predictor;

static void make_samples(void) {
  for (int i = 0; i < n; ++i) {
    u[0][i] = sin(i + rank), u[1][i] = cos(2 * i - rank), v[i] = (float)sin(5 * i);
    y[i] = 2 * u[0][i] - u[1][i] + 3 * v[i] + 1;
  }
  inputs[0] = (cohort_samples){cohort_matrix(u, COHORT_FLOAT64, 2, n), -1};
  inputs[1] = (cohort_samples){cohort_vector(v, COHORT_FLOAT32, n), 0};
  targets = (cohort_samples){DOUBLES(y, n), 0};
}

static void* predict_often(void* unused) {
  const int64_t before = allocations_and_locks();
  for (int i = 0; i < 200; ++i) {
    const double point[] = {i * 0.01, 0.5, -0.25};
    double result = 0, seed = 2, slopes[3] = {0};
    const cohort_samples in[] = {{DOUBLES(point, 2), COHORT_ONE_SAMPLE},
                                 {DOUBLES(point + 2, 1), 0}};
    const cohort_samples out = {DOUBLES(&result, 1), 0}, by_out = {DOUBLES(&seed, 1), 0};
    const cohort_samples by_in[] = {{DOUBLES(slopes, 2), COHORT_ONE_SAMPLE},
                                    {DOUBLES(slopes + 2, 1), 0}};
    OK(cohort_predictor_predict(predictor, in, 2, &out, 1));
    CHECK_NEAR(result, 2 * point[0] - 0.25, 1e-3);
    OK(cohort_predictor_predict_with_gradient(predictor, in, 2, &out, i % 2, &by_out, 1, by_in, 2));
    CHECK(fabs(slopes[0] - 4) + fabs(slopes[1] + 2) + fabs(slopes[2] - 6) < 1e-2);
  }
  CHECK(allocations_and_locks() == before);
  return unused;
}

static void refusals_reach_all(cohort_trainer* trainer) {
  cohort_trainer* other = NULL;
  FAILS(cohort_trainer_create_in_group(world,
                                       "{\"inputs\": [{\"name\": \"x\"}], \"outputs\": "
                                       "[{\"name\": \"y\"}], \"los\": \"mse\"}",
                                       &other),
        COHORT_ERROR_ARGUMENT, "los");
  CHECK(cohort_trainer_create(MPI_COMM_WORLD, "//run{3}/no-such-file.json", &other) != COHORT_OK);
  CHECK(strstr(cohort_last_error(), "run{3}/no-such-file.json"));
  CHECK(strstr(cohort_last_error(), "No such file"));
  const char* const texts[] = {"\n {\"los\": 1}", "// a\n{\"los\": 1}", "/**/{\"los\": 1}"};
  for (int i = 0; i < 3; ++i) {
    CHECK(cohort_trainer_create_in_group(world, texts[i], &other) == COHORT_ERROR_ARGUMENT);
    CHECK(!strstr(cohort_last_error(), "No such file"));
  }
  FAILS_ON_ALL(cohort_trainer_create(MPI_COMM_WORLD, rank == 1 ? NULL : description, &other),
               COHORT_ERROR_ARGUMENT, COHORT_ERROR_MISMATCH, "description is NULL");
  FAILS_ON_ALL(cohort_trainer_train(trainer, rank == 1 ? NULL : inputs, 2, &targets, 1, NULL),
               COHORT_ERROR_ARGUMENT, COHORT_ERROR_REMOTE, "inputs is NULL");
  cohort_samples bad[] = {inputs[0], inputs[1]};
  if (rank == 1) bad[1].array.dtype = 77;
  FAILS_ON_ALL(cohort_trainer_train(trainer, bad, 2, &targets, 1, NULL), COHORT_ERROR_ARGUMENT,
               COHORT_ERROR_REMOTE, "inputs[1]: its dtype is 77");
  CHECK(cohort_trainer_save(trainer, NULL) != COHORT_OK);
  CHECK(cohort_trainer_load(trainer, NULL) != COHORT_OK);
  FAILS_ON_ALL(cohort_trainer_publish(rank == 1 ? NULL : trainer, world, 0), COHORT_ERROR_HANDLE,
               COHORT_ERROR_MISMATCH, "handle is null");
}

static void check_fields(cohort_fields fields) {
  CHECK(fields.input_count == 2 && fields.output_count == 1);
  CHECK(strcmp(fields.inputs[1].name, "v") == 0 && strcmp(fields.outputs[0].name, "y") == 0);
  CHECK(fields.inputs[0].ndim == 1 && fields.inputs[0].shape[0] == 2);
  CHECK(fields.inputs[1].ndim == 0 && fields.inputs[1].dtype == COHORT_FLOAT32);
}

static void exported_model_runs_on_a_grid(const cohort_trainer* trainer, const char* directory) {
  char path[4096];
  snprintf(path, sizeof path, "%s/exported-%d.onnx", directory, rank);
  OK(cohort_trainer_export_onnx(trainer, path));
  OK(cohort_predictor_create(path, NULL, &predictor));
  cohort_fields fields;
  OK(cohort_trainer_fields(trainer, &fields));
  check_fields(fields);
  const char *engine = NULL, *reason = NULL;
  OK(cohort_predictor_fields(predictor, &fields));
  OK(cohort_predictor_engine(predictor, &engine, &reason));
  OK(cohort_predictor_load(predictor, path));
  check_fields(fields);
  CHECK(strcmp(engine, "native") == 0 && strstr(reason, "float32"));

  double predicted[n];
  const int64_t shape[] = {2, 3, 4};
  const int last_two[] = {1, 2};
  cohort_samples grid[] = {
      {cohort_ndarray(u, COHORT_FLOAT64, 3, shape, NULL), cohort_sample_dims(last_two, 2)},
      inputs[1]};
  const cohort_samples output = {DOUBLES(predicted, n), 0};
  OK(cohort_predictor_predict(predictor, grid, 2, &output, 1));
  for (int i = 0; i < n; ++i) CHECK_NEAR(predicted[i], y[i], 1e-3);

  grid[0].sample_dim = cohort_sample_dims(NULL, 2);
  FAILS(cohort_predictor_predict(predictor, grid, 2, &output, 1), COHORT_ERROR_ARGUMENT,
        "cohort_predictor_predict: input 'u' has the shape [2], but its array is float64[2, 3, 4]");
  grid[0] = (cohort_samples){DOUBLES(u[0], 2), 0};
  FAILS(cohort_predictor_predict(predictor, grid, 2, &output, 1), COHORT_ERROR_ARGUMENT,
        "say COHORT_ONE_SAMPLE");
  FAILS(cohort_predictor_fields(predictor, NULL), COHORT_ERROR_ARGUMENT, "fields is NULL");
  OK(cohort_destroy(predictor));
}

void test_surrogate(const char* directory) {
  char path[4096];
  snprintf(path, sizeof path, "%s/surrogate", directory);
  make_samples();
  cohort_trainer *trainer = NULL, *resumed = NULL;
  double loss = 0, again = -1, predicted[n];
  const cohort_samples outputs = {DOUBLES(predicted, n), 0};
  int64_t count = 0;

  OK(cohort_trainer_create(MPI_COMM_WORLD, description, &trainer));
  OK(cohort_trainer_fit_standardization(trainer, inputs, 2, NULL, 0));
  OK(cohort_trainer_train(trainer, inputs, 2, &targets, 1, &loss));
  CHECK(loss > 1);
  refusals_reach_all(trainer);
  /* The rest on the same loss, differentiated here. */
  for (int step = 1; step < steps; ++step) {
    OK(cohort_trainer_predict(trainer, inputs, 2, &outputs, 1));
    for (int i = 0; i < n; ++i) predicted[i] = 2 * (predicted[i] - y[i]);
    OK(cohort_trainer_train_with_gradient(trainer, inputs, 2, &outputs, 1));
  }
  OK(cohort_trainer_evaluate(trainer, inputs, 2, &targets, 1, &loss));
  CHECK(loss < 1e-8);

  OK(cohort_trainer_save(trainer, path));
  OK(cohort_trainer_create_in_group(world, description, &resumed));
  OK(cohort_trainer_load(resumed, path));
  OK(cohort_trainer_evaluate(resumed, inputs, 2, &targets, 1, &again));
  OK(cohort_trainer_step_count(resumed, &count));
  CHECK(again == loss && count == steps);
  double lr = 0;
  OK(cohort_trainer_set_lr(resumed, 0.125));
  CHECK(cohort_trainer_set_lr(resumed, rank == 1 ? -1 : 0.5) != COHORT_OK);
  OK(cohort_trainer_lr(resumed, &lr));
  CHECK(lr == 0.125);

  exported_model_runs_on_a_grid(trainer, directory);

  /* Each way to get weights, followed by threads. */
  for (int way = 0; way < 4; ++way) {
    const int64_t before = allocations_and_locks();
    OK(cohort_predictor_create(way == 0 ? path : NULL, NULL, &predictor));
    CHECK(before < 0 || allocations_and_locks() > before);
    if (way > 0) {
      FAILS(
          cohort_predictor_predict(predictor, inputs, 2, &outputs, 1), COHORT_ERROR_STATE,
          "cohort_predictor_predict: the predictor has no weights yet; call cohort_predictor_load");
    }
    if (way == 1) OK(cohort_predictor_load(predictor, path));
    if (way == 2 || (way == 3 && rank == 1)) OK(cohort_predictor_update(predictor, trainer));
    if (way == 3 && rank == 1) OK(cohort_trainer_publish(trainer, world, 1));
    if (way == 3 && rank != 1) OK(cohort_predictor_receive(predictor, world, 1));
    OK(cohort_predictor_step_count(predictor, &count));
    CHECK(count == steps);

    pthread_t threads[3];
    for (int i = 0; i < 3; ++i) CHECK(pthread_create(&threads[i], NULL, predict_often, NULL) == 0);
    for (int i = 0; i < 3; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
    OK(cohort_destroy(predictor));
  }
  if (allocations_and_locks() < 0) puts("skipped: counting allocations, under a sanitizer");
  OK(cohort_destroy(trainer));
  OK(cohort_destroy(resumed));
}
