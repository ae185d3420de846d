// The Burgers example's hand-written adjoint, against finite differences of the whole grid.

#include <cmath>
#include <vector>

#include <cohort/autograd/autograd.hpp>

#include "differentiable_step.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using burgers::Field;
using burgers::nx;
using burgers::ny;

constexpr int steps = 4;
constexpr double viscosity = 0.7;
constexpr double epsilon = 1e-5;

/// The loss is a weighted sum of the cells. Rough weights give neighbours unlike gradients.
Field weights_of(const burgers::Strip& strip) {
  Field weights(strip.cells());
  for (int i = 0; i < strip.cells(); ++i)
    weights[i] = std::sin(std::pow(strip.first_row() * nx + i, 2));
  return weights;
}

class Adjoint : public testing::Test {
 protected:
  Adjoint() {
    Tensor after = u;
    for (int i = 0; i < steps; ++i) after = burgers::differentiable_step(strip, after, nu);
    sum(after * Tensor::from(weights_of(strip))).backward();
    all_reduce(world(), nu.grad());
  }

  /// The loss's slope by one cell or the viscosity, from the plain solver on this rank alone.
  static double slope(int cell, double of_cell, double of_viscosity) {
    const burgers::Strip whole(MPI_COMM_SELF);
    const auto result = [&](double shift) {
      Field field = burgers::initial_field(whole);
      field[cell] += shift * of_cell;
      for (int i = 0; i < steps; ++i) {
        field = burgers::step(whole, whole.pad(field, 1), viscosity + shift * of_viscosity);
      }
      return Tensor::from(field);
    };
    const Tensor change = result(epsilon) - result(-epsilon);
    return sum(change * Tensor::from(weights_of(whole))).item() / (2 * epsilon);
  }

  burgers::Strip strip{world().mpi_comm()};
  Tensor u = Tensor::from(burgers::initial_field(strip)).set_requires_grad();
  Tensor nu = Tensor::full({}, viscosity, DType::float64).set_requires_grad();
};

TEST_F(Adjoint, GivesTheGradientOfCellsOnAndBetweenTheBoundaries) {
  const std::vector<double> gradient = u.grad().to_vector<double>();
  for (const int y : {0, 1, strip.rows() / 2, strip.rows() - 1}) {
    for (const int x : {0, 40, nx - 1}) {
      const double expected = slope((strip.first_row() + y) * nx + x, 1, 0);
      EXPECT_NEAR(gradient[y * nx + x], expected, 1e-8) << "at " << x << ", " << y;
    }
  }
}

TEST_F(Adjoint, GivesTheGradientOfTheViscosity) {
  const double expected = slope(0, 0, 1);
  EXPECT_GT(std::abs(expected), 1e-3);
  EXPECT_NEAR(nu.grad().item(), expected, 1e-7);
}

TEST(Strips, AreUnequalAndCoverTheGrid) {
  const burgers::Strip strip(world().mpi_comm());
  int rows = strip.rows();
  all_reduce(world(), rows);
  EXPECT_EQ(rows, ny);
  int most = strip.rows();
  all_reduce(world(), most, ReduceOp::max);
  EXPECT_EQ(most * world().size() > ny, world().size() > 1);
}

}  // namespace
}  // namespace cohort::test
