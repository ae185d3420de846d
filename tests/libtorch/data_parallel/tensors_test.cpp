// Parameters and gradients of every form, and where they lie.

#include <malloc.h>

#include <fstream>

#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/barrier.hpp>

#include "data_parallel/replica/access.hpp"
#include "data_parallel/replica/replica.hpp"
#include "models.hpp"

namespace cohort::test {
namespace {

bool lies_in_buckets(const Ddp& ddp, const torch::Tensor& tensor) {
  const Block& buckets =
      detail::data_parallel::DataParallelAccess::replica(ddp)->reducer().memory();
  const auto* const address = static_cast<const std::byte*>(tensor.const_data_ptr());
  return address >= buckets.data.get() && address < buckets.data.get() + buckets.size;
}

TEST(Gradients, LiveInTheBucketsUnlessTheProgramKeepsOnePastZeroGrad) {
  auto model = mlp();
  const Ddp ddp(world(), model, small_buckets);
  const torch::Tensor weight = model->parameters()[0];
  loss_of(ddp(samples(my_rank(), 0))).backward();
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it must outlive the gradient.
  const torch::Tensor kept = weight.grad();
  const torch::Tensor kept_row = model->parameters()[2].grad()[0];
  const Tensors copies{kept.clone(), kept_row.clone()};
  const void* const place = kept.const_data_ptr();
  model->zero_grad();
  loss_of(ddp(samples(my_rank(), 1))).backward();
  for (const torch::Tensor& gradient : gradients_of(model->parameters()))
    EXPECT_TRUE(lies_in_buckets(ddp, gradient));
  EXPECT_EQ(weight.grad().const_data_ptr(), place);
  EXPECT_TRUE(near({kept, kept_row}, copies, 0));
  EXPECT_FALSE(near({weight.grad()}, {kept}));
}

TEST(Parameters, ChannelsLastKeepsItsStridesInTheBucketsAndUnderSharding) {
  auto model = cnn(my_rank());
  auto alone = cnn();
  make_channels_last(model);
  const Ddp ddp(world(), model);
  libtorch::ShardedOptimizer ours(ddp, optim::SgdOptions{.lr = 0.1, .momentum = 0.9});
  torch::optim::SGD theirs(alone->parameters(), torch::optim::SGDOptions(0.1).momentum(0.9));
  const torch::Tensor weight = model->parameters()[0];
  for (int step = 0; step < 3; ++step) {
    const auto images = [=](int rank) { return wave({2, 2, 5, 5}, 10 * rank + step); };
    ours.zero_grad();
    theirs.zero_grad();
    loss_of(ddp(images(my_rank()))).backward();
    loss_of(alone->forward(everyones(images))).backward();
    if (step == 1) {
      ours.gather_gradients();
      EXPECT_TRUE(same_gradients(model, alone));
      EXPECT_EQ(weight.grad().strides(), weight.strides());
      EXPECT_TRUE(lies_in_buckets(ddp, weight.grad()));
    }
    ours.step();
    theirs.step();
  }
  EXPECT_TRUE(near(model->parameters(), alone->parameters()));
  EXPECT_FALSE(weight.is_contiguous());
}

// Checkpoints hold the slices of a master copy in this order.
TEST(Parameters, TheMasterCopyOfAChannelsLastOneIsRowMajor) {
  auto model = cnn();
  model->to(torch::kBFloat16);
  make_channels_last(model);
  const torch::Tensor weight = model->parameters()[0];
  const Ddp ddp(world(), model);
  const libtorch::ShardedOptimizer optimizer(ddp, optim::SgdOptions{});
  const Tensor master =
      detail::data_parallel::DataParallelAccess::replica(ddp)->parameters()[0]->values();
  EXPECT_TRUE(libtorch::to_torch(master).equal(weight.to(torch::kFloat)));
  EXPECT_FALSE(weight.is_contiguous());
}

TEST(Parameters, TiedFrozenComplexGappedEmptyAndIntegerOnes) {
  const auto make = [](int seed) {
    const auto model = std::make_shared<Parts>();
    model->register_parameter("again", model->register_parameter("tied", wave({5}, seed)));
    model->register_parameter("frozen", wave({5}, seed + 1), false);
    model->register_parameter("complex", torch::complex(wave({5}, seed), wave({5}, seed + 2)));
    model->register_parameter("gapped", wave({5, 2}, seed).select(1, 1).detach());
    model->register_parameter("empty", wave({0}, seed));
    model->register_parameter("count", placed(torch::full({1}, seed + 2, torch::kLong)), false);
    return model;
  };
  const auto forward = [](const Parts& model, const torch::Tensor& x) {
    const Tensors p = model.parameters();
    return (x * p[0] * p[2] + p[1] * p[4] * p[6] + p[3]).abs() + p[5].sum();
  };
  const auto model = make(my_rank());
  const auto alone = make(0);
  const Ddp ddp(world(), model);
  EXPECT_THAT(ddp.statistics().parameter_names,
              testing::ElementsAre("tied", "complex", "gapped", "empty"));
  for (int step = 0; step < 2; ++step) {
    loss_of(ddp.track(forward(*model, samples(my_rank(), step)))).backward();
    loss_of(forward(*alone, all_samples(step))).backward();
    Tensors ours = gradients_of(model->parameters());
    Tensors theirs = gradients_of(alone->parameters());
    ours.erase(ours.begin() + 5);  // It has no element to compare.
    theirs.erase(theirs.begin() + 5);
    EXPECT_TRUE(near(ours, theirs));
    for (const auto& each : {model, alone}) each->parameters()[2].set_requires_grad(true);
  }
  EXPECT_TRUE(model->parameters()[2].grad().defined());
}

TEST(Parameters, ThoseThatShareMemoryCannotBeSharded) {
  const auto model = std::make_shared<Parts>();
  model->register_parameter("b", model->register_parameter("a", wave({5}, 0)).detach());
  const Ddp ddp(world(), model);
  EXPECT_THAT(
      thrown_by<ArgumentError>([&] { libtorch::ShardedOptimizer(ddp, optim::SgdOptions{}); }),
      HasSubstr("'a' is borrowed or a view"));
  EXPECT_THAT(thrown_by<ArgumentError>(
                  [&] { libtorch::ShardedOptimizer(ddp, {wave({2}, 0)}, optim::SgdOptions{}); }),
              HasSubstr("not the model's"));
}

TEST(Parameters, SixteenBitsAreReducedInPlaceAndShardedInFloat32) {
  for (const torch::Dtype dtype : {torch::kHalf, torch::kBFloat16}) {
    const auto model = std::make_shared<Parts>();
    const torch::Tensor weight =
        model->register_parameter("weight", placed(torch::full({3}, 1 + my_rank(), dtype)));
    torch::Tensor frozen =
        model->register_parameter("frozen", placed(torch::full({3}, 1 + my_rank(), dtype)), false);
    const Ddp ddp(world(), model);
    const auto backward = [&] {
      ddp.track(weight * frozen * (2 * my_rank() + 1)).sum().backward();
    };
    const torch::Tensor mean = torch::full({3}, rank_count(), dtype);
    backward();
    EXPECT_EQ(weight.grad().scalar_type(), dtype);
    EXPECT_TRUE(lies_in_buckets(ddp, weight.grad()));
    EXPECT_TRUE(near({weight, weight.grad()}, {torch::ones({3}, dtype), mean}, 0));
    weight.grad().data().mul_(2);
    backward();
    EXPECT_TRUE(near({weight.grad()}, {3 * mean}, 0));
    model->zero_grad(false);

    // No one of these steps would change a value of 16 bits.
    libtorch::ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 0x1p-13 / rank_count()});
    for (int step = 0; step < 32; ++step) {
      backward();
      optimizer.step();
      optimizer.zero_grad();
    }
    EXPECT_TRUE(near({weight}, {torch::full({3}, 1 - 0x1p-8, dtype)}, 0));
    frozen.set_requires_grad(true);
    EXPECT_THAT(thrown_by<StateError>(backward), HasSubstr("Wrap it trainable"));
  }
}

