#include "model_parallel/random_graph.hpp"

#include <map>
#include <random>

#include "model_parallel/cluster.hpp"

namespace cohort::test {
namespace {

constexpr std::int64_t height = 4;

struct Program {
  unsigned seed = 0;
  int depth = 0;
  int rank = 0;  ///< Where it runs, or pretends to.
  std::vector<Tensor> inputs{};
};

struct Results {
  Tensor first;
  std::map<int, std::optional<Tensor>> others;
};

constexpr Function<Results(Program)> evaluate{"evaluate"};
constexpr Function<Tensor(Program)> evaluate_first{"evaluate_first"};
constexpr Function<Tensor(TensorRef)> fetch{"fetch"};

Tensor fixed_values(int number) {
  const Tensor steps = Tensor::arange(height * 3, DType::float64);
  return reshape(tanh(steps * 0.17 - 1 + 0.3 * number), {height, 3});
}

/// Runs programs across the ranks or, with no agent, all in this process.
struct Interpreter {
  rpc::Agent* agent = nullptr;
  Device device = Device::cpu;
  std::vector<Tensor> copies{};  ///< Of each rank's parameter, if there is no agent.
  std::vector<TensorRef> parameters{};

  int size() const { return static_cast<int>(agent ? parameters.size() : copies.size()); }

  Tensor own(int rank) const { return agent ? parameters[rank].local_value() : copies[rank]; }

  Tensor read(int owner) const { return agent ? parameters[owner].to_here() : copies[owner]; }

  Tensor read_rows(int owner, const std::vector<std::int64_t>& rows) const {
    if (agent) return parameters[owner].to_here_async(rpc::rows(rows)).get();
    std::vector<Tensor> parts;
    parts.reserve(rows.size());
    for (const std::int64_t row : rows) parts.push_back(slice(copies[owner], 0, row, row + 1));
    return concatenate(parts);
  }

  Results call(const Program& program) const {
    return agent ? agent->call(program.rank, evaluate, program) : run(program);
  }

  /// A second call is made from the first one's continuation.
  Tensor call_and_continue(const Program& program, int then) const {
    if (!agent) return run(program).first * 2;
    return agent->call_async(program.rank, evaluate_first, program)
        .then([this, then](const Tensor& x) { return agent->call(then, twice, x); })
        .get();
  }

  /// The result stays where it was made, and a third rank reads it.
  Tensor keep_and_fetch(const Program& program, int reader) const {
    if (!agent) return run(program).first;
    return agent->call(reader, fetch, agent->remote(program.rank, evaluate_first, program));
  }

  Results run(const Program& program) const {
    std::mt19937 random(program.seed);
    const auto below = [&](std::int64_t bound) { return static_cast<int>(random() % bound); };
    std::vector<Tensor> pool;
    const auto add = [&](const Tensor& value) { pool.push_back(value.to(device)); };
    const auto any = [&] { return pool[below(std::ssize(pool))]; };
    for (const Tensor& input : program.inputs) add(input);
    for (int step = 0; step < 6; ++step) {
      const Tensor a = any();
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the pool grows below.
      const Tensor b = pool.back();
      const int other = below(size());
      const Program inner{
          static_cast<unsigned>(random()), program.depth - 1, below(size()), {a, b}};
      switch (below(program.depth > 0 ? 8 : 4)) {
        case 0: add(tanh(a * b + b)); break;
        case 1: add(own(program.rank) * a + b); break;
        case 2: add(read(other).to(device) * b); break;
        case 3: {
          std::vector<std::int64_t> rows(height);
          for (std::int64_t& row : rows) row = below(height);
          add(read_rows(other, rows).to(device) + a);
          break;
        }
        case 4: add(call_and_continue(inner, other)); break;
        case 5: add(keep_and_fetch(inner, other)); break;
        default: {
          const Results results = call(inner);
          for (const auto& [key, value] : results.others) {
            if (value) add(*value);
          }
          add(results.first);
        }
      }
    }
    return {tanh(pool.back() + any()), {{1, any()}, {2, std::nullopt}, {3, any()}}};
  }
};

void expect_same_gradient(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.defined(), expected.defined());
  if (!actual.defined()) return;
  EXPECT_TRUE(is_near(actual, expected, 1e-10));
}

}  // namespace

void expect_single_process_gradients(rpc::Agent& agent, int count, Device device) {
  const auto spread = std::make_shared<Interpreter>(Interpreter{&agent, device});
  spread->parameters = all_gather_object(
      world(), agent.own(fixed_values(agent.rank()).to(device).set_requires_grad()));
  agent.define(evaluate, [spread](const Program& program) { return spread->run(program); });
  agent.define(evaluate_first,
               [spread](const Program& program) { return spread->run(program).first; });
  agent.define(fetch, [](const TensorRef& value) { return value.to_here(); });
  agent.start();

  int with_all_gradients = 0;
  for (int number = 0; number < count; ++number) {
    const unsigned seed = 1000 * agent.rank() + number;
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const Tensor input = fixed_values(-1).set_requires_grad();
    const Program program{seed, 2, agent.rank(), {input, fixed_values(-2)}};
    const auto loss_of = [](const Results& results) {
      return sum(results.first * *results.others.at(1));
    };

    Interpreter local;
    for (int rank = 0; rank < agent.size(); ++rank) {
      local.copies.push_back(fixed_values(rank).set_requires_grad());
    }
    const Tensor expected = loss_of(local.run(program));
    if (!expected.requires_grad()) continue;
    expected.backward();

    const AutogradContext context(agent);
    const Tensor loss = loss_of(spread->run(program));
    EXPECT_TRUE(is_near(loss, expected, 1e-10));
    context.backward(loss);
    expect_same_gradient(context.gradient(input), input.grad());
    bool all = true;
    for (int rank = 0; rank < agent.size(); ++rank) {
      expect_same_gradient(context.gradient(spread->parameters[rank]), local.copies[rank].grad());
      all &= local.copies[rank].grad().defined();
    }
    with_all_gradients += all ? 1 : 0;
  }
  EXPECT_GT(with_all_gradients, 0);
  EXPECT_FALSE(spread->own(agent.rank()).grad().defined());
}

}  // namespace cohort::test
