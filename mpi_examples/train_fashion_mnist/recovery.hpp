#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <cohort/checkpoint/checkpointer.hpp>
#include <cohort/comm/stop_request.hpp>

#include "dataset.hpp"
#include "options.hpp"

/// What `--checkpoint` adds to training: when to save, when to stop, and what may be resumed.
class Recovery {
 public:
  /// Collective, like the other functions. `steps` is the length of the whole run.
  Recovery(const cohort::Group& world, const cohort::StopRequest& stop, const Options& options,
           const Dataset& data, std::int64_t steps);

  /// Where to add the state.
  cohort::Checkpointer& checkpoints() { return checkpoints_; }

  /// Loads the latest checkpoint, or saves the first. Throws if that is of a different run.
  void resume();

  /// Whether to stop after `step`. A run that has taken its last step finishes instead.
  bool must_stop(std::int64_t step) const;

  void save(std::int64_t step);

 private:
  void require_same_run(const cohort::CheckpointInfo& saved) const;
  void say(const std::string& line) const;

  cohort::Group world_;
  const cohort::StopRequest& stop_;
  cohort::Checkpointer checkpoints_;
  std::int64_t steps_;
  /// All that decides the weights, by the name under which the user knows it.
  std::map<std::string, std::string> recipe_;
};
