#include <cohort/nn/nn.hpp>

#include "distributed_optimizer/trainers.hpp"

namespace cohort::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

nn::Sequential make_network() {
  return nn::Sequential(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Tanh(), nn::Linear(4, 2));
}

struct Scale : nn::Module {
  Tensor factor = register_parameter("factor", Tensor::full({1}, 2));

  std::pair<Tensor, std::string> operator()(const Tensor& x, int shift) const {
    return {x * factor + shift, is_training() ? "training" : "evaluating"};
  }
};

using RemoteScale = RemoteModule<std::pair<Tensor, std::string>(const Tensor&, int)>;

constexpr rpc::Function<RemoteModule<>()> build_network{"build_network"};
constexpr rpc::Function<RemoteScale()> build_scale{"build_scale"};

void define_builders(rpc::Agent& agent) {
  agent.define(build_network, [&agent] { return RemoteModule(agent, make_network()); });
  agent.define(build_scale, [&agent] { return RemoteScale(agent, Scale()); });
}

TEST(RemoteModule, TrainsLikeALocalOne) {
  const nn::Sequential local = make_network();
  const nn::Linear head(2, 1);
  const Tensor inputs = Tensor::randn({8, 3});
  Trainers trainers(define_builders);
  const RemoteModule<> remote = trainers.agent.call(trainers.next, build_network);
  EXPECT_EQ(remote.owner(), trainers.next);
  remote.load_state_dict(local.state_dict());

  const nn::Sequential whole(remote, head);
  optim::Sgd local_optimizer(local.parameters(), {.lr = 0.1, .momentum = 0.5});
  DistributedOptimizer optimizer(trainers.agent, remote.parameters(), local_optimizer.options());
  for (int step = 0; step < 3; ++step) {
    local_optimizer.zero_grad();
    sum(pow(head(local(inputs)), 2)).backward();
    local_optimizer.step();

    const AutogradContext context(trainers.agent);
    context.backward(sum(pow(whole(inputs), 2)));
    optimizer.step(context);
  }
  const NamedTensors state = remote.state_dict();
  const NamedTensors expected = local.state_dict();
  ASSERT_EQ(state.size(), expected.size());
  for (std::size_t i = 0; i < state.size(); ++i) {
    EXPECT_EQ(state[i].name, expected[i].name);
    expect_near({state[i].tensor}, {expected[i].tensor}, 1e-5);
  }
}

TEST(RemoteModule, TakesAnySignatureInEveryFormOfCall) {
  Trainers trainers(define_builders);
  const RemoteScale scale = trainers.agent.call(trainers.next, build_scale);
  const AutogradContext context(trainers.agent);
  const Tensor x = Tensor::full({1}, 5).set_requires_grad();

  const auto [first, mode] = scale(x, 1);
  EXPECT_EQ(mode, "training");
  scale.eval();
  const auto second = scale.forward_async(x, 2).get();
  EXPECT_EQ(second.second, "evaluating");
  scale.train();
  const auto kept = scale.forward_remote(x, 3);
  EXPECT_EQ(kept.owner(), trainers.next);
  const auto third = kept.to_here();
  EXPECT_EQ(third.second, "training");

  const Tensor all = concatenate({first, second.first, third.first});
  EXPECT_THAT(all.to_vector<int>(), ElementsAre(11, 12, 13));
  context.backward(sum(all));
  EXPECT_EQ(context.gradient(x).item(), 6);
  EXPECT_EQ(context.gradient(scale.parameters()[0]).item(), 15);
}

TEST(RemoteModule, IsSharedWithItsOwnerAndFreedWithTheLastHandle) {
  Trainers trainers;
  {
    const Scale own;
    const auto all = all_gather_object(world(), RemoteScale(trainers.agent, own));
    const RemoteScale& theirs = all[trainers.next];
    const Parameters before = theirs.parameters();
    barrier(world());
    all[trainers.rank].local_module().register_parameter("later", Tensor::ones({1}));
    EXPECT_EQ(own.parameters().size(), 2);
    barrier(world());

    const auto after = theirs.named_parameters();
    ASSERT_EQ(after.size(), 2);
    EXPECT_EQ(after[0].parameter, before[0]);
    EXPECT_EQ(after[1].name, "later");
    after[0].parameter.put(9);
    barrier(world());
    EXPECT_EQ(own.factor.item(), 9);
  }
  trainers.expect_live_values(0);
}

TEST(RemoteModule, ReportsErrorsWithTheOwner) {
  Trainers trainers(define_builders);
  const RemoteModule<> remote = trainers.agent.call(trainers.next, build_network);
  const auto owner = HasSubstr("rank " + std::to_string(trainers.next));
  const Tensor too_wide = Tensor::ones({2, 7});
  EXPECT_THAT(thrown_by<RemoteError>([&] { remote(too_wide); }), owner);
  EXPECT_THAT(thrown_by<RemoteError>([&] { remote.forward_remote(too_wide).wait(); }), owner);
  EXPECT_THAT(thrown_by<RemoteError>([&] { remote.load_state_dict({}); }), owner);
  if (!remote.is_owner()) {
    EXPECT_THAT(thrown_by<StateError>([&] { remote.local_module(); }), owner);
  }

  const RemoteModule<> empty;
  EXPECT_FALSE(empty.valid());
  EXPECT_THROW(empty(too_wide), StateError);
  EXPECT_THROW(empty.parameters(), StateError);
}

}  // namespace
}  // namespace cohort::test
