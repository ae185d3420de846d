// Adaptive integration with a queue on rank 0. Every rank takes an interval, and either adds its
// area or puts both halves back, so nobody knows in advance how much work there is.

#include <cmath>
#include <cstdio>
#include <deque>
#include <optional>

#include <cohort/comm/run.hpp>
#include <cohort/rpc/rpc.hpp>

namespace {

struct Interval {
  double from = 0;
  double to = 0;
};

struct Outcome {
  double area = 0;
  std::vector<Interval> parts;  ///< To be done in its place.
};

/// Empty once all the work is done.
using Assignment = std::optional<Interval>;

constexpr cohort::rpc::Function<Assignment()> take{"take"};
constexpr cohort::rpc::Function<void(Outcome)> report{"report"};

/// Only handlers use it, and they run one at a time, so it needs no lock.
class Queue {
 public:
  cohort::Future<Assignment> take() {
    const cohort::Future<Assignment> assignment = idle_.emplace_back().future();
    hand_out();
    return assignment;
  }

  void report(const Outcome& outcome) {
    area += outcome.area;
    ++intervals;
    --in_progress_;
    todo_.insert(todo_.end(), outcome.parts.begin(), outcome.parts.end());
    hand_out();
  }

  double area = 0;
  int intervals = 0;

 private:
  // While the queue is empty but work in progress may refill it, idle workers get no answer.
  void hand_out() {
    for (; !idle_.empty() && !todo_.empty(); idle_.pop_front(), todo_.pop_front()) {
      ++in_progress_;
      idle_.front().set_value(todo_.front());
    }
    for (; !idle_.empty() && in_progress_ == 0; idle_.pop_front()) {
      idle_.front().set_value(std::nullopt);
    }
  }

  std::deque<Interval> todo_{{0, 1}};
  std::deque<cohort::Promise<Assignment>> idle_;
  int in_progress_ = 0;
};

/// Simpson's rule under a quarter circle, whose steep end needs ever finer intervals.
double estimate(const Interval& interval) {
  const auto height = [](double x) { return std::sqrt(1 - x * x); };
  const auto [from, to] = interval;
  return (to - from) * (height(from) + 4 * height((from + to) / 2) + height(to)) / 6;
}

Outcome work_on(const Interval& whole) {
  const double middle = (whole.from + whole.to) / 2;
  const Interval left{whole.from, middle};
  const Interval right{middle, whole.to};
  const double area = estimate(left) + estimate(right);
  if (std::abs(area - estimate(whole)) < 1e-12) return {area, {}};
  return {0, {left, right}};
}

}  // namespace

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    Queue queue;
    cohort::rpc::Agent agent(world, {.name = world.rank() == 0 ? "queue" : ""});
    if (world.rank() == 0) {
      agent.define(take, [&] { return queue.take(); });
      agent.define(report, [&](const Outcome& outcome) { queue.report(outcome); });
    }
    agent.start();

    while (const Assignment interval = agent.call("queue", take)) {
      agent.call("queue", report, work_on(*interval));
    }

    agent.shutdown();
    if (world.rank() != 0) return;
    std::printf("pi = %.8f, from %d intervals\n", 4 * queue.area, queue.intervals);
  });
}
