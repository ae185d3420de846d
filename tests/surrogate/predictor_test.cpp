#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

#include <array>

#include <cohort/surrogate/predictor.hpp>

#include "support/tensor_checks.hpp"

#if defined(__has_feature)
#define HAS_FEATURE(feature) __has_feature(feature)
#else
#define HAS_FEATURE(feature) 0
#endif

namespace {
thread_local int allocations = 0;
}

// `new` and Cohort's pool end in these. A sanitizer has its own.
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && \
    !HAS_FEATURE(address_sanitizer) && !HAS_FEATURE(thread_sanitizer)
constexpr bool counts_allocations = true;
extern "C" {
void* __libc_malloc(std::size_t);                 // NOLINT(readability-identifier-naming)
void* __libc_memalign(std::size_t, std::size_t);  // NOLINT(readability-identifier-naming)

void* malloc(std::size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}
}
#else
constexpr bool counts_allocations = false;
#endif

namespace cohort::test {
namespace {

using surrogate::one_sample;
using surrogate::Predictor;
using surrogate::sample_dims;

const char* const fixture = FIXTURE_DIRECTORY "/surrogate/save";

/// Arrays for the fixture's fields, with the same sample many times.
struct Arrays {
  explicit Arrays(std::size_t count) : t(6 * count), p(count, 100200), q(4 * count), rain(count) {
    const std::array sample{271., 285., 290., 279., 266., 283.};
    for (std::size_t i = 0; i < t.size(); ++i) t[i] = sample[i % 6];
  }

  void run(const Predictor& predictor) {
    const View ts(t.data(), {p.size(), 2, 3});
    const View qs(q.data(), {p.size(), 4});
    predictor.predict({{ts, 0}, {p, 0}}, {{qs, 0}, {rain, 0}});
    predictor.predict_with_gradient({{ts, 0}, {p, 0}}, {}, {{qs, 0}, {rain, 0}},
                                    {{View(dt.data(), ts.shape()), 0}, {dp, 0}});
  }

