// Trains a surrogate on a solver's arrays, publishes it, and predicts from threads. Run on 2 ranks
// or more, with the description and a directory to save in.

#include <cmath>
#include <cstdio>
#include <vector>

#include <cohort/comm/comm.hpp>
#include <cohort/surrogate/surrogate.hpp>

namespace {

using cohort::ConstView;
using cohort::View;
using cohort::surrogate::one_sample;
using cohort::surrogate::Predictor;
using cohort::surrogate::Trainer;

constexpr int levels = 4;

/// Stands for the solver: fills the columns at one time, a level after a level.
void simulate(int time, std::vector<double>& temperature, std::vector<double>& pressure,
              std::vector<double>& heating) {
  const std::size_t columns = pressure.size();
  for (std::size_t i = 0; i < columns; ++i) pressure[i] = 1e5 + 2e3 * std::cos(0.7 * i + time);
  for (std::size_t i = 0; i < temperature.size(); ++i) {
    temperature[i] = 280 + 20 * std::sin(0.37 * i * i + time);
    heating[i] = -1e-8 * std::pow(temperature[i], 4) * pressure[i % columns] / 1e5;
  }
}

void example(const cohort::Group& world, const char* description, const char* directory) {
  const int columns = 40 + 10 * world.rank();
  std::vector<double> temperature(levels * columns);
  std::vector<double> pressure(columns);
  std::vector<double> heating(levels * columns);
  const bool trains = world.rank() > 0;
  const cohort::Group trainers = world.split(trains ? 1 : 0);

  if (trains) {
    Trainer trainer = Trainer::from_file(trainers, description);
    const ConstView t(temperature.data(), {levels, columns});
    const ConstView q(heating.data(), {levels, columns});
    for (int time = 0; time < 400; ++time) {
      simulate(time, temperature, pressure, heating);
      trainer.train({{t, 1}, {pressure, 0}}, {q, /*sample_dim=*/1});
    }
    trainer.save(directory);

    trainer.publish(world, /*root=*/1);
    return;
  }
  Predictor received;
  received.receive(world, /*root=*/1);

  simulate(1000, temperature, pressure, heating);
  const std::vector<double> truth = heating;

  const Predictor predictor(directory);
#pragma omp parallel for
  for (int i = 0; i < columns; ++i) {
    const ConstView t(&temperature[i], {levels}, /*strides=*/{columns});
    const View q(&heating[i], {levels}, {columns});
    predictor.predict({{t, one_sample}, {pressure[i], one_sample}}, {q, one_sample});
  }

  const ConstView t(temperature.data(), {levels}, {columns});
  const std::vector<double> lowest_level{1, 0, 0, 0};
  std::vector<double> by_temperature(levels);
  double by_pressure = 0;
  received.predict_with_gradient({{t, one_sample}, {pressure[0], one_sample}}, /*outputs=*/{},
                                 {lowest_level, one_sample},
                                 {{by_temperature, one_sample}, {by_pressure, one_sample}});

  double worst = 0;
  for (std::size_t i = 0; i < truth.size(); ++i) {
    worst = std::max(worst, std::abs(heating[i] / truth[i] - 1));
  }
  std::printf("largest relative error %.4f, slope over the true one %.3f\n", worst,
              by_temperature[0] / (4 * truth[0] / temperature[0]));
}

}  // namespace

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [&](const cohort::Group& world) {
    if (argc != 3 || world.size() < 2) {
      throw cohort::ArgumentError("usage: mpirun -np 2 manual_surrogate DESCRIPTION DIRECTORY");
    }
    example(world, argv[1], argv[2]);
  });
}
