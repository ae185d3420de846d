// Seeded random schedules of irregular work must give the weights of a single process.

#include <random>

#include <cohort/cohort.hpp>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

constexpr DType f64 = DType::float64;

/// Has tied, frozen, sparse, narrower, optional and never-used parameters.
struct Model : nn::Module {
  Model() {
    tied.register_parameter("weight", hidden.weight());
    hidden.bias().set_requires_grad(false);
  }

  Tensor operator()(const Tensor& features, const Tensor& tokens, bool branch) const {
    Tensor x = tanh(hidden(features + table(tokens)));
    if (branch) x = x + cast(narrow(cast(x, DType::float32)), f64);
    return tied(x);
  }

  nn::Linear unused = register_module("unused", nn::Linear(2, 2, {.dtype = f64}));
  nn::Linear tied = register_module("tied", nn::Linear(4, 4, {.dtype = f64}));
  nn::Embedding table =
      register_module("table", nn::Embedding(30, 4, {.sparse = true, .dtype = f64}));
  nn::Linear hidden = register_module("hidden", nn::Linear(4, 4, {.dtype = f64}));
  nn::Linear narrow = register_module("narrow", nn::Linear(4, 4));
};

struct Batch {
  Tensor loss_of(const Model& model) const {
    return mean(pow(model(features, tokens, branch) - 1, 2));
  }

  std::int64_t size;
  Tensor features;
  Tensor tokens;
  bool branch;
};

/// Every rank draws every rank's batches, and so can also play the single process.
class Schedule {
 public:
  explicit Schedule(std::uint64_t seed) : engine_(seed) {}

  int below(int bound) { return static_cast<int>(engine_() % bound); }

  Batch batch(std::int64_t size) {
    std::vector<double> features(size * 4);
    std::vector<int> tokens(size);
    for (double& value : features) value = below(200) / 100.0 - 1;
    for (int& token : tokens) token = below(30);
    return {size, Tensor::from(features, {size, 4}), Tensor::from(tokens), below(3) == 0};
  }

 private:
  std::mt19937_64 engine_;
};

/// One reduction's worth of passes, on the distributed model and on the reference.
void accumulate(Schedule& schedule, bool weighted, const DistributedDataParallel& ddp,
                const Model& model, const Model& reference) {
  std::vector<Batch> everyones;
  for (int rank = 0; rank < world().size(); ++rank) {
    // With counts, ranks need not even agree on the number of micro-batches.
    const int passes = weighted ? 1 + schedule.below(3) : 2;
    for (int pass = 0; pass < passes; ++pass) {
      const Batch& batch = everyones.emplace_back(schedule.batch(weighted ? schedule.below(4) : 3));
      if (rank != world().rank()) continue;
      std::optional<DistributedDataParallel::NoSync> local;
      if (pass + 1 < passes) local.emplace(ddp.no_sync());
      if (weighted) ddp.set_sample_count(batch.size);
      ddp.track(batch.loss_of(model)).backward();
    }
  }
  double samples = 0;
  for (const Batch& batch : everyones) samples += static_cast<double>(batch.size);
  for (const Batch& batch : everyones) {
    const double weight =
        weighted ? static_cast<double>(batch.size) / samples : 1.0 / world().size();
    if (batch.size > 0) (batch.loss_of(reference) * weight).backward();
  }
}

TEST(Equivalence, RandomSchedulesGiveTheSingleProcessWeights) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Schedule schedule(seed);
    manual_seed(seed);
    const Model reference;
    manual_seed(seed + 100 * world().rank());
    const Model model;
    const DistributedDataParallel ddp(world(), model,
                                      {.bucket_bytes = std::size_t{1} << schedule.below(11)});
    // Momentum and decay tell an absent gradient, or an untouched row, from a zero one.
    const optim::SgdOptions options{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01};
    optim::Sgd optimizer(model.parameters(), options);
    optim::Sgd reference_optimizer(reference.parameters(), options);

    for (int step = 0; step < 8; ++step) {
      if (schedule.below(4) != 0) {
        optimizer.zero_grad();
        reference_optimizer.zero_grad();
      }
      accumulate(schedule, seed % 3 != 0, ddp, model, reference);
      optimizer.step();
      reference_optimizer.step();
    }

    const NamedTensors expected = reference.named_parameters();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const Tensor actual = model.parameters()[i];
      std::vector<double> values = actual.to_vector<double>();
      EXPECT_THAT(values, testing::Pointwise(testing::DoubleNear(1e-5),
                                             expected[i].tensor.to_vector<double>()))
          << expected[i].name;
      EXPECT_EQ(actual.grad().defined(), expected[i].tensor.grad().defined()) << expected[i].name;
      broadcast(world(), values, 0);
      EXPECT_EQ(values, actual.to_vector<double>()) << expected[i].name;
    }
  }
}

}  // namespace
}  // namespace cohort::test
