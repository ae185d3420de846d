// Loops in which the ranks would otherwise go wrong without a word.

#include <set>
#include <sstream>

#include <cohort/comm/objects.hpp>

#include "models.hpp"

namespace cohort::test {
namespace {

TEST(Drift, AStepThatOneRankSkipsShowsAtTheNextPass) {
  REQUIRE_RANKS(2);
  for (int variant = 0; variant < 6; ++variant) {
    SCOPED_TRACE(variant);
    auto table = in_double(
        torch::nn::Embedding(torch::nn::EmbeddingOptions(5000, 16).sparse(variant % 3 == 1)));
    const Ddp ddp(world(), table);
    torch::optim::SGD sgd(table->parameters(), 0.1);
    torch::optim::Adam adam(table->parameters(), 0.1);
    auto& optimizer = variant % 3 == 2 ? static_cast<torch::optim::Optimizer&>(adam) : sgd;
    const auto backward = [&](int step) {
      optimizer.zero_grad();
      loss_of(ddp(placed(torch::tensor({4000 + step})))).backward();
    };
    const int skipped = variant < 3 ? 0 : 3;
    for (int step = 0; step <= skipped; ++step) {
      backward(step);
      // All may skip one together.
      if (step == skipped ? my_rank() != 1 : step != 1) optimizer.step();
    }
    EXPECT_THAT(thrown_by<MismatchError>([&] { backward(9); }), HasSubstr("'weight' differs"));
  }
}

TEST(SkippedSteps, ALossOrAForwardPassThatThrowsFailsThatStepOnAllRanks) {
  auto model = mlp();
  auto alone = mlp();
  const Ddp ddp(world(), model, small_buckets);
  torch::optim::SGD ours(model->parameters(), 0.1);
  torch::optim::SGD theirs(alone->parameters(), 0.1);
  std::vector<int> taken;
  for (int step = 0; step < 9; ++step) {
    const bool bad = my_rank() == rank_count() - 1;
    ours.zero_grad();
    try {
      const torch::Tensor input = samples(my_rank(), step);
      const torch::Tensor output = ddp(bad && step == 0 ? input.t() : input);
      if (bad && (step == 4 || step == 6)) {
        ddp.fail();
        continue;
      }
      loss_of(bad && step % 6 == 2 ? output + input : output).backward();
    } catch (const c10::Error&) {
      continue;
    } catch (const RemoteError&) {
      continue;
    }
    ours.step();
    taken.push_back(step);
    theirs.zero_grad();
    loss_of(alone->forward(all_samples(step))).backward();
    theirs.step();
  }
  ddp.join(ours);
  EXPECT_THAT(taken, testing::ElementsAre(1, 3, 5, 7));
  EXPECT_TRUE(near(model->parameters(), alone->parameters()));
}

TEST(Loading, ABackwardPassThatAvoidsTheWrapperIsStillReduced) {
  auto model = mlp();
  auto alone = mlp(1);
  const Ddp ddp(world(), model);
  std::stringstream file;
  torch::save(alone, file);
  torch::load(model, file);
  loss_of(model->forward(samples(my_rank(), 0))).backward();
  loss_of(alone->forward(all_samples(0))).backward();
  EXPECT_TRUE(same_gradients(model, alone));
  EXPECT_EQ(ddp.statistics().reductions, 1);
}

TEST(Batches, OfDifferentSizesNeedAWeighting) {
  REQUIRE_RANKS(2);
  const auto backward = [](const DataParallelOptions& options) {
    const Ddp ddp(world(), mlp(), options);
    loss_of(ddp(samples(my_rank(), 0, 2 + my_rank()))).backward();
    EXPECT_EQ(ddp.statistics().reductions, 1);
  };
  EXPECT_THAT(thrown_by<MismatchError>([&] { backward({}); }),
              HasSubstr("rank 1 has a batch of 3"));
  backward({.equal_rank_weights = true});
}

TEST(Dropout, MasksDifferAcrossTheLargestGroupThatHasAModel) {
  const Ddp on_pairs(world().split(my_rank() / 2), in_double(torch::nn::Linear(1, 1)));
  const Ddp on_all(world(), in_double(torch::nn::Linear(1, 1)));
  torch::manual_seed(0);
  const torch::Tensor masked = torch::dropout(wave({256}, 0), 0.5, true).cpu();
  const auto all = all_gather_object(world(), libtorch::to_cohort(masked).to_vector<float>());
  EXPECT_EQ(std::ssize(std::set(all.begin(), all.end())), rank_count());
}

TEST(Dropout, RanksThatAreSeededAlikeDrawTheirOwnMasksAndThenTheSameNumbers) {
  const auto count_distinct = [](const torch::Tensor& values) {
    const auto all =
        all_gather_object(world(), libtorch::to_cohort(values.detach().cpu()).to_vector<float>());
    return std::ssize(std::set(all.begin(), all.end()));
  };
  auto model = in_double(torch::nn::Sequential(torch::nn::Linear(1, 256), torch::nn::Dropout(0.5)));
  const Ddp ddp(world(), model);
  const torch::Tensor one = wave({1, 1}, 1);
  torch::manual_seed(0);
  const torch::Tensor first = ddp(one);
  EXPECT_EQ(count_distinct(first), rank_count());
  EXPECT_FALSE(ddp(one).equal(first));
  EXPECT_EQ(count_distinct(torch::rand({9})), 1);
  torch::manual_seed(0);
  EXPECT_TRUE(ddp(one).equal(first));

  torch::manual_seed(0);
  EXPECT_EQ(count_distinct(model->forward(one)), rank_count());
  EXPECT_EQ(count_distinct(torch::dropout(wave({256}, 0), 0.5, true)), rank_count());
  EXPECT_EQ(count_distinct(torch::feature_dropout(wave({1, 256, 1}, 0), 0.5, true)), rank_count());
  EXPECT_EQ(count_distinct(torch::rand({9})), 1);

  // A model that draws nothing leaves the generator alone.
  const Ddp plain(world(), mlp());
  torch::manual_seed(0);
  const torch::Tensor expected = torch::rand({9});
  torch::manual_seed(0);
  plain(samples(0, 0));
  EXPECT_TRUE(torch::rand({9}).equal(expected));
}

}  // namespace
}  // namespace cohort::test
