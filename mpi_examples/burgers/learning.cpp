#include "learning.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>

#include "picture.hpp"

namespace burgers {
namespace {

constexpr int radius = Strip::max_halo;
constexpr int patch_cells = (2 * radius + 1) * (2 * radius + 1);

/// For each cell, its own value amid its neighbours' differences from it. Plain values would be
/// nearly equal, and far harder to learn from.
std::vector<double> patches_of(const Strip& strip, const Field& field) {
  const Padded u = strip.pad(field, radius);
  std::vector<double> patches;
  patches.reserve(field.size() * patch_cells);
  for (int y = 0; y < strip.rows(); ++y) {
    for (int x = 0; x < nx; ++x) {
      for (int j = -radius; j <= radius; ++j) {
        for (int i = -radius; i <= radius; ++i) {
          patches.push_back(i == 0 && j == 0 ? u(x, y) : u(x + i, y + j) - u(x, y));
        }
      }
    }
  }
  return patches;
}

Field difference(const Field& a, const Field& b) {
  Field result(a.size());
  std::ranges::transform(a, b, result.begin(), std::minus());
  return result;
}

double root_mean_square(const Strip& strip, const Field& field) {
  double sum = 0;
  for (const double value : field) sum += value * value;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, strip.comm());
  return std::sqrt(sum / (nx * ny));
}

}  // namespace

const char* const description = R"({
  "inputs": [{"name": "patch", "shape": 49, "standardize": "element"}],
  "outputs": [{"name": "change", "standardize": "field"}],
  "model": {"kind": "dense", "hidden": [24, 24], "activation": "silu"},
  "dtype": "float64",
  "optimizer": {"kind": "adam", "lr": 0.01},
  "schedule": {"kind": "cosine", "steps": 1120}
})";

Samples leap(const Strip& strip, Field& u) {
  const Field before = u;
  u = advance(strip, before, steps_per_leap);
  return {patches_of(strip, before), difference(u, before)};
}

void train(cohort::surrogate::Trainer& trainer, const Samples& samples) {
  // A batch is every fourth column of the grid, wherever the ranks' boundaries lie.
  constexpr int batches = 4;
  const auto count = std::ssize(samples.changes) / batches;
  for (int step = 0; step < 80; ++step) {
    const int first = step % batches;
    const cohort::ConstView patches(&samples.patches[first * patch_cells], {count, patch_cells},
                                    /*strides=*/{batches * patch_cells, 1});
    const cohort::ConstView changes(&samples.changes[first], {count}, /*strides=*/{batches});
    trainer.train({patches, /*sample_dim=*/0}, {changes, 0});
  }
}

void judge(const Strip& strip, const Field& u, const cohort::surrogate::Predictor& predictor,
           const std::string& picture) {
  Field truth = u;
  Field predicted = u;
  Field change(u.size());
  if (strip.rank() == 0) std::printf("step  surrogate error  do-nothing error\n");
  for (int leaps = 1; leaps <= held_out_leaps; ++leaps) {
    truth = advance(strip, truth, steps_per_leap);
    const std::vector<double> patches = patches_of(strip, predicted);
    const cohort::ConstView inputs(patches.data(), {strip.cells(), patch_cells});
    predictor.predict({inputs, 0}, {change, 0});
    std::ranges::transform(predicted, change, predicted.begin(), std::plus());

    const double error = root_mean_square(strip, difference(predicted, truth));
    const double baseline = root_mean_square(strip, difference(u, truth));
    const int step = (training_leaps + leaps) * steps_per_leap;
    if (strip.rank() == 0) std::printf("%4d %16.9f %17.9f\n", step, error, baseline);
  }

  truth = strip.gather(truth);
  predicted = strip.gather(predicted);
  Field magnified = difference(predicted, truth);
  for (double& error : magnified) error *= 10;
  if (strip.rank() == 0) write_picture(picture, {truth, predicted, magnified}, /*range=*/0.5);
}

}  // namespace burgers
