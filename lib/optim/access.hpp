#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include <cohort/optim/optimizer.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::optim {

/// What the library may do with an optimizer, and its users may not.
struct OptimizerAccess {
  /// Gives the gradient of `count` elements from the `first` on, as a one-dimensional view.
  using PartGradient = optim::Optimizer::PartGradient;

  /// Steps one contiguous parameter `part_size` elements at a time, so that a caller can produce
  /// each part's gradient, and pass the updated part on, in cache.
  static void step_in_parts(optim::Optimizer& optimizer, std::size_t index, std::int64_t part_size,
                            const PartGradient& gradient_of_part,
                            const std::function<void(const ConstView&)>& updated) {
    optimizer.step_in_parts(index, part_size, gradient_of_part, updated);
  }

  /// `load_state_dict` in two steps. This checks and copies, and the result, called once, cannot
  /// fail.
  [[nodiscard]] static std::function<void()> stage_state_dict(optim::Optimizer& optimizer,
                                                              const NamedTensors& state) {
    return optimizer.stage_state_dict(state);
  }
};

}  // namespace cohort::detail::optim
