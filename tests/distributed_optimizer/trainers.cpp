#include "distributed_optimizer/trainers.hpp"

#include "core/async/progress.hpp"

namespace cohort::test {
namespace {

Scripted::Action scripted_action;

}  // namespace

Trainers::Trainers(const std::function<void(rpc::Agent&)>& define) {
  enable_model_parallel(agent);
  register_optimizer<ScriptedOptions>();
  agent.define(make_parameter, [](const Tensor& values, Device device) {
    return values.detach().to(device).set_requires_grad();
  });
  if (define) define(agent);
  agent.start();
}

Trainers::~Trainers() {
  agent.shutdown();
  scripted_action = nullptr;
}

Parameters Trainers::spread(const std::vector<Tensor>& values, int first, Device device) {
  Parameters parameters;
  for (const Tensor& each : values) {
    parameters.push_back(agent.remote(first++ % size, make_parameter, each.clone(), device));
  }
  return parameters;
}

rpc::RRef<Tensor> Trainers::share(const Tensor& values, int owner) {
  rpc::RRef<Tensor> shared;
  if (rank == owner) shared = agent.own(values.set_requires_grad());
  broadcast_object(world(), shared, owner);
  return shared;
}

void Trainers::step(DistributedOptimizer& optimizer) {
  const AutogradContext context(agent);
  context.backward(loss_of(fetch(optimizer.parameters())));
  optimizer.step(context);
}

void Trainers::expect_live_values(std::uint64_t count) const {
  barrier(world());
  EXPECT_TRUE(eventually([&] {
    return agent.reference_statistics().live_values == count &&
           autograd_statistics(agent).live_contexts == 0;
  })) << agent.reference_statistics().live_values
      << " values";
  barrier(world());
}

std::vector<Tensor> local_parameters() {
  Generator generator(7);
  const auto make = [&](const Shape& shape, DType dtype = DType::float32) {
    return Tensor::randn(shape, dtype, generator).set_requires_grad();
  };
  return {make({3, 4}), make({5}, DType::float64), make({}), make({2, 2, 2}), make({100, 100})};
}

std::vector<Tensor> fetch(const Parameters& parameters) {
  std::vector<Tensor> copies;
  for (const rpc::RRef<Tensor>& parameter : parameters) {
    copies.push_back(parameter.to_here().to(Device::cpu));
  }
  return copies;
}

Tensor loss_of(const std::vector<Tensor>& parameters) {
  Tensor loss = Tensor::zeros({}, DType::float64);
  double target = 0;
  for (const Tensor& parameter : parameters) {
    loss = loss + cast(sum(pow(parameter - ++target, 2)), DType::float64);
  }
  return loss;
}

void step_locally(optim::Optimizer& optimizer) {
  optimizer.zero_grad();
  loss_of(optimizer.parameters()).backward();
  optimizer.step();
}

void expect_near(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                 double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].dtype(), expected[i].dtype()) << "tensor " << i;
    ASSERT_EQ(actual[i].shape(), expected[i].shape()) << "tensor " << i;
    const std::vector<double> ours = actual[i].to_vector<double>();
    const std::vector<double> theirs = expected[i].to_vector<double>();
    for (std::size_t k = 0; k < ours.size(); ++k) {
      ASSERT_NEAR(ours[k], theirs[k], tolerance) << "tensor " << i << ", element " << k;
    }
  }
}

void expect_same_state(const NamedTensors& actual, const NamedTensors& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    SCOPED_TRACE(expected[i].name);
    EXPECT_EQ(actual[i].name, expected[i].name);
    expect_near({actual[i].tensor}, {expected[i].tensor});
  }
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = detail::Clock::now() + std::chrono::seconds(30);
  bool held = false;
  detail::wait_until([&] {
    held = condition();
    return held || detail::Clock::now() > deadline;
  });
  return held;
}

void Scripted::script(Action action) {
  scripted_action = std::move(action);
  barrier(world());
}

void Scripted::update(const ScriptedOptions& /*options*/, const Update& update) {
  scripted_action(Tensor::wrap(update.parameter), update.gradient);
}

}  // namespace cohort::test