TEST(Parameters, SixteenBitsMayBeUnfrozenBetweenPassesOrAmidThem) {
  for (const bool accumulates : {false, true}) {
    const auto model = std::make_shared<Parts>();
    const auto ones = [] { return placed(torch::ones({3}, torch::kBFloat16)); };
    const torch::Tensor first = model->register_parameter("first", ones());
    torch::Tensor second = model->register_parameter("second", ones(), false);
    const Ddp ddp(world(), model);
    const auto backward = [&] { ddp.track(first * second * (2 * my_rank() + 1)).sum().backward(); };
    {
      std::optional<Ddp::NoSync> local;
      if (accumulates) local.emplace(ddp.no_sync());
      backward();
    }
    second.set_requires_grad(true);
    backward();
    EXPECT_TRUE(
        near({first.grad(), second.grad()}, {ones() * 2 * rank_count(), ones() * rank_count()}, 0));
  }
}

/// Collective. The memory of all ranks together, with shared pages counted once.
double resident_bytes() {
  malloc_trim(0);
  barrier(world());
  std::ifstream maps("/proc/self/smaps_rollup");
  std::string word;
  while (maps >> word && word != "Pss:") continue;
  double kibibytes = 0;
  maps >> kibibytes;
  all_reduce(world(), kibibytes);
  return kibibytes * 1024;
}

