#pragma once

#include <map>
#include <memory>
#include <vector>

#include <cohort/nn/module.hpp>

#include "data_parallel/replica/model_adapter.hpp"

namespace cohort::detail::data_parallel {

/// One of Cohort's own modules as the model of a replica.
class ModuleAdapter final : public ModelAdapter {
 public:
  explicit ModuleAdapter(const cohort::nn::Module& module) : module_(module) { update(); }

  /// The replica's model must be a `ModuleAdapter`.
  static const cohort::nn::Module& module_of(const Replica& replica) noexcept;

  /// The replica that reduces this parameter's gradient, if there is one.
  static std::shared_ptr<Replica> replica_of(const Tensor& parameter);

  void update() override;
  std::vector<Tensor> buffers() const override { return module_.buffers(); }
  NamedTensors named_buffers() const override { return module_.named_buffers(); }

 private:
  cohort::nn::Module module_;
  std::map<const TensorData*, std::unique_ptr<ParameterAdapter>> adapters_;
};

}  // namespace cohort::detail::data_parallel
