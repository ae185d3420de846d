#pragma once

#include <cohort/tensor/tensor.hpp>

#include "data_parallel/reducer/accumulation_window.hpp"

namespace cohort::detail::data_parallel {

/// One gradient's place in a bucket, and what has accumulated there.
struct GradientSlot {
  /// Mixes in this pass's gradient, which is null if the pass has none.
  void accumulate(const ConstView* gradient, const AccumulationWindow& window);

  /// Makes the memory fit to be reduced: zeros if it holds nothing.
  void zero_if_empty() const;

  void clear() {
    held = false;
    before_window = {};
  }

  Tensor values;
  Tensor before_window;    ///< The gradient from before the window, if needed: G in
                           ///< `AccumulationWindow`.
  bool held = false;       ///< Whether `values` is a gradient. If not, its contents mean nothing.
  bool submitted = false;  ///< In this pass.
};

}  // namespace cohort::detail::data_parallel
