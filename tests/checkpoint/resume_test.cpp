// A job that is saved and resumed, beside one that is not.

#include <cohort/data_parallel/distributed_sampler.hpp>
#include <cohort/data_parallel/sharded_optimizer.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/optim.hpp>

#include "checkpoint/scratch.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

using Resume = WithDirectory;

constexpr std::int64_t sample_count = 67;

/// Its gradients arrive in another order than the reducer guesses, and one never does.
struct Net : nn::Module {
  explicit Net(bool noisy) : noisy(noisy) {}

  Tensor operator()(const Tensor& ids) const {
    const Tensor hidden = tanh(inner(table(ids)));
    return head(noisy ? dropout(norm(hidden)) : hidden);
  }

  bool noisy;
  nn::Linear head = register_module("head", nn::Linear(37, 1, {.dtype = DType::float64}));
  nn::Embedding table = register_module(
      "table", nn::Embedding(sample_count, 9, {.sparse = true, .dtype = DType::float64}));
  nn::Linear inner = register_module("inner", nn::Linear(9, 37, {.dtype = DType::float64}));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(37, {.dtype = DType::float64}));
  nn::Dropout dropout = register_module("dropout", nn::Dropout(0.25));
  nn::Linear unused = register_module("unused", nn::Linear(3, 3));
};

struct Recipe {
  bool sharded = false;
  /// With dropout and batch statistics, which depend on the number of ranks.
  bool noisy = false;
};

class Training {
 public:
  Training(const Group& group, const fs::path& directory, const Recipe& recipe, std::uint64_t seed)
      : model((manual_seed(seed), placed(Net(recipe.noisy)))),
        ddp(group, model, {.bucket_bytes = 400, .sync_buffers = false}),
        sampler(group, sample_count, {.batch_size = 26, .seed = 5}),
        checkpoints(group, directory) {
    manual_seed(seed + group.rank());
    checkpoints.add("model", ddp);
    checkpoints.add("sampler", sampler);
    recipe.sharded ? set_up(sharded_, ddp) : set_up(local_, first_group());
    checkpoints.add("schedule", *scheduler_);
  }

  void train(int steps) {
    for (int step = 0; step < steps; ++step) {
      const Tensor ids = Tensor::from(sampler.batch());
      Tensor targets = Tensor::empty({ids.numel(), 1}, DType::float64);
      targets.copy_from(reshape(ids, {ids.numel(), 1}));
      ddp.set_sample_count(ids.numel());
      model.zero_grad();
      mse_loss(ddp(placed(ids)), placed(targets / 50.0)).backward();
      sharded_ ? sharded_->step() : local_->step();
      scheduler_->step();
      sampler.advance();
    }
  }

  Values values() const {
    Values all;
    for (const auto& [name, tensor] : model.state_dict()) {
      std::ranges::copy(values_of(tensor), std::back_inserter(all));
    }
    return all;
  }

  std::vector<std::vector<std::size_t>> buckets() const {
    std::vector<std::vector<std::size_t>> all;
    for (const BucketInfo& bucket : ddp.statistics().buckets) all.push_back(bucket.gradients);
    return all;
  }

  Net model;
  DistributedDataParallel ddp;
  DistributedSampler sampler;
  Checkpointer checkpoints;

 private:
  std::vector<Tensor> first_group() const {
    std::vector<Tensor> all = model.parameters();
    return {all.begin() + 2, all.end()};
  }

  template <class Optimizer, class First>
  void set_up(std::optional<Optimizer>& optimizer, const First& first) {
    const optim::AdamOptions options{.lr = 0.01};
    if constexpr (std::is_same_v<Optimizer, ShardedOptimizer>) {
      optimizer.emplace(first, first_group(), options);
    } else {
      optimizer.emplace(first, options);
    }
    optimizer->add_group(model.head.parameters(), optim::AdamOptions{.lr = 0.02, .amsgrad = true});
    scheduler_.emplace(*optimizer, optim::exponential_lr(0.9));
    checkpoints.add("optimizer", *optimizer);
  }

