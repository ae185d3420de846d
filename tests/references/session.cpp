#include "references/session.hpp"

#include <atomic>

#include "core/async/progress.hpp"
#include "rpc/references/references.hpp"

namespace cohort::test {
namespace {

using detail::Clock;

std::atomic<int> alive_count = 0;
std::atomic<int> made_count = 0;

}  // namespace

Counted Counted::make(int number) {
  ++alive_count;
  ++made_count;
  return {number, std::shared_ptr<void>(nullptr, [](void* /*none*/) { --alive_count; })};
}

int Counted::alive() { return alive_count; }
int Counted::made() { return made_count; }

Session::Session(const rpc::AgentOptions& options, const std::function<void(rpc::Agent&)>& define)
    : agent(world(), options) {
  agent.define(make_range, [](int count) { return Tensor::arange(count); });
  agent.define(make_counted, Counted::make);
  agent.define(number_of, [](const RRef<Counted>& value) { return value.to_here().number; });
  agent.define(make_behind_gate, [gate = Future<void>(gate_)](int number) {
    gate.wait();
    if (number < 0) throw std::runtime_error("the number is negative");
    return Counted::make(number);
  });
  if (define) define(agent);
  agent.start();
}

Session::~Session() {
  if (!gate_->done()) open_gate();
  if (running_) shutdown();
}

void Session::open_gate() { gate_->finish(); }

void Session::shutdown() {
  running_ = false;
  agent.shutdown();
}

RRef<Tensor> Session::share(const Tensor& tensor, int owner) {
  RRef<Tensor> shared;
  if (rank == owner) shared = agent.own(tensor);
  broadcast_object(world(), shared, owner);
  return shared;
}

void Session::expect_nothing_live() {
  barrier(world());
  EXPECT_TRUE(eventually([&] {
    const rpc::ReferenceStatistics now = statistics();
    return now.live_values + now.live_references + now.heap_bytes_in_use == 0 &&
           Counted::alive() == 0;
  })) << statistics().live_values
      << " values, " << statistics().live_references << " references, "
      << statistics().heap_bytes_in_use << " bytes, " << Counted::alive() << " objects";
  barrier(world());
}

bool Session::reads_one_sided(int owner) const {
  return writes_one_sided(owner) || references_of(agent).window().spans_hosts();
}

bool Session::writes_one_sided(int owner) const {
  return references_of(agent).window().node_peer(owner) != nullptr;
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = Clock::now() + std::chrono::seconds(30);
  detail::wait_until([&] { return condition() || Clock::now() > deadline; });
  return Clock::now() <= deadline;
}

void linger(std::chrono::microseconds time) {
  const auto end = Clock::now() + time;
  detail::wait_until([&] { return Clock::now() > end; });
}

}  // namespace cohort::test
