#include "model_parallel/cluster.hpp"

#include <cohort/model_parallel/enable.hpp>

#include "rpc/engine.hpp"

namespace cohort::test {

using namespace std::chrono_literals;

Cluster::Cluster()
    : agent(world(), {.mode = GetParam().mode,
                      .timeout = 30s,
                      .references = {.one_sided = GetParam().one_sided, .heap_bytes = 16 << 20}}) {
  enable_model_parallel(agent);
  agent.define(multiply, [](const TensorRef& a, const Tensor& b) { return a.local_value() * b; });
  agent.define(twice, [](const Tensor& x) { return x * 2; });
}

void Cluster::SetUp() {
  if (agent.mode() != GetParam().mode) GTEST_SKIP() << "this MPI thread level allows no thread";
}

void Cluster::TearDown() {
  expect_no_contexts();
  agent.shutdown();
}

std::vector<TensorRef> Cluster::share(const Tensor& own) {
  return all_gather_object(world(), agent.own(own));
}

void Cluster::expect_no_contexts() {
  barrier(world());
  EXPECT_TRUE(eventually([&] { return autograd_statistics(agent).live_contexts == 0; }));
  barrier(world());
}

void Cluster::scramble() { engine_of(agent)->scramble(rank + 1, 100us); }

Tensor leaf_of(const Values& values) { return Tensor::from(values).set_requires_grad(); }

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = detail::Clock::now() + 20s;
  detail::wait_until([&] { return condition() || detail::Clock::now() > deadline; });
  return detail::Clock::now() <= deadline;
}

std::vector<Setting> all_settings() {
  return {{rpc::Mode::threaded, true},
          {rpc::Mode::threaded, false},
          {rpc::Mode::polled, true},
          {rpc::Mode::polled, false}};
}

std::string name_of(const testing::TestParamInfo<Setting>& setting) {
  return std::string(setting.param.mode == rpc::Mode::threaded ? "threaded" : "polled") +
         (setting.param.one_sided ? "_window" : "_messages");
}

}  // namespace cohort::test
