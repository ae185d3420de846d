// Seeded random schedules of irregular work must give the weights of a single process on the CPU.
// They mix accumulation, unused parameters, empty batches, joining, SyncBatchNorm, hooks and
// sharding.

#include <random>

#include <cohort/cohort.hpp>

#include "support/mpi_test.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

constexpr DType f64 = DType::float64;

struct Batch {
  int rank;
  Tensor features;
  Tensor tokens;
  bool branch;

  std::int64_t size() const { return features.size(0); }
};

/// Has tied, frozen, sparse, narrower, optional and never-used parameters.
template <class Norm>
struct Model : nn::Module {
  Model() {
    tied.register_parameter("weight", hidden.weight());
    hidden.bias().set_requires_grad(false);
  }

  /// The mean loss of each batch, with the norms taken over all of them together.
  std::vector<Tensor> losses(const std::vector<Batch>& batches) const {
    std::vector<Tensor> x;
    std::vector<Tensor*> all;
    std::vector<Tensor*> branching;
    x.reserve(batches.size());
    for (const Batch& batch : batches) {
      const Device device = hidden.weight().device();
      all.push_back(&x.emplace_back(
          tanh(hidden(batch.features.to(device) + table(batch.tokens.to(device))))));
      if (batch.branch) branching.push_back(all.back());
    }
    normalize(first_norm, all);
    for (Tensor* part : branching) *part = *part + cast(narrow(cast(*part, DType::float32)), f64);
    normalize(branch_norm, branching);
    for (Tensor& part : x) part = mean(pow(tied(part) - 1, 2));
    return x;
  }

  void normalize(const Norm& norm, const std::vector<Tensor*>& parts) const {
    if (parts.empty() || !use_norms) return;
    std::vector<Tensor> values(parts.size());
    std::ranges::transform(parts, values.begin(), [](const Tensor* part) { return *part; });
    const Tensor whole = norm(concatenate(values));
    std::int64_t at = 0;
    for (Tensor* part : parts) {
      *part = slice(whole, 0, at, at + part->size(0));
      at += part->size(0);
    }
  }

  bool use_norms = false;
  nn::Linear unused = register_module("unused", nn::Linear(2, 2, {.dtype = f64}));
  nn::Linear tied = register_module("tied", nn::Linear(4, 4, {.dtype = f64}));
  nn::Embedding table =
      register_module("table", nn::Embedding(30, 4, {.sparse = true, .dtype = f64}));
  nn::Linear hidden = register_module("hidden", nn::Linear(4, 4, {.dtype = f64}));
  Norm first_norm = register_module("first_norm", Norm(4, {.eps = 0.1, .dtype = f64}));
  nn::Linear narrow = register_module("narrow", nn::Linear(4, 4));
  Norm branch_norm = register_module("branch_norm", Norm(4, {.eps = 0.1, .dtype = f64}));
};

struct Step {
  std::vector<std::vector<Batch>> rounds;  ///< Round k holds each rank's k-th micro-batch.
  std::vector<bool> finishes;              ///< By rank: false if it has run out of data by the end.
  bool clears;
  bool clips;
};

/// Every rank draws every rank's work, and so can also play the single process.
class Schedule {
 public:
  explicit Schedule(std::uint64_t seed) : engine_(seed) {}

  int below(int bound) { return static_cast<int>(engine_() % bound); }

  std::vector<Step> epoch(bool weighted) {
    constexpr int length = 4;
    std::vector<int> lengths(world().size());
    for (int& steps : lengths) steps = below(2) == 0 ? length : below(length);
    lengths[below(world().size())] = length;

    std::vector<Step> steps(length);
    for (int index = 0; index < length; ++index) {
      Step& step = steps[index];
      step = {std::vector<std::vector<Batch>>(3), {}, below(4) != 0, below(2) == 0};
      for (int rank = 0; rank < world().size(); ++rank) {
        // With counts, ranks need not agree on the micro-batches, and may run out amid them.
        int passes = weighted ? 1 + below(3) : 2;
        if (index >= lengths[rank]) passes = weighted && index == lengths[rank] ? below(2) : 0;
        step.finishes.push_back(index < lengths[rank]);
        for (int pass = 0; pass < passes; ++pass) {
          step.rounds[pass].push_back(batch(rank, !weighted       ? 3
                                                  : below(4) == 0 ? 0
                                                                  : 2 + below(3)));
        }
      }
    }
    return steps;
  }

 private:
  Batch batch(int rank, std::int64_t size) {
    std::vector<double> features(size * 4);
    std::vector<int> tokens(size);
    for (double& value : features) value = below(200) / 100.0 - 1;
    for (int& token : tokens) token = below(30);
    return {rank, Tensor::from(features, {size, 4}), Tensor::from(tokens), below(3) == 0};
  }

  std::mt19937_64 engine_;
};

double clip(const nn::Module& model, optim::Optimizer& /*optimizer*/) {
  return optim::clip_grad_norm(model.parameters(), 0.7);
}
double clip(const nn::Module& /*model*/, ShardedOptimizer& optimizer) {
  return optimizer.clip_grad_norm(0.7);
}

