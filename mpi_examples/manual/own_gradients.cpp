// Fits y = 3x + 1 with gradients written by hand, as a solver's adjoint would give them.

#include <array>
#include <cstdio>

#include <cohort/cohort.hpp>

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    const int samples = 2 + world.rank();
    std::array<double, 2> line{};  // Slope and intercept.
    const auto mean_gradient = [&] {
      std::array<double, 2> gradient{};
      for (int i = 0; i < samples; ++i) {
        const double x = i - 1;
        const double error = line[0] * x + line[1] - (3 * x + 1);
        gradient[0] += error * x / samples;
        gradient[1] += error / samples;
      }
      return gradient;
    };

    cohort::Reducer reducer(world, {{"line", cohort::DType::float64, {2}}});
    for (int step = 1; step <= 200; ++step) {
      reducer.begin({.sample_count = samples});
      reducer.submit(0, cohort::as_view(mean_gradient()));
      reducer.finish();
      cohort::optim::sgd_update(cohort::as_view(line), reducer.gradient(0).view(), {}, step,
                                {.lr = 0.2});
      reducer.clear();
    }

    if (world.rank() == 0) std::printf("y = %.2fx + %.2f\n", line[0], line[1]);
  });
}
