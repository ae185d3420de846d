#include "recovery.hpp"

#include <cstdio>
#include <stdexcept>
#include <vector>

#include <fmt/ranges.h>

namespace {

std::map<std::string, std::string> recipe_of(const Options& options, const Dataset& data,
                                             std::int64_t steps) {
  std::map<std::string, std::string> recipe{
      {"--data", fmt::format("{} images with checksum {:08x}", data.size(), data.checksum())},
      {"--hidden",
       options.hidden.empty() ? "none" : fmt::format("{}", fmt::join(options.hidden, ","))},
      {"--optimizer", options.optimizer},
      {"--lr", fmt::to_string(options.lr)},
      {"--schedule", options.schedule},
      {"--batch-size", fmt::to_string(options.batch_size)},
      {"--seed", fmt::to_string(options.seed)},
      {"--no-shuffle", options.no_shuffle ? "on" : "off"}};
  if (options.optimizer == "sgd") recipe["--momentum"] = fmt::to_string(options.momentum);
  // A run at a constant rate may be extended; a decay depends on where it ends.
  if (options.schedule != "constant") recipe["the planned steps"] = fmt::to_string(steps);
  return recipe;
}

}  // namespace

Recovery::Recovery(const cohort::Group& world, const cohort::StopRequest& stop,
                   const Options& options, const Dataset& data, std::int64_t steps)
    : world_(world),
      stop_(stop),
      checkpoints_(world, *options.checkpoint, {.keep_last = 2}),
      steps_(steps),
      recipe_(recipe_of(options, data, steps)) {}

void Recovery::resume() {
  const std::vector<cohort::CheckpointInfo> saved = checkpoints_.list();
  // Finds out now, and not hours later, whether the directory can be written.
  if (saved.empty()) return save(0);
  // If it is damaged, loading says how.
  if (saved.back().problem.empty()) require_same_run(saved.back());
  const cohort::CheckpointInfo loaded = checkpoints_.load(saved.back().tag);
  say(fmt::format("resuming at step {} of {} from {}", loaded.metadata.at("step"), steps_,
                  loaded.path.string()));
}

bool Recovery::must_stop(std::int64_t step) const {
  if (step == steps_) return false;
  const std::optional<cohort::StopCause> cause = stop_.agree(world_);
  if (cause) {
    say(fmt::format("stopping at step {} of {}: rank {} got {}", step, steps_, cause->rank,
                    cause->signal == SIGTERM ? "SIGTERM" : "SIGUSR1"));
  }
  return cause.has_value();
}

void Recovery::save(std::int64_t step) {
  cohort::SaveOptions options{.metadata = recipe_};
  options.metadata["step"] = fmt::to_string(step);
  checkpoints_.save(fmt::format("step-{}", step), options);
}

void Recovery::require_same_run(const cohort::CheckpointInfo& saved) const {
  std::vector<std::string> differences;
  const auto step = saved.metadata.find("step");
  if (step == saved.metadata.end() || !saved.metadata.contains("--optimizer")) {
    differences.emplace_back("another program saved it");
  } else if (std::stoll(step->second) > steps_) {
    differences.push_back(fmt::format("it has taken {} steps, of {} now", step->second, steps_));
  }
  for (const auto& [name, value] : recipe_) {
    const auto old = saved.metadata.find(name);
    if (old != saved.metadata.end() && old->second != value) {
      differences.push_back(fmt::format("{}: {} then, {} now", name, old->second, value));
    }
  }
  if (differences.empty()) return;
  throw std::runtime_error(
      fmt::format("'{}' is of a different run ({}); repeat that run's options, or give "
                  "--checkpoint a new directory",
                  saved.path.string(), fmt::join(differences, "; ")));
}

void Recovery::say(const std::string& line) const {
  if (world_.rank() != 0) return;
  fmt::print("{}\n", line);
  std::fflush(stdout);
}
