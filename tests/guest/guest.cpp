// Usage: guest_cxx single|multiple DIRECTORY
// Uses each part of Cohort inside a solver, and checks after each that the solver is undisturbed.

#include <mpi.h>

#include <cfenv>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include <cohort/checkpoint/checkpointer.hpp>
#include <cohort/comm/comm.hpp>
#include <cohort/rpc/rpc.hpp>
#include <cohort/surrogate/surrogate.hpp>

#include "guest/host.h"

namespace cohort::test {
namespace {

namespace fs = std::filesystem;

template <class Body>
bool throws(Body&& body) {
  try {
    body();
  } catch (const Error&) {
    return true;
  }
  return false;
}

/// The checks must be able to fail.
void disturb_and_repair(MPI_Comm solver) {
  const auto noticed = [](const auto& disturb, const auto& repair) {
    disturb();
    const bool seen = host_disturbance() != nullptr;
    repair();
    host_check("a disturbance on purpose", seen);
  };
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(solver, &handler);
  noticed([&] { MPI_Comm_set_errhandler(solver, MPI_ERRORS_RETURN); },
          [&] { MPI_Comm_set_errhandler(solver, handler); });
  MPI_Errhandler_free(&handler);
  void (*previous)(int) = nullptr;
  noticed([&] { previous = std::signal(SIGINT, SIG_IGN); }, [&] { std::signal(SIGINT, previous); });
  noticed([] { std::fesetround(FE_UPWARD); }, [] { std::fesetround(FE_TOWARDZERO); });
}

void use_collectives(const Group& world) {
  std::vector<double> values(100'000, 1);
  all_reduce_async(world, values).wait();
  host_check("all_reduce", values.back() == world.size());

  const Future<void> sent = send_async(world, values, (world.rank() + 1) % world.size());
  std::vector<double> received(values.size());
  recv(world, received, (world.rank() + world.size() - 1) % world.size());
  sent.wait();
  host_check("send and recv", received == values);

  const Group half = world.split(world.rank() % 2);
  host_check("split", std::ssize(all_gather_object(half, std::string("text"))) == half.size());

  values.resize(world.rank() + 1);
  host_check("a mismatch", throws([&] { all_reduce(world, values); }));
}

/// Whether or not MPI can make the windows, the solver's handler must not hear of it.
void use_remote_calls(const Group& world) {
  constexpr rpc::Function<Tensor(int)> filled{"filled"};
  rpc::Agent agent(world);
  agent.define(filled, [](int value) { return Tensor::full({1}, value); });
  agent.start();
  const Tensor value = agent.remote((world.rank() + 1) % world.size(), filled, 5).to_here();
  agent.shutdown();  // It gives the solver its action for SIGSEGV back.
  host_check("a remote reference", value.item() == 5);
}

void use_trainer(const Group& world, const std::string& activation, const fs::path& directory) {
  // The constant input has no variance to divide by, and the last rank has no samples.
  auto trainer = surrogate::Trainer::from_json(world, R"({
    "inputs": [{"name": "x", "standardize": "field"}, {"name": "same", "standardize": "field"}],
    "outputs": [{"name": "y", "standardize": "field"}], "optimizer": {"lr": 0.02},
    "max_grad_norm": 1, "model": {"hidden": [13], "activation": ")" +
                                                          activation + "\"}}");
  std::vector<double> x(world.rank() == world.size() - 1 ? 0 : 21);
  std::vector<double> y(x.size());
  const std::vector<double> same(x.size(), 300);
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = 0.1 * i + world.rank();
    y[i] = 3 * x[i] + 1;
  }
  const double first = trainer.train({{x, 0}, {same, 0}}, {y, 0});
  double last = first;
  for (int step = 0; step < 60; ++step) last = trainer.train({{x, 0}, {same, 0}}, {y, 0});
  host_check("training", last < first / 10);

  trainer.save(directory);
  trainer.load(directory);
  host_check("saving and loading the trainer", trainer.step_count() == 61);

  const surrogate::Predictor predictor(directory);
  const double one = 1;
  const double constant = 300;
  double predicted = 0;
  double slope = 0;
  double unused = 0;
  constexpr int single = surrogate::one_sample;
  predictor.predict_with_gradient({{one, single}, {constant, single}}, {predicted, single},
                                  {one, single}, {{slope, single}, {unused, single}});
  host_check("predicting", std::abs(predicted - 4) < 1 && slope > 1);
}

void use_checkpoints(const Group& world, const fs::path& directory) {
  std::vector<double> field(1000, world.rank());
  Checkpointer checkpoints(world, directory, {.keep_last = 1});
  checkpoints.add_array("field", field, StateScope::per_rank);
  checkpoints.save("first");
  checkpoints.save("second");
  field[0] = -1;
  checkpoints.load_latest();
  host_check("a checkpoint", field[0] == world.rank());
  host_check("a missing checkpoint", throws([&] { checkpoints.load("first"); }));
}

}  // namespace
}  // namespace cohort::test

int main(int /*argc*/, char** argv) {
  using namespace cohort::test;
  const int level = argv[1] == std::string("single") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
  const fs::path directory = argv[2];
  int provided = 0;
  int rank = 0;
  MPI_Init_thread(nullptr, nullptr, level, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) fs::remove_all(directory);
  MPI_Comm solver = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &solver);

  host_begin(MPI_Comm_c2f(solver));
  disturb_and_repair(solver);
  {
    const cohort::Runtime runtime(solver);
    use_collectives(runtime.world());
    use_collectives(runtime.group(MPI_COMM_WORLD));
    use_remote_calls(runtime.world());
    for (const char* activation : {"relu", "tanh", "sigmoid", "gelu", "silu"}) {
      use_trainer(runtime.world(), activation, directory / activation);
    }
    use_checkpoints(runtime.world(), directory / "checkpoints");
  }
  host_end();
  MPI_Comm_free(&solver);
  return MPI_Finalize();
}
