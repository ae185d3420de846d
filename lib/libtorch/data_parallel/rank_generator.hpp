#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/MT19937RNGEngine.h>

#include <cstdint>
#include <mutex>
#include <optional>

#include "core/error/namespaces.hpp"

namespace cohort::detail::libtorch {

/// While it lives, LibTorch's default generators for the CPU and for `device` give numbers that
/// depend on their state and on the rank. Ranks that were seeded alike thus draw different numbers,
/// and still agree on what they draw afterwards, such as a shuffle. Scopes may be nested.
class RankGeneratorScope {
 public:
  RankGeneratorScope(int rank, c10::Device device);
  RankGeneratorScope(const RankGeneratorScope&) = delete;
  RankGeneratorScope& operator=(const RankGeneratorScope&) = delete;
  ~RankGeneratorScope();

 private:
  /// Not held if another thread's scope has the generators, which it has then seeded for this rank.
  std::unique_lock<std::recursive_mutex> ownership_;

  // The generators' states outside the scope.
  at::mt19937 engine_;
  std::optional<float> float_normal_;
  std::optional<double> double_normal_;
  at::Generator gpu_generator_;  ///< Undefined for the CPU.
  std::uint64_t gpu_seed_ = 0;
  std::uint64_t gpu_offset_ = 0;
};

/// While any of these lives, LibTorch's dropout operators run in a `RankGeneratorScope`, whoever
/// calls them. The first one sets the rank, which holds until none is left.
class RankDropout {
 public:
  RankDropout(int rank, int ranks);
  RankDropout(const RankDropout&) = delete;
  RankDropout& operator=(const RankDropout&) = delete;
  ~RankDropout();
};

}  // namespace cohort::detail::libtorch
