#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <cohort/libtorch/module_handle.hpp>

#include "libtorch/data_parallel/backward.hpp"
#include "libtorch/data_parallel/parameter_adapter.hpp"
#include "libtorch/data_parallel/rank_generator.hpp"

namespace cohort::detail::libtorch {

/// A LibTorch module as the model of a replica.
class TorchModel final : public data_parallel::ModelAdapter {
 public:
  /// Local. Throws `ArgumentError` if the module holds a tensor that Cohort cannot address.
  explicit TorchModel(libtorch::ModuleHandle module) : module_(std::move(module)) { update(); }

  /// The replica's model must be a `TorchModel`.
  static TorchModel& of(const data_parallel::Replica& replica);

  /// Has LibTorch's backward passes drive the replica, which owns this.
  void attach(const std::shared_ptr<data_parallel::Replica>& replica);

  void update() override;
  std::vector<Tensor> buffers() const override;
  NamedTensors named_buffers() const override;
  void commit_buffers() override;
  void await_failed_pass() override;

  const libtorch::ModuleHandle& module() const noexcept { return module_; }
  BackwardHooks& hooks() const noexcept { return *hooks_; }

  /// The GPU, if any parameter is there.
  c10::Device device() const noexcept { return device_; }

  /// The parameter's adapter, or null if the module has never had that parameter.
  TorchParameter* find(const at::Tensor& parameter) const;

 private:
  struct Buffer {
    /// Whether `alias` still stands for `other`.
    bool is(const at::Tensor& other) const;

    std::string name;
    at::Tensor tensor;
    Tensor alias;
    bool is_repeat;  ///< Whether it is tied to an earlier one.
  };

  void list_parameters(const std::vector<at::Tensor>& parameters);
  void list_buffers(const std::vector<at::Tensor>& buffers);

  libtorch::ModuleHandle module_;
  std::map<const c10::TensorImpl*, std::unique_ptr<TorchParameter>> adapters_;
  std::vector<at::Tensor> listed_;  ///< The module's parameters, with repeats.
  std::vector<Buffer> buffers_;
  c10::Device device_ = c10::kCPU;
  std::shared_ptr<BackwardHooks> hooks_;
  std::optional<RankDropout> dropout_;
};

}  // namespace cohort::detail::libtorch