  Values t;
  std::vector<float> p;
  Values q;
  std::vector<float> rain;
  Values dt = t;
  Values dp = Values(p.size());
};

TEST(Predictor, ReadsTheFixtureWithoutMpi) {
  const Predictor predictor(fixture);
  Arrays arrays(1);
  arrays.run(predictor);
  EXPECT_EQ(predictor.step_count(), 20);
  EXPECT_EQ(predictor.description().outputs.back().name, "rain");
  // From tests/fixtures/surrogate/expected.py.
  const Values expected{35.797044, 42.223547, 45.796048, 40.789612};
  EXPECT_THAT(arrays.q, testing::Pointwise(testing::DoubleNear(1e-5), expected));
  EXPECT_NEAR(arrays.rain[0], 0.6919597, 1e-6);
  int started = 1;
  MPI_Initialized(&started);
  EXPECT_EQ(started, 0);
}

TEST(Predictor, NeedsNoHeapAndLittleStackEvenInAThreadsFirstCall) {
  if (!counts_allocations) GTEST_SKIP() << "cannot count allocations in this build";
  const int before_loading = allocations;
  const Predictor predictor(fixture);
  ASSERT_GT(allocations, before_loading);

  struct Worker {
    const Predictor* predictor;
    std::array<Arrays, 3> batches{Arrays(1), Arrays(64), Arrays(4096)};
    std::string stack = std::string(256 << 10, '?');
    const char* frame = nullptr;
    int allocations = -1;
    pthread_t thread{};
  };
  const auto body = [](void* argument) -> void* {
    Worker& self = *static_cast<Worker*>(argument);
    self.frame = static_cast<const char*>(__builtin_frame_address(0));
    const int before = allocations;
    for (Arrays& arrays : self.batches) arrays.run(*self.predictor);
    self.allocations = allocations - before;
    return nullptr;
  };
  // More than there are seats on a small host.
  std::vector<Worker> workers(40, {&predictor});
  for (Worker& worker : workers) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    ASSERT_EQ(pthread_attr_setstack(&attributes, worker.stack.data(), worker.stack.size()), 0);
    ASSERT_EQ(pthread_create(&worker.thread, &attributes, body, &worker), 0);
    pthread_attr_destroy(&attributes);
  }
  Arrays expected(4096);
  expected.run(predictor);
  for (const Worker& worker : workers) {
    pthread_join(worker.thread, nullptr);
    EXPECT_EQ(worker.allocations, 0);
    const char* const deepest = &worker.stack[worker.stack.find_first_not_of('?')];
    EXPECT_LT(worker.frame - deepest, 24 << 10);
    EXPECT_TRUE(worker.batches.back().q == expected.q && worker.batches.back().dt == expected.dt);
  }
}

TEST(Predictor, UpdatesAGridInPlaceWithoutAllocating) {
  constexpr int nx = 37;
  constexpr int ny = 9;
  const Predictor predictor(fixture);
  Arrays expected(1);
  expected.run(predictor);
  // As state(nx + 2, 7, ny) in Fortran: t, and then p. The outputs take the first five levels.
  constexpr int row = nx + 2;
  Values state(ny * 7 * row);
  for (std::size_t i = 0; i < state.size(); ++i) {
    state[i] = i / row % 7 < 6 ? expected.t[i / row % 7] : expected.p[0];
  }
  const View t(&state[1], {ny, 2, 3, nx}, {7 * row, 3 * row, row, 1});
  const View p(&state[1 + 6 * row], {ny, nx}, {7 * row, 1});
  const View q(&state[1], {ny, 4, nx}, {7 * row, row, 1});
  const View rain(&state[1 + 4 * row], p);
  const int before = allocations;
  constexpr int ends = sample_dims(0, -1);
  predictor.predict({{t, ends}, {p, ends}}, {{q, ends}, {rain, ends}});
  EXPECT_EQ(allocations, before);
  for (std::size_t i = 0; i < state.size(); ++i) {
    const std::size_t level = i / row % 7;
    const bool is_halo = i % row == 0 || i % row == row - 1;
    if (level < 4) {
      ASSERT_EQ(state[i], is_halo ? expected.t[level] : expected.q[level]) << i;
    }
  }
}

TEST(Predictor, NeverGuessesWhichDimensionsCountSamples) {
  Arrays arrays(12);
  const Predictor predictor(fixture);
  const auto predict = [&](const Shape& t, int t_dims, const Shape& q, int q_dims) {
    predictor.predict({{View(arrays.t.data(), t), t_dims}, {arrays.p, 0}},
                      {{View(arrays.q.data(), q), q_dims}, {arrays.rain, 0}});
  };
  constexpr int first = sample_dims(0, 1);
  predict({3, 4, 2, 3}, first, {3, 4, 4}, first);
  EXPECT_REFUSED(ArgumentError, predict({3, 4, 2, 3}, first, {3, 4, 4}, 0),
                 "fit with surrogate::sample_dims(0, 1) or surrogate::sample_dims(0, 2)");
  EXPECT_REFUSED(ArgumentError, predict({3, 4, 2, 3}, first, {4, 3, 4}, first),
                 "output 'q' form a grid of [4, 3], but those of input 't' form one of [3, 4]");
  for (const int bad : {sample_dims(0, 0), sample_dims(0, -2), sample_dims(0, 2),
                        sample_dims(0, -3), sample_dims(0, 99)}) {
    EXPECT_REFUSED(ArgumentError, predict({12, 2, 3}, 0, {12, 4}, bad), "each once");
  }
}

TEST(Predictor, RefusesMisuse) {
  Arrays arrays(2);
  Predictor predictor;
  EXPECT_REFUSED(StateError, arrays.run(predictor), "no weights yet");
  EXPECT_REFUSED(ArgumentError, Predictor({.max_threads = -1}), "max_threads");
  predictor.load(fixture);
  const auto predict = [&](const ConstView& t, int dim, const View& q) {
    predictor.predict({{t, dim}, {arrays.p, 0}}, {{q, 0}, {arrays.rain, 0}});
  };
  const View t(arrays.t.data(), {2, 2, 3});
  const View q(arrays.q.data(), {2, 4});
  EXPECT_REFUSED(ArgumentError, predict(t, 3, q), "It would fit with sample_dim 0");
  EXPECT_REFUSED(ArgumentError, predict(t, one_sample, q), "float64[2, 2, 3] as one sample");
  EXPECT_REFUSED(ArgumentError, predict(View(arrays.t.data(), {2, 3}), 0, q),
                 "say surrogate::one_sample");
  EXPECT_REFUSED(ArgumentError, predict(View(nullptr, t), 0, q), "null pointer");
  EXPECT_REFUSED(ArgumentError, predict(t, 0, View(arrays.q.data(), {2, 4}, {0, 1})), "overlap");
  EXPECT_EQ(arrays.q, Values(8));
  Arrays(0).run(predictor);
}

TEST(Predictor, KeepsItsWeightsIfASaveIsMissingOrDamaged) {
  namespace fs = std::filesystem;
  Predictor predictor(fixture);
  Arrays before(1);
  before.run(predictor);
  const fs::path copy =
      fs::temp_directory_path() / ("cohort-predictor-" + std::to_string(getpid()));
  EXPECT_REFUSED(IoError, predictor.load(copy), "there is no surrogate in");
  fs::copy(fixture, copy, fs::copy_options::recursive);
  for (const auto& file : fs::directory_iterator(copy / "surrogate")) {
    if (file.path().extension() != ".json") fs::resize_file(file, file.file_size() / 2);
  }
  EXPECT_THROW(predictor.load(copy), IoError);
  fs::remove_all(copy);
  Arrays after(1);
  after.run(predictor);
  EXPECT_EQ(after.q, before.q);
}

}  // namespace
}  // namespace cohort::test
