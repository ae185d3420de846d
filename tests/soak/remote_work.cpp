// The activities in which each rank calls on whichever others it likes.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <cohort/cohort.hpp>

#include "soak.hpp"

namespace cohort::soak {
namespace {

using rpc::RRef;
using Route = std::vector<int>;
using Values = std::vector<std::int64_t>;

/// Passes along the route, each rank adding its own number to every value.
constexpr rpc::Function<Values(Route, Values)> relay{"relay"};
constexpr rpc::Function<void(std::string)> complain{"complain"};
constexpr rpc::Function<Tensor(std::int64_t, double, bool)> make_tensor{"make_tensor"};
constexpr rpc::Function<Tensor(Route, RRef<Tensor>)> read_via{"read_via"};
constexpr rpc::Function<Tensor(RRef<Tensor>, Tensor)> scale{"scale"};

Route random_route(Activity& activity) {
  Route route(activity.own.below(4));
  for (int& rank : route) rank = activity.any_rank();
  return route;
}

int take_last(Route& route) {
  const int rank = route.back();
  route.pop_back();
  return rank;
}

bool is_all(const Tensor& tensor, std::int64_t size, double value) {
  return tensor.to_vector<double>() == std::vector(size, value);
}

}  // namespace

void define_functions(rpc::Agent& agent) {
  agent.define(relay, [&agent](Route route, Values values) {
    for (std::int64_t& value : values) value += agent.rank();
    if (route.empty()) return values;
    const int next = take_last(route);
    return agent.call(next, relay, route, values);
  });
  agent.define(complain, [](const std::string& text) { throw std::runtime_error(text); });
  agent.define(make_tensor, [](std::int64_t size, double value, bool trainable) {
    return Tensor::full({size}, value, DType::float64).set_requires_grad(trainable);
  });
  agent.define(read_via, [&agent](Route route, const RRef<Tensor>& reference) {
    if (route.empty()) return reference.to_here();
    const int next = take_last(route);
    return agent.call(next, read_via, route, reference);
  });
  agent.define(
      scale, [](const RRef<Tensor>& weight, const Tensor& x) { return weight.local_value() * x; });
}

Round calls(Activity& activity) {
  return [&activity] {
    std::vector<std::pair<Future<Values>, Values>> pending;
    for (std::int64_t count = activity.own.size(5); count > 0; --count) {
      const int first = activity.any_rank();
      const Route route = random_route(activity);
      Values values(activity.own.size(activity.own.one_in(50) ? 19 : 14));
      std::iota(values.begin(), values.end(), activity.own.below(1'000'000));
      const Future<Values> answer = activity.agent.call_async(first, relay, route, values);
      const int added = std::accumulate(route.begin(), route.end(), first);
      for (std::int64_t& value : values) value += added;
      pending.emplace_back(answer, values);
      activity.dawdle();
    }
    const std::string text = std::to_string(activity.own.seed());
    std::string heard;
    try {
      activity.agent.call(activity.any_rank(), complain, text);
    } catch (const RemoteError& error) {
      heard = error.what();
    }
    check(heard.find(text) != std::string::npos);
    for (auto& [answer, expected] : pending) check(answer.get() == expected);
  };
}

Round references(Activity& activity) {
  return [&activity] {
    // Every rank writes to every other's tensor, whole, so that a torn read would show.
    const std::int64_t size = activity.common.size(14);
    const auto shared = all_gather_object(
        activity.group, activity.agent.own(Tensor::zeros({size}, DType::float64)));
    std::vector<double> added(shared.size());
    for (int count = 0; count < 8; ++count) {
      const int owner = activity.any_rank();
      const Tensor before = shared[owner].fetch_and_add(1.0);
      const double seen = before.to_vector<double>().front();
      check(is_all(before, size, seen) && seen >= added[owner]++);
      activity.dawdle();
      const Tensor after = shared[owner].to_here();
      const double now = after.to_vector<double>().front();
      check(is_all(after, size, now) && now > seen);

      // This one is sent on, and dropped here, perhaps before its value exists.
      const auto value = static_cast<double>(activity.own.below(1000));
      Future<Tensor> copy = activity.agent.call_async(
          activity.any_rank(), read_via, random_route(activity),
          activity.agent.remote(activity.any_rank(), make_tensor, size, value, false));
      check(is_all(copy.get(), size, value));
    }
    all_reduce(activity.group, added);
    const int owner = activity.any_rank();
    check(is_all(shared[owner].to_here(), size, added[owner]));
  };
}

// The loss is the sum of x times the product of the weights. Powers of two keep it all exact.
Round distributed_backward(Activity& activity) {
  return [&activity] {
    rpc::Agent& agent = activity.agent;
    const std::int64_t size = activity.own.size(13);
    std::vector<RRef<Tensor>> weights(activity.own.size(3));
    std::vector<double> values;
    double product = 1;
    for (auto& weight : weights) {
      product *= values.emplace_back(std::ldexp(1, static_cast<int>(activity.own.below(7)) - 3));
      weight = agent.remote(activity.any_rank(), make_tensor, size, values.back(), true);
    }
    DistributedOptimizer optimizer(agent, weights, optim::SgdOptions{.lr = 0.25});

    const AutogradContext context(agent);
    const Tensor x = Tensor::full({size}, 3, DType::float64).set_requires_grad();
    Tensor y = x;
    for (const RRef<Tensor>& weight : weights) {
      if (activity.own.one_in(4)) agent.call(weight.owner(), scale, weight, y);  // Goes unused.
      y = activity.own.one_in(3) ? weight.to_here() * y
                                 : agent.call(weight.owner(), scale, weight, y);
      activity.dawdle();
    }
    context.backward(sum(y));
    check(is_all(context.gradient(x), size, product));
    optimizer.step(context);
    const NoGrad untracked;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      check(is_all(weights[i].to_here(), size, values[i] - 0.25 * 3 * product / values[i]));
    }
  };
}

}  // namespace cohort::soak
