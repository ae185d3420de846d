// The activities in which all ranks take part together.

#include <algorithm>
#include <cmath>
#include <span>

#include <cohort/cohort.hpp>

#include "soak.hpp"

namespace cohort::soak {
namespace {

/// The data of one operation. It differs by rank, place and operation, so that stale or misplaced
/// bytes show. The numbers are whole and small, so that every sum is exact.
class Pattern {
 public:
  /// Most arrays are small, and a few large enough to be pipelined.
  explicit Pattern(Dice& common)
      : size(common.size(common.one_in(20) ? 21 : 17)), salt_(common.below(period)) {}

  std::vector<float> of(int rank) const { return of(rank, 0, size); }

  std::vector<float> of(int rank, std::int64_t first, std::int64_t count) const {
    std::vector<float> values(count);
    float* value = values.data();
    for (std::int64_t i = first; i < first + count; ++i) {
      *value++ = static_cast<float>((salt_ + i * (rank + 1) + rank) % period);
    }
    return values;
  }

  std::vector<float> total(int ranks) const {
    std::vector<float> sum(size);
    for (int rank = 0; rank < ranks; ++rank) {
      std::ranges::transform(sum, of(rank), sum.begin(), std::plus());
    }
    return sum;
  }

  const std::int64_t size;

 private:
  static constexpr std::int64_t period = 100'003;
  std::int64_t salt_;
};

void reduce_arrays(Activity& activity, const Group& group) {
  const Pattern pattern(activity.common);
  std::vector<float> first = pattern.of(group.rank());
  std::vector<float> second = first;
  const Future<void> pending = all_reduce_async(group, first);
  activity.dawdle();
  broadcast(group, second, group.size() - 1);
  pending.wait();
  check(first == pattern.total(group.size()));
  check(second == pattern.of(group.size() - 1));
}

void reduce_in_shared_memory(Activity& activity, const Group& group) {
  const Pattern pattern(activity.common);
  const Tensor values = allocate_shared(group, {pattern.size});
  std::ranges::copy(pattern.of(group.rank()), static_cast<float*>(values.mutable_view().data()));
  activity.dawdle();
  all_reduce(group, values);
  check(values.to_vector<float>() == pattern.total(group.size()));
}

void exchange_blocks(Activity& activity, const Group& group) {
  const Pattern pattern(activity.common);
  const std::int64_t block = pattern.size / group.size();
  const std::vector<float> mine = pattern.of(group.rank(), 0, block * group.size());
  std::vector<float> theirs(mine.size());
  all_to_all(group, mine, theirs);
  for (int rank = 0; rank < group.size(); ++rank) {
    check(std::ranges::equal(std::span(theirs).subspan(rank * block, block),
                             pattern.of(rank, group.rank() * block, block)));
  }
  const int root = static_cast<int>(activity.common.below(group.size()));
  std::vector<float> share(block);
  scatter(group, mine, share, root);
  check(share == pattern.of(root, group.rank() * block, block));
  activity.dawdle();
  gather(group, share, theirs, root);
  check(group.rank() != root || theirs == mine);
}

void gather_objects(Activity& activity, const Group& group) {
  const Pattern pattern(activity.common);
  const auto object_of = [&](int rank) { return pattern.of(rank, 0, pattern.size / 4 * rank); };
  const auto all = all_gather_object(group, object_of(group.rank()));
  for (int rank = 0; rank < group.size(); ++rank) check(all[rank] == object_of(rank));
}

void pass_around(Activity& activity, const Group& group) {
  const Pattern pattern(activity.common);
  const int previous = (group.rank() + group.size() - 1) % group.size();
  const std::vector<float> mine = pattern.of(group.rank());
  std::vector<float> theirs(pattern.size);
  const Future<void> sent = send_async(group, mine, (group.rank() + 1) % group.size());
  activity.dawdle();
  recv(group, theirs, previous);
  sent.wait();
  check(theirs == pattern.of(previous));
}

void disagree(Activity& activity, const Group& group) {
  const Pattern pattern(activity.common);
  const std::int64_t size = pattern.size / 4 + (group.rank() == 1 ? 1 : 0);
  std::vector<float> values = pattern.of(1, 0, size);
  bool refused = false;
  try {
    all_reduce(group, values);
  } catch (const MismatchError&) {
    refused = true;
  }
  check(refused == (group.size() > 1));
  check(values == pattern.of(1, 0, size));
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
    constexpr std::array operations{reduce_arrays,   reduce_in_shared_memory,
                                    exchange_blocks, gather_objects,
                                    pass_around,     disagree};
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
