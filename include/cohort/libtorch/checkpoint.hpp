#pragma once

#include <concepts>
#include <memory>
#include <string_view>

#include <cohort/checkpoint/checkpointer.hpp>
#include <cohort/libtorch/data_parallel.hpp>

// With this header, `Checkpointer::add` takes LibTorch's models, wrapped or not, its optimizers and
// `LRScheduler`s, and `libtorch::ShardedOptimizer`. An optimizer or a scheduler must stay where it
// is for as long as there are saves and loads.

namespace cohort::libtorch {

/// Local. Adds the state of LibTorch's default random generator for the host, and for `device` if
/// that is a GPU, as an entry that is per rank. A rank that the saving job lacked keeps its own.
void add_random_state(Checkpointer& checkpoints, std::string_view name,
                      c10::Device device = c10::kCPU);

}  // namespace cohort::libtorch

namespace cohort::detail {

struct TorchEntries {
  static std::shared_ptr<Checkpointable> entry(const cohort::libtorch::ModuleHandle& model);
  static std::shared_ptr<Checkpointable> entry(
      const cohort::libtorch::DistributedDataParallel& model);
  static std::shared_ptr<Checkpointable> entry(cohort::libtorch::ShardedOptimizer& optimizer);
  static std::shared_ptr<Checkpointable> entry(torch::optim::Optimizer& optimizer);
  static std::shared_ptr<Checkpointable> entry(torch::optim::LRScheduler& scheduler);
};

}  // namespace cohort::detail

template <class T>
requires requires(T& state) { cohort::detail::TorchEntries::entry(state); }
struct cohort::CheckpointAdapter<T> : cohort::detail::TorchEntries {};
