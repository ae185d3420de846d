// The code of docs/rpc.md.

#include <cstdio>
#include <map>

#include <cohort/comm/run.hpp>
#include <cohort/rpc/rpc.hpp>

namespace rpc = cohort::rpc;
using namespace std::chrono_literals;

constexpr rpc::Function<void(std::string, double)> store{"store"};
constexpr rpc::Function<double(std::string)> look_up{"look_up"};

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    std::map<std::string, cohort::Promise<double>> table;
    rpc::Agent agent(world, {.name = world.rank() == 0 ? "server" : ""});
    agent.define(store, [&](const std::string& key, double value) { table[key].set_value(value); });
    agent.define(look_up, [&](const std::string& key) { return table[key].future(); });
    agent.start();

    if (world.rank() == 1) {
      cohort::Future<double> energy = agent.call_async("server", look_up, "energy");
      agent.call(0, {.timeout = 30s}, store, "energy", -1.5);
      std::printf("energy: %g\n", energy.get());
    }
    agent.shutdown();
  });
}
