// Usage: burgers_remote_trainers [PICTURE.ppm]
// Half of the ranks solve, and the others train. Samples stay on the solver's ranks until a trainer
// reads them by remote reference, and the solver takes its next leap while the trainers work.

#include <mpi.h>

#include <cstdio>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <cohort/comm/comm.hpp>
#include <cohort/rpc/rpc.hpp>

#include "learning.hpp"

namespace {

using cohort::Tensor;
namespace rpc = cohort::rpc;

/// One solver rank's samples. They are freed once no rank holds these references.
struct Offer {
  rpc::RRef<Tensor> patches;
  rpc::RRef<Tensor> changes;
};

void solve(MPI_Comm solvers, rpc::Agent& agent, const std::string& picture) {
  const burgers::Strip strip(solvers);
  burgers::Field u = burgers::initial_field(strip);
  for (int i = 0; i < burgers::training_leaps; ++i) {
    const auto [patches, changes] = burgers::leap(strip, u);
    const Offer offer{agent.own(Tensor::from(patches)), agent.own(Tensor::from(changes))};
    cohort::all_gather_object(agent.group(), std::optional(offer));
  }

  cohort::surrogate::Predictor predictor;
  predictor.receive(agent.group(), /*root=*/agent.size() - 1);
  burgers::judge(strip, u, predictor, picture);
}

void append(std::vector<double>& values, const rpc::RRef<Tensor>& remote) {
  const std::vector<double> more = remote.to_here().to_vector<double>();
  values.insert(values.end(), more.begin(), more.end());
}

void learn(const cohort::Group& trainers, rpc::Agent& agent) {
  auto trainer = cohort::surrogate::Trainer::from_json(trainers, burgers::description);
  const int solver_count = agent.size() - trainers.size();
  for (int i = 0; i < burgers::training_leaps; ++i) {
    const auto offers = cohort::all_gather_object(agent.group(), std::optional<Offer>());
    burgers::Samples samples;
    for (int solver = trainers.rank(); solver < solver_count; solver += trainers.size()) {
      append(samples.patches, offers[solver]->patches);
      append(samples.changes, offers[solver]->changes);
    }
    burgers::train(trainer, samples);
  }
  trainer.publish(agent.group(), /*root=*/agent.size() - 1);
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  const cohort::Runtime runtime(MPI_COMM_WORLD);
  const cohort::Group world = runtime.world();
  if (world.size() < 2) throw std::invalid_argument("run at least one solver and one trainer");

  const bool solves = world.rank() < (world.size() + 1) / 2;
  const cohort::Group peers = world.split(solves ? 0 : 1);
  rpc::Agent agent(world);
  agent.start();
  if (solves) {
    solve(peers.mpi_comm(), agent, argc > 1 ? argv[1] : "burgers.ppm");
  } else {
    learn(peers, agent);
  }
  agent.shutdown();
  MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  MPI_Abort(MPI_COMM_WORLD, 1);
}
