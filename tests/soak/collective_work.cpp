// The activities in which all ranks take part together.

#include <algorithm>
#include <cmath>

#include <cohort/cohort.hpp>

#include "soak.hpp"

namespace cohort::soak {
namespace {

/// Small whole numbers, so that every sum is exact.
std::vector<float> pattern(int rank, std::int64_t size) {
  std::vector<float> values(size);
  for (std::int64_t i = 0; i < size; ++i) values[i] = static_cast<float>((i + rank) % 7);
  return values;
}

void reduce_arrays(Activity& activity, const Group& group) {
  const std::int64_t size = activity.common.size(17);
  std::vector<float> first = pattern(group.rank(), size);
  std::vector<float> second = first;
  const Future<void> pending = all_reduce_async(group, first);
  activity.dawdle();
  broadcast(group, second, group.size() - 1);
  pending.wait();
  std::vector<float> total(size);
  for (int rank = 0; rank < group.size(); ++rank) {
    std::ranges::transform(total, pattern(rank, size), total.begin(), std::plus());
  }
  check(first == total);
  check(second == pattern(group.size() - 1, size));
}

void gather_objects(Activity& activity, const Group& group) {
  const std::int64_t size = activity.common.size(15);
  const auto all = all_gather_object(group, pattern(group.rank(), size * group.rank()));
  for (int rank = 0; rank < group.size(); ++rank) check(all[rank] == pattern(rank, size * rank));
}

void pass_around(Activity& activity, const Group& group) {
  const std::int64_t size = activity.common.size(17);
  const int previous = (group.rank() + group.size() - 1) % group.size();
  const std::vector<float> mine = pattern(group.rank(), size);
  std::vector<float> theirs(size);
  const Future<void> sent = send_async(group, mine, (group.rank() + 1) % group.size());
  activity.dawdle();
  recv(group, theirs, previous);
  sent.wait();
  check(theirs == pattern(previous, size));
}

void disagree(Activity& activity, const Group& group) {
  const std::int64_t size = activity.common.size(15) + (group.rank() == 1 ? 1 : 0);
  std::vector<float> values = pattern(1, size);
  bool refused = false;
  try {
    all_reduce(group, values);
  } catch (const MismatchError&) {
    refused = true;
  }
  check(refused == (group.size() > 1));
  check(values == pattern(1, size));
}

Tensor random_values(Dice& dice, const Shape& shape) {
  std::vector<double> values(shape[0] * shape[1]);
  for (double& value : values) value = static_cast<double>(dice.below(2001) - 1000) / 2000;
  return Tensor::from(values, shape);
}

std::vector<double> weights_of(const nn::Module& model) {
  std::vector<double> all;
  for (const Tensor& parameter : model.parameters()) {
    std::ranges::copy(parameter.to_vector<double>(), std::back_inserter(all));
  }
  return all;
}

/// Trains a replica on this rank's share of each batch, and a local twin on all of it.
template <class Optimizer>
void train_with(Activity& activity, const DistributedDataParallel& ddp, Optimizer& optimizer,
                const nn::Sequential& twin, optim::Sgd& twin_optimizer) {
  const Group& group = activity.group;
  const auto step = [&](const Tensor& inputs, const Tensor& targets) {
    const std::int64_t begin = inputs.size(0) * group.rank() / group.size();
    const std::int64_t end = inputs.size(0) * (group.rank() + 1) / group.size();
    optimizer.zero_grad();
    ddp.set_sample_count(end - begin);
    activity.dawdle();
    mse_loss(ddp(slice(inputs, 0, begin, end)), slice(targets, 0, begin, end)).backward();
    activity.dawdle();
    optimizer.step();
  };
  Checkpointer checkpoints(group, activity.directory / "checkpoints",
                           {.keep_last = 2, .default_generator = false});
  checkpoints.add("model", ddp);
  checkpoints.add("optimizer", optimizer);

  for (int count = 0; count < 8; ++count) {
    const std::int64_t samples = activity.common.size(4);
    const Tensor inputs = random_values(activity.common, {samples, 16});
    const Tensor targets = random_values(activity.common, {samples, 4});
    const bool rewinds = activity.common.one_in(8);
    if (rewinds) checkpoints.save("at-" + std::to_string(activity.common.below(3)));
    step(inputs, targets);
    const std::vector<double> weights = weights_of(ddp.module());
    if (rewinds) {
      step(2 * inputs, targets);
      check(checkpoints.load_latest().has_value());
      step(inputs, targets);
      check(weights_of(ddp.module()) == weights);
    }
    twin_optimizer.zero_grad();
    mse_loss(twin(inputs), targets).backward();
    twin_optimizer.step();
    check(std::ranges::equal(weights, weights_of(twin),
                             [](double a, double b) { return std::abs(a - b) < 1e-10; }));
  }
}

}  // namespace

Round collectives(Activity& activity) {
  return [&activity] {
    std::vector<int> members;
    for (int rank = activity.group.size(); rank-- > 0;) {
      if (!activity.common.one_in(4)) members.push_back(rank);
    }
    const std::optional<Group> group =
        activity.common.one_in(4) ? activity.group.subgroup(members) : activity.group;
    // Dice of their own, since ranks outside the subgroup roll none.
    Activity part{activity.group,
                  activity.agent,
                  {},
                  Dice{activity.common.seed()},
                  Dice{activity.own.seed()}};
    constexpr std::array operations{reduce_arrays, gather_objects, pass_around, disagree};
    for (int count = 0; group && count < 10; ++count) {
      part.dawdle();
      operations[part.common.below(operations.size())](part, *group);
    }
  };
}

Round training(Activity& activity) {
  return [&activity] {
    const std::int64_t width = activity.common.size(10);
    const auto make_model = [width] {
      nn::Sequential model(nn::Linear(16, width), nn::Tanh(), nn::Linear(width, 4));
      model.to(DType::float64);
      return model;
    };
    const auto bucket_bytes = static_cast<std::size_t>(activity.common.size(18));
    const DistributedDataParallel ddp(activity.group, make_model(),
                                      {.bucket_bytes = bucket_bytes, .first_bucket_bytes = 64});
    const nn::Sequential twin = make_model();
    twin.load_state_dict(ddp.module().state_dict());
    constexpr optim::SgdOptions options{.lr = 0.01, .momentum = 0.9};
    optim::Sgd twin_optimizer(twin.parameters(), options);
    if (activity.common.one_in(2)) {
      ShardedOptimizer optimizer(ddp, options);
      train_with(activity, ddp, optimizer, twin, twin_optimizer);
    } else {
      optim::Sgd optimizer(ddp.module().parameters(), options);
      train_with(activity, ddp, optimizer, twin, twin_optimizer);
    }
  };
}

}  // namespace cohort::soak