  std::optional<optim::Adam> local_;
  std::optional<ShardedOptimizer> sharded_;
  std::optional<optim::LrScheduler> scheduler_;
};

TEST_F(Resume, ContinuesBitForBit) {
  for (const bool sharded : {false, true}) {
    for (const int steps : {0, 4}) {
      SCOPED_TRACE(testing::Message() << "sharded " << sharded << " after " << steps);
      const Recipe recipe{.sharded = sharded, .noisy = true};
      Training original(world(), directory, recipe, 1);
      original.train(steps);
      original.checkpoints.save("a");
      const auto buckets = original.buckets();
      original.train(4);

      Training resumed(world(), directory, recipe, 100);
      EXPECT_EQ(resumed.buckets() == buckets, sharded || steps == 0);
      resumed.checkpoints.load("a");
      EXPECT_EQ(resumed.buckets(), buckets);
      EXPECT_EQ(resumed.sampler.epoch() * 3 + resumed.sampler.position(), steps);
      resumed.train(4);
      EXPECT_EQ(resumed.values(), original.values());

      // And going back, in a job that has run on.
      resumed.checkpoints.load("a");
      EXPECT_EQ(resumed.buckets(), buckets);
      resumed.train(4);
      EXPECT_EQ(resumed.values(), original.values());
    }
  }
}

TEST_F(Resume, TakesTheSameStepsOnOtherRanksAndOptimizers) {
  for (const bool saved_sharded : {false, true}) {
    Values expected;
    as_job_of(std::min(4, world().size()), [&](const Group& group) {
      Training original(group, directory, {.sharded = saved_sharded}, 1);
      original.train(4);
      original.checkpoints.save("a");
      original.train(2);
      expected = original.values();
    });
    broadcast_object(world(), expected, 0);
    for (const int ranks : {3, 1, 6}) {
      if (ranks > world().size()) continue;
      for (const bool sharded : {false, true}) {
        as_job_of(ranks, [&](const Group& group) {
          Training resumed(group, directory, {.sharded = sharded}, 100);
          resumed.checkpoints.load("a");
          resumed.train(2);
          EXPECT_TRUE(is_near(Tensor::from(resumed.values()), Tensor::from(expected), 1e-10))
              << "sharded " << saved_sharded << " to " << sharded << " on " << ranks;
        });
      }
    }
  }
}

TEST_F(Resume, RefusesToSaveInTheMiddleOfAnAccumulation) {
  Training job(world(), directory, {}, 1);
  {
    const auto local = job.ddp.no_sync();
    sum(job.ddp(placed(Tensor::arange(2)))).backward();
  }
  EXPECT_REFUSED(StateError, job.checkpoints.save("a"), "gradients are accumulating");
  job.model.zero_grad();
  job.checkpoints.save("a");
}

TEST_F(Resume, GivesAReducerItsBuckets) {
  const auto make = [] {
    return Reducer(world(), {{.shape = {8}}, {.shape = {8}}, {.shape = {8}}},
                   {.bucket_bytes = 64, .device = tested_device});
  };
  Reducer original = make();
  original.begin();
  for (std::size_t i = 0; i < 3; ++i) original.submit(i, placed(Tensor::ones({8})).view());
  original.finish();
  Checkpointer saving(world(), directory);
  saving.add("reducer", original);
  saving.save("a");

  Reducer resumed = make();
  EXPECT_THAT(resumed.statistics().buckets[0].gradients, testing::ElementsAre(1, 2));
  Checkpointer loading(world(), directory);
  loading.add("reducer", resumed);
  loading.load("a");
  EXPECT_THAT(resumed.statistics().buckets[0].gradients, testing::ElementsAre(0, 1));
}

}  // namespace
}  // namespace cohort::test
