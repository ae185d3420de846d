#pragma once

#include <memory>
#include <vector>

#include <cohort/nn/normalization.hpp>

#include "data_parallel/replica/participant.hpp"
#include "nn/access.hpp"

namespace cohort::detail::data_parallel {

/// Marks a module as a `SyncBatchNorm`, and ties it to the replica that wraps it.
struct BatchNormLink final : nn::ModuleExtension {
  std::int64_t features = 0;
  nn::BatchNormOptions options;
  std::weak_ptr<Replica> replica;
  std::int64_t layer = 0;
  Device device = Device::cpu;  ///< Where the sums are taken.
};

/// The sums over ranks that a model's `SyncBatchNorm` layers need. All are float64.
class BatchNormSync final : public ReplicaParticipant {
 public:
  struct Moments {
    Tensor mean;
    Tensor variance;  ///< Biased.
    std::int64_t count;
    ReplicaOperation backward;  ///< What the layer's backward function must request.
  };

  static std::vector<nn::Module> layers_in(const nn::Module& model);

  BatchNormSync(Replica& replica, std::vector<nn::Module> layers)
      : ReplicaParticipant(replica), layers_(std::move(layers)) {}

  /// Points each layer's `BatchNormLink` at the replica.
  void link_layers() const;

  /// Collective. `sums` is [2, features]: of the values and of their squares, over `count` values.
  /// A rank that only serves the others passes none. Updates the running statistics.
  Moments reduce_forward(std::int64_t layer, const Tensor& sums, std::int64_t count);

  bool serve(const Decision& decision) override;

 private:
  std::vector<nn::Module> layers_;
};

}  // namespace cohort::detail::data_parallel
