#include "solver.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>
#include <string>

namespace burgers {

Strip::Strip(MPI_Comm comm) : comm_(comm), first_rows_{0} {
  MPI_Comm_rank(comm, &rank_);
  MPI_Comm_size(comm, &size_);
  for (int rank = 0; rank < size_; ++rank) first_rows_.push_back(first_rows_.back() + 2 + rank % 3);
  const int shares = first_rows_.back();
  if (2 * ny / shares < max_halo) {
    throw std::invalid_argument(std::to_string(size_) + " ranks are too many for " +
                                std::to_string(ny) + " rows");
  }
  for (int& row : first_rows_) row = row * ny / shares;
}

Padded Strip::pad(std::span<const double> field, int halo) const {
  const int width = nx + 2 * halo;
  Padded padded{halo, std::vector<double>(width * (rows() + 2 * halo))};
  const auto row = [&](int y) { return padded.values.data() + (y + halo) * width; };
  for (int y = 0; y < rows(); ++y) {
    const double* const cells = field.data() + y * nx;
    std::copy_n(cells + nx - halo, halo, row(y));
    std::copy_n(cells, nx, row(y) + halo);
    std::copy_n(cells, halo, row(y) + halo + nx);
  }

  const int below = (rank_ + size_ - 1) % size_;
  const int above = (rank_ + 1) % size_;
  const int count = halo * width;
  MPI_Sendrecv(row(0), count, MPI_DOUBLE, below, 0, row(rows()), count, MPI_DOUBLE, above, 0, comm_,
               MPI_STATUS_IGNORE);
  MPI_Sendrecv(row(rows() - halo), count, MPI_DOUBLE, above, 1, row(-halo), count, MPI_DOUBLE,
               below, 1, comm_, MPI_STATUS_IGNORE);
  return padded;
}

Field Strip::gather(const Field& field) const {
  std::vector<int> counts(size_);
  std::vector<int> offsets(size_);
  for (int rank = 0; rank < size_; ++rank) {
    offsets[rank] = first_rows_[rank] * nx;
    counts[rank] = first_rows_[rank + 1] * nx - offsets[rank];
  }
  Field whole(rank_ == 0 ? nx * ny : 0);
  MPI_Gatherv(field.data(), cells(), MPI_DOUBLE, whole.data(), counts.data(), offsets.data(),
              MPI_DOUBLE, 0, comm_);
  return whole;
}

Field initial_field(const Strip& strip) {
  Field u(strip.cells());
  for (int y = 0; y < strip.rows(); ++y) {
    for (int x = 0; x < nx; ++x) {
      const double a = 2 * std::numbers::pi * x / nx;
      const double b = 2 * std::numbers::pi * (strip.first_row() + y) / ny;
      u[y * nx + x] =
          0.5 * std::sin(a + b) + 0.4 * std::sin(2 * a - b + 1) + 0.3 * std::cos(a + 2 * b + 2);
    }
  }
  return u;
}

Field step(const Strip& strip, const Padded& u, double nu) {
  const auto flux = [&](int x, int y) { return u(x, y) * u(x, y) / 2; };
  Field next(strip.cells());
  for (int y = 0; y < strip.rows(); ++y) {
    for (int x = 0; x < nx; ++x) {
      const double outflow =
          (flux(x + 1, y) - flux(x - 1, y) + flux(x, y + 1) - flux(x, y - 1)) / 2;
      next[y * nx + x] = u(x, y) + dt * (nu * u.laplacian(x, y) - outflow);
    }
  }
  return next;
}

Field advance(const Strip& strip, Field u, int steps) {
  for (int i = 0; i < steps; ++i) u = step(strip, strip.pad(u, 1));
  return u;
}

}  // namespace burgers
