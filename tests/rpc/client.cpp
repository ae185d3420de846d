// Shares no code with the server in jobs.cpp: only names and the shapes of types.

#include <cstdio>

#include <cohort/comm/run.hpp>
#include <cohort/rpc/agent.hpp>

namespace cohort::test {
namespace {

struct Point {
  double x = 0;
  double y = 0;
};

struct Record {
  std::string key;
};

void use_servers(const Group& world) {
  rpc::Agent agent(world);
  agent.define(rpc::Function<double()>("factor"), [] { return 10.0; });
  agent.start();
  const Point point = agent.call("server2", rpc::Function<Point(Point)>("scale"), {1, 3});
  std::printf("scaled to %g, %g\n", point.x, point.y);
  try {
    agent.call("server1", rpc::Function<void(Record)>("file"), {"key"});
  } catch (const MismatchError& error) {
    std::puts(error.what());
  }
  agent.shutdown();
}

}  // namespace
}  // namespace cohort::test

int main(int argc, char** argv) { return cohort::run(argc, argv, cohort::test::use_servers); }
