#pragma once

#include <cstddef>
#include <functional>

#include <cohort/comm/group.hpp>
#include <cohort/core/future.hpp>
#include <cohort/core/view.hpp>

namespace cohort {

/// A full bucket, as a hook sees it.
struct GradientBucket {
  /// The reducer's ranks, reserved for the hook. Start its collectives within the hook's call, not
  /// in a continuation, so that they have one order on all ranks.
  Group group;
  std::size_t index;
  /// Contiguous, and already multiplied by this rank's share of the mean. On a GPU, its stream is
  /// the current one.
  View values;
};

/// Replaces the reduction of a bucket. Once the future is ready, `values` must hold their sum over
/// the ranks, or an approximation of it with the same bits on all ranks. A hook that waits for
/// other ranks before it returns needs `overlap = false`. If it throws on any rank, all throw.
using CommunicationHook = std::function<Future<void>(const GradientBucket&)>;

/// Hooks that send 16 bits an element. Float16 is the more precise, and overflows past 65,504.
/// A bucket that has 16 bits already is reduced as it is.
Future<void> float16_compression(const GradientBucket& bucket);
Future<void> bfloat16_compression(const GradientBucket& bucket);

}  // namespace cohort
