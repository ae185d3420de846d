// Remote calls from rank 0 to rank 1, beside a bare MPI ping-pong.

#include <memory>

#include <cohort/rpc/agent.hpp>

#include "core/async/progress.hpp"
#include "harness.hpp"

namespace cohort::bench {
namespace {

constexpr rpc::Function<int(int)> echo{"echo"};
constexpr rpc::Function<Tensor(Tensor)> echo_tensor{"echo_tensor"};

struct Service {
  Service() {
    agent.define(echo, [this](int value) {
      ++served;
      return value;
    });
    agent.define(echo_tensor, [](Tensor tensor) { return tensor; });
    agent.start();
  }
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service() { agent.shutdown(); }  // NOLINT(bugprone-exception-escape)

  std::int64_t served = 0;
  std::int64_t awaited = 0;
  rpc::Agent agent{world()};
};

Contender ping_pong(int bytes) {
  return {"floor", [bytes, data = std::make_shared<std::vector<char>>(bytes)] {
            const int rank = world().rank();
            if (rank == 0) MPI_Send(data->data(), bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(data->data(), bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 1) MPI_Send(data->data(), bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
          }};
}

std::vector<Contender> round_trip() {
  const auto call = [service = std::make_shared<Service>()] {
    if (world().rank() == 0) return void(service->agent.call(1, echo, 1));
    ++service->awaited;
    detail::wait_until([&] { return service->served >= service->awaited; });
  };
  return {{"cohort", call}, ping_pong(sizeof(int))};
}

std::vector<Contender> thousand_calls() {
  const auto call = [service = std::make_shared<Service>()] {
    std::vector<Future<int>> futures(world().rank() == 0 ? 1000 : 0);
    for (Future<int>& future : futures) future = service->agent.call_async(1, echo, 1);
    wait_all(futures);
    barrier(world());
  };
  return {{"cohort", call}};
}

std::vector<Contender> large_tensor() {
  constexpr int bytes = 16 << 20;
  const auto call = [service = std::make_shared<Service>(), tensor = Tensor::ones({bytes / 4})] {
    if (world().rank() == 0) service->agent.call(1, echo_tensor, tensor);
    barrier(world());
  };
  return {{"cohort", call}, ping_pong(bytes)};
}

[[maybe_unused]] const bool registered = [] {
  add_comparison("rpc/round_trip", round_trip);
  add_comparison("rpc/1000_async", thousand_calls);
  add_comparison("rpc/16MiB", large_tensor, 20);
  return true;
}();

}  // namespace
}  // namespace cohort::bench
