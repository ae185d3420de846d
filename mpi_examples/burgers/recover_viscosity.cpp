// Finds the viscosity from two snapshots of the flow, by gradient descent through the solver.

#include <mpi.h>

#include <cstdio>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/comm.hpp>
#include <cohort/optim/optim.hpp>

#include "differentiable_step.hpp"

int main(int argc, char** argv) {
  using cohort::Tensor;
  constexpr int steps = 50;

  MPI_Init(&argc, &argv);
  const burgers::Strip strip(MPI_COMM_WORLD);
  const burgers::Field start = burgers::initial_field(strip);
  const Tensor observed = Tensor::from(burgers::advance(strip, start, steps));

  const cohort::Group world = cohort::Runtime(MPI_COMM_WORLD).world();
  const Tensor nu = Tensor::full({}, 1.0, cohort::DType::float64).set_requires_grad();
  cohort::optim::Sgd optimizer({nu}, {.lr = 0.003});

  for (int iteration = 0; iteration <= 10; ++iteration) {
    Tensor u = Tensor::from(start);
    for (int i = 0; i < steps; ++i) u = burgers::differentiable_step(strip, u, nu);
    const Tensor misfit = sum(pow(u - observed, 2));
    optimizer.zero_grad();
    misfit.backward();
    cohort::all_reduce(world, nu.grad());

    double total = misfit.item();
    cohort::all_reduce(world, total);
    if (world.rank() == 0 && iteration % 2 == 0) {
      std::printf("iteration %2d: viscosity %.9f, misfit %.2e\n", iteration, nu.item(), total);
    }
    optimizer.step();
  }
  MPI_Finalize();
}
