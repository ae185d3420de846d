#pragma once

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <cohort/libtorch/data_parallel.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail {

/// One value in a `torch::serialize` archive. Checkpoints hold these with a fingerprint, so the
/// fields and the type's full name, namespace included, are a format.
struct ArchiveItem {
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    real,
    text,
    tensor,
    sparse,  ///< Its children are the indices and the values.
    tuple,
    tensor_list,
    archive,
  };

  /// State that lay on its parameter's device follows the parameter to another.
  enum Place : std::uint8_t { on_host, on_gpu, with_parameter };

  std::string name{};
  Kind kind = Kind::none;
  /// The value, or a tensor's `Place`, or whether a sparse one is coalesced.
  std::int64_t integer = 0;
  double real = 0;
  std::string text{};                ///< The value, or a tensor's key.
  std::vector<std::int64_t> dims{};  ///< A tensor's strides, or a sparse one's shape.
  std::int64_t children = 0;         ///< How many follow it, each with its own children.
};

}  // namespace cohort::detail

namespace cohort::detail::libtorch {

/// While it lives, LibTorch makes tensors that later steps may use, even under the caller's
/// `InferenceMode`, and records no history.
struct OrdinaryTensors {
  c10::InferenceMode inference{false};
  c10::NoGradGuard no_grad;
};

/// All that a `torch::optim` optimizer saves, options included. LibTorch names parameters by their
/// addresses; this numbers them, so ranks with equal state have equal bytes.
struct TorchOptimizerState {
  std::vector<ArchiveItem> outline;
  NamedTensors tensors;  ///< With keys such as "state.0.exp_avg".
};

TorchOptimizerState state_of(const torch::optim::Optimizer& optimizer);

/// Replaces state and options. A parameter for which `keeps` returns true keeps its present state.
void set_state(torch::optim::Optimizer& optimizer, const TorchOptimizerState& state,
               const std::function<bool(const at::Tensor&)>& keeps = {});

/// The parameters of all groups, in the order of their numbers.
std::vector<at::Tensor> parameters_of(const torch::optim::Optimizer& optimizer);

std::string class_of(const torch::optim::Optimizer& optimizer);

unsigned& step_count_of(torch::optim::LRScheduler& scheduler);

}  // namespace cohort::detail::libtorch
