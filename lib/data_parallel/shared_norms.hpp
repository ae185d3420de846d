#pragma once

#include <memory>
#include <vector>

#include <cohort/nn/normalization.hpp>

#include "data_parallel/conductor.hpp"
#include "nn/access.hpp"

namespace cohort::detail {

class Replica;

/// Marks a module as a `SyncBatchNorm`, and ties it to the replica that wraps it.
struct NormLink final : ModuleExtension {
  std::int64_t features = 0;
  nn::BatchNormOptions options;
  std::weak_ptr<Replica> replica;
  std::int64_t layer = 0;
  Device device = Device::cpu;  ///< Where the sums are taken.
};

/// The sums over ranks that a model's `SyncBatchNorm` layers need. All are float64.
class SharedNorms {
 public:
  struct Moments {
    Tensor mean;
    Tensor variance;  ///< Biased.
    std::int64_t count;
    Action backward;  ///< What to ask for to differentiate through these.
  };

  static std::size_t count_in(const nn::Module& model);

  void attach(const std::shared_ptr<Replica>& replica);
  bool empty() const noexcept { return layers_.empty(); }

  /// Collective. `sums` is [2, features]: of the values and of their squares, over `count` values.
  /// A rank that only serves the others passes none. Updates the running statistics.
  Moments reduce_forward(const Group& group, std::int64_t layer, const Tensor& sums,
                         std::int64_t count);

  /// Collective. Takes part in another rank's forward or backward with no samples.
  void serve(const Group& group, const Action& action);

 private:
  std::vector<nn::Module> layers_;
};

}  // namespace cohort::detail