TEST(Parameters, OfBfloat16UnderTorchsOptimizerTakeEightBytesEach) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer takes memory of its own";
#endif
  if (on_gpu()) GTEST_SKIP() << "this measures the host's memory";
  constexpr std::int64_t each = 1 << 19;
  const auto bytes_to_train = [](int tensors) {
    const double before = resident_bytes();
    const auto model = std::make_shared<Parts>();
    for (int i = 0; i < tensors; ++i)
      model->register_parameter(std::to_string(i), torch::ones({each}, torch::kBFloat16));
    const Ddp ddp(world(), model);
    torch::optim::AdamW optimizer(model->parameters());
    for (int step = 0; step < 2; ++step) {
      optimizer.zero_grad();
      torch::Tensor loss = torch::zeros({});
      for (const torch::Tensor& parameter : model->parameters()) loss = loss + parameter.sum();
      ddp.track(loss).backward();
      optimizer.step();
    }
    return (resident_bytes() - before) / rank_count();
  };
  bytes_to_train(1);  // Loads the code.
  // Two bytes each for the parameter, its gradient and AdamW's two averages.
  const double bytes = bytes_to_train(24) / (24 * each);
  RecordProperty("bytes_per_parameter", std::to_string(bytes));
  EXPECT_GT(bytes, 5);
  EXPECT_LT(bytes, 10);
}

TEST(Gradients, SparseOnesStaySparseIfTheLayerSaysSo) {
  for (const bool declared : {true, false}) {
    const auto make = [=] {
      torch::manual_seed(0);
      return in_double(torch::nn::Embedding(torch::nn::EmbeddingOptions(50, 3).sparse(declared)));
    };
    const auto look_up = [](const torch::nn::Embedding& table, const torch::Tensor& rows) {
      return torch::embedding(table->weight, rows, -1, false, /*sparse=*/true);
    };
    auto model = make();
    auto alone = make();
    const Ddp ddp(world(), model);
    torch::optim::SGD ours(model->parameters(), 0.1);
    torch::optim::SGD theirs(alone->parameters(), 0.1);
    for (int step = 0; step < 4; ++step) {
      const auto rows = [=](int rank) { return placed(torch::tensor({7, rank + 10 * step, 7})); };
      if (step != 1) ours.zero_grad(step == 2);
      if (step != 1) theirs.zero_grad();
      loss_of(ddp.track(look_up(model, rows(my_rank())))).backward();
      loss_of(look_up(alone, everyones(rows))).backward();
      EXPECT_EQ(model->weight.grad().is_sparse(), declared);
      EXPECT_TRUE(same_gradients(model, alone));
      ours.step();
      theirs.step();
    }
  }
}

TEST(Buffers, ASparseOneIsRefusedByName) {
  const auto model = std::make_shared<Parts>();
  model->register_buffer("graph", torch::eye(2).to_sparse());
  EXPECT_THAT(thrown_by<ArgumentError>([&] { Ddp(world(), model); }), HasSubstr("buffer 'graph'"));
}

}  // namespace
}  // namespace cohort::test
