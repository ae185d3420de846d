#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <cohort/core/device.hpp>

/// The command line, with its defaults.
struct Options {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::vector<std::int64_t> hidden;
  std::string optimizer = "adam";
  double lr = 0;  ///< The default depends on the optimizer.
  double momentum = 0.9;
  std::string schedule = "cosine";
  std::int64_t batch_size = 128;
  int epochs = 10;
  std::optional<std::int64_t> steps;
  std::int64_t seed = 0;
  bool no_shuffle = false;
  bool shard_optimizer = false;
  std::optional<std::string> init;
  std::optional<std::string> save;
  std::optional<std::string> checkpoint;
  std::optional<std::int64_t> checkpoint_every;  ///< By default, an epoch's steps.
  cohort::Device device = cohort::Device::cpu;
  std::string progress = "auto";

  /// The text to print instead of training, if `--help` was given.
  std::optional<std::string> help;
};

/// Throws `std::invalid_argument` with a one-line message if the command line is wrong.
Options parse_options(int argc, const char* const* argv);