void reference_epoch(const std::vector<Step>& steps, bool weighted,
                     const Model<nn::BatchNorm1d>& model, optim::Optimizer& optimizer,
                     optim::LrScheduler& scheduler) {
  for (const Step& step : steps) {
    if (step.clears) optimizer.zero_grad();
    double samples = 0;
    for (const auto& round : step.rounds) {
      for (const Batch& batch : round) samples += static_cast<double>(batch.size());
    }
    for (std::vector<Batch> round : step.rounds) {
      std::erase_if(round, [](const Batch& batch) { return batch.size() == 0; });
      Tensor total = Tensor::zeros({}, f64);
      const std::vector<Tensor> losses = model.losses(round);
      for (std::size_t i = 0; i < round.size(); ++i) {
        total = total + losses[i] * (weighted ? static_cast<double>(round[i].size()) / samples
                                              : 1 / static_cast<double>(round.size()));
      }
      if (!round.empty()) total.backward();
    }
    if (step.clips) clip(model, optimizer);
    optimizer.step();
    scheduler.step();
  }
}

template <class Optimizer>
void distributed_epoch(const std::vector<Step>& steps, bool weighted,
                       const DistributedDataParallel& ddp, const Model<SyncBatchNorm>& model,
                       Optimizer& optimizer, optim::LrScheduler& scheduler) {
  for (const Step& step : steps) {
    std::vector<Batch> mine;
    for (const auto& round : step.rounds) {
      std::ranges::copy_if(round, std::back_inserter(mine),
                           [](const Batch& batch) { return batch.rank == world().rank(); });
    }
    if (mine.empty()) break;
    if (step.clears) optimizer.zero_grad();
    const bool finishes = step.finishes[world().rank()];
    for (const Batch& batch : mine) {
      std::optional<DistributedDataParallel::NoSync> local;
      if (&batch != &mine.back() || !finishes) local.emplace(ddp.no_sync());
      if (weighted) ddp.set_sample_count(batch.size());
      ddp.track(model.losses({batch}).front()).backward();
    }
    if (!finishes) break;
    if (step.clips) clip(model, optimizer);
    optimizer.step();
    scheduler.step();
  }
  ddp.join(optimizer, scheduler);
}

void expect_equal(const NamedTensors& actual, const NamedTensors& expected) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    std::vector<double> values = actual[i].tensor.to_vector<double>();
    EXPECT_THAT(values, testing::Pointwise(testing::DoubleNear(1e-5),
                                           expected[i].tensor.to_vector<double>()))
        << expected[i].name;
    broadcast(world(), values, 0);
    EXPECT_EQ(values, actual[i].tensor.to_vector<double>()) << expected[i].name;
  }
}

/// Momentum and decay tell an absent gradient, or an untouched row, from a zero one.
template <bool Sharded, class Options>
void check(std::uint64_t seed, const Options& options) {
  SCOPED_TRACE(seed);
  Schedule schedule(seed);
  const bool weighted = schedule.below(3) != 0;
  manual_seed(seed);
  Model<nn::BatchNorm1d> reference;
  manual_seed(seed + std::uint64_t{100} * world().rank());
  Model<SyncBatchNorm> model;
  model.use_norms = reference.use_norms = schedule.below(2) == 0;
  DataParallelOptions settings{.bucket_bytes = std::size_t{1} << schedule.below(11),
                               .overlap = schedule.below(4) != 0};
  if (schedule.below(4) == 0) {
    settings.hook = [](const GradientBucket& bucket) {
      return all_reduce_async(bucket.group, bucket.values);
    };
  }
  const DistributedDataParallel ddp(world(), placed(model), settings);

  const auto with_two_groups = [&](const nn::Module& module, auto make) {
    const std::vector<Tensor> all = module.parameters();
    auto optimizer = make(std::vector(all.begin(), all.begin() + 5));
    Options slower = options;
    slower.lr /= 3;
    optimizer.add_group(std::vector(all.begin() + 5, all.end()), slower);
    return optimizer;
  };
  const auto local = [&](const std::vector<Tensor>& first) {
    return typename Options::Optimizer(first, options);
  };
  auto reference_optimizer = with_two_groups(reference, local);
  auto optimizer = with_two_groups(model, [&](const std::vector<Tensor>& first) {
    if constexpr (Sharded) {
      return ShardedOptimizer(ddp, first, options);
    } else {
      return local(first);
    }
  });
  optim::LrScheduler reference_scheduler(reference_optimizer, optim::cosine_lr({.steps = 20}));
  optim::LrScheduler scheduler(optimizer, optim::cosine_lr({.steps = 20}));

  for (int epoch = 0; epoch < 3; ++epoch) {
    std::vector<Step> steps = schedule.epoch(weighted);
    steps.front().clears = true;  // What a joined rank holds between epochs has a test of its own.
    reference_epoch(steps, weighted, reference, reference_optimizer, reference_scheduler);
    distributed_epoch(steps, weighted, ddp, model, optimizer, scheduler);
    expect_equal(model.state_dict(), reference.state_dict());
  }
}

constexpr optim::SgdOptions sgd{.lr = 0.05, .momentum = 0.9, .weight_decay = 0.01};
constexpr optim::AdamWOptions adamw{.lr = 0.01, .eps = 1e-3};

// A GPU is slow to simulate, so there each number of ranks takes another fifth of the schedules.
int seed_step() { return tested_device == Device::cpu ? 1 : 5; }
int first_seed() { return world().size() % seed_step(); }

TEST(Equivalence, WithLocalOptimizers) {
  for (std::uint64_t seed = first_seed(); seed < 16; seed += seed_step())
    seed % 4 == 0 ? check<false>(seed, adamw) : check<false>(seed, sgd);
}

TEST(Equivalence, WithShardedOptimizers) {
  for (std::uint64_t seed = 16 + first_seed(); seed < 40; seed += seed_step())
    seed % 4 == 0 ? check<true>(seed, adamw) : check<true>(seed, sgd);
}

}  // namespace
}  // namespace cohort::test
