#pragma once

#include <mpi.h>

#include <span>
#include <vector>

// The simulation, which knows nothing of Cohort: the viscous Burgers equation
//
//     du/dt + d(u^2/2)/dx + d(u^2/2)/dy = viscosity * (d^2u/dx^2 + d^2u/dy^2)
//
// on a periodic grid of unit spacing, by central differences and forward Euler.

namespace burgers {

constexpr int nx = 96;
constexpr int ny = 72;
constexpr double dt = 0.2;
constexpr double viscosity = 0.5;

/// A value for each cell of a rank's strip, row by row.
using Field = std::vector<double>;

/// A field, and the cells around it.
struct Padded {
  /// `y` counts from the strip's first row. Both may be up to `halo` out of range.
  double operator()(int x, int y) const { return values[(y + halo) * (nx + 2 * halo) + x + halo]; }

  double laplacian(int x, int y) const {
    const Padded& u = *this;
    return u(x + 1, y) + u(x - 1, y) + u(x, y + 1) + u(x, y - 1) - 4 * u(x, y);
  }

  int halo;
  std::vector<double> values;
};

/// One rank's rows of the grid. The strips' heights differ, in the ratios 2 : 3 : 4 : 2 : ...
class Strip {
 public:
  /// The widest halo. No strip is thinner, so each exchanges with two neighbours only.
  static constexpr int max_halo = 3;

  /// Throws if `comm` has too many ranks for the grid.
  explicit Strip(MPI_Comm comm);

  MPI_Comm comm() const { return comm_; }
  int rank() const { return rank_; }
  int first_row() const { return first_rows_[rank_]; }
  int rows() const { return first_rows_[rank_ + 1] - first_row(); }
  int cells() const { return rows() * nx; }

  /// Collective: the halo exchange.
  Padded pad(std::span<const double> field, int halo) const;

  /// Collective. The whole grid on rank 0, and nothing on the others.
  Field gather(const Field& field) const;

 private:
  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
  std::vector<int> first_rows_;
};

/// Three crossing waves, which steepen into fronts.
Field initial_field(const Strip& strip);

/// Local. The field one time step later, from one with a halo.
Field step(const Strip& strip, const Padded& u, double nu = viscosity);

/// Collective. The field `steps` time steps later.
Field advance(const Strip& strip, Field u, int steps);

}  // namespace burgers
