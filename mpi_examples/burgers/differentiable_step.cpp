#include "differentiable_step.hpp"

#include <utility>

#include <cohort/autograd/function.hpp>

namespace burgers {

using cohort::Tensor;

Tensor differentiable_step(const Strip& strip, const Tensor& u, const Tensor& nu) {
  Padded before = strip.pad(u.to_vector<double>(), 1);
  const Tensor after = Tensor::from(step(strip, before, nu.item()), u.shape());

  auto adjoint = [&strip, u = std::move(before), nu = nu.item()](cohort::autograd::Backward& pass) {
    // A cell affects its neighbours, so it needs their gradients: a halo exchange again.
    const Padded g = strip.pad(pass.gradient().to_vector<double>(), 1);
    Field by_u(strip.cells());
    double by_nu = 0;
    for (int y = 0; y < strip.rows(); ++y) {
      for (int x = 0; x < nx; ++x) {
        // Transposed, a central difference changes its sign, and the Laplacian stays as it is.
        const double slope = (g(x + 1, y) - g(x - 1, y) + g(x, y + 1) - g(x, y - 1)) / 2;
        by_u[y * nx + x] = g(x, y) + dt * (nu * g.laplacian(x, y) + u(x, y) * slope);
        by_nu += dt * g(x, y) * u.laplacian(x, y);
      }
    }
    pass.give(0, Tensor::from(by_u, pass.gradient().shape()));
    pass.give(1, Tensor::from(by_nu));
  };
  return cohort::autograd::record("burgers_step", after, {u, nu}, std::move(adjoint));
}

}  // namespace burgers
