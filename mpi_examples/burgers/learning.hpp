#pragma once

#include <string>
#include <vector>

#include <cohort/surrogate/surrogate.hpp>

#include "solver.hpp"

// What the surrogate learns: to leap over ten steps of the solver. From the 7 x 7 cells around a
// cell, it predicts how much that cell changes. Every cell is a sample.

namespace burgers {

constexpr int steps_per_leap = 10;
constexpr int training_leaps = 14;
constexpr int held_out_leaps = 6;

extern const char* const description;

/// The samples of one leap, cell by cell.
struct Samples {
  std::vector<double> patches;
  std::vector<double> changes;
};

/// Collective. Advances `u` by one leap of the solver.
Samples leap(const Strip& strip, Field& u);

/// Collective over the trainer's ranks. Trains on whole rows' samples.
void train(cohort::surrogate::Trainer& trainer, const Samples& samples);

/// Collective. From `u` on, runs the solver and the surrogate, which never sees the solver again.
/// Prints the errors, and draws the last truth, prediction and error.
void judge(const Strip& strip, const Field& u, const cohort::surrogate::Predictor& predictor,
           const std::string& picture);

}  // namespace burgers
