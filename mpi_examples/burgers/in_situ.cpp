// Usage: burgers_in_situ [PICTURE.ppm]
// The solver's own ranks train a surrogate as the flow evolves, and try it on the time that
// follows.

#include <mpi.h>

#include <cstdio>
#include <exception>

#include <cohort/comm/runtime.hpp>

#include "learning.hpp"

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  const burgers::Strip strip(MPI_COMM_WORLD);
  burgers::Field u = burgers::initial_field(strip);

  const cohort::Runtime runtime(MPI_COMM_WORLD);
  auto trainer = cohort::surrogate::Trainer::from_json(runtime.world(), burgers::description);
  for (int i = 0; i < burgers::training_leaps; ++i) {
    burgers::train(trainer, burgers::leap(strip, u));
  }

  const cohort::surrogate::Predictor predictor(trainer);
  burgers::judge(strip, u, predictor, argc > 1 ? argv[1] : "burgers.ppm");
  MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  MPI_Abort(MPI_COMM_WORLD, 1);
}
