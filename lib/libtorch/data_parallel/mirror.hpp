#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <cohort/libtorch/module_handle.hpp>

#include "comm/engine/collective_check.hpp"
#include "data_parallel/foreign_model.hpp"
#include "libtorch/data_parallel/backward.hpp"
#include "libtorch/data_parallel/rank_generator.hpp"
#include "libtorch/data_parallel/twin.hpp"

namespace cohort::detail {

class Replica;

/// A Cohort module over the memory of a LibTorch model, with the same names. A replica trains it
/// like any other, so the two libraries share one behaviour and one set of errors.
class TorchMirror final : public ForeignModel {
 public:
  /// Local. Throws `ArgumentError` if the model holds a tensor that Cohort cannot address.
  explicit TorchMirror(libtorch::ModuleHandle model);

  /// Collective. Also compares what the ranks' mirrors would hide, such as strides.
  static std::shared_ptr<TorchMirror> make_together(const Group& group, Name operation,
                                                    const libtorch::ModuleHandle& model);

  static TorchMirror& of(const Replica& replica);

  /// Has LibTorch's backward passes drive the replica, for as long as this mirror lives.
  void drive(const std::shared_ptr<Replica>& replica);

  void read() override;
  void write(const ReducerState& reducer) override;

  /// The same without the gradients.
  void read_values();
  void write_values();

  const libtorch::ModuleHandle& model() const noexcept { return model_; }
  const nn::Module& module() const noexcept { return modules_.at(""); }
  const std::shared_ptr<BackwardHooks>& hooks() const noexcept { return hooks_; }
  c10::Device device() const { return uses_gpu() ? on_gpu_.device() : c10::Device(c10::kCPU); }
  bool uses_gpu() const noexcept { return on_gpu_.defined(); }

  /// Null if it has never been one of the model's.
  const Twin* find(const at::Tensor& parameter) const;

 private:
  /// The module that holds an entry, and the entry's name there.
  std::pair<nn::Module, std::string> place_of(const std::string& name);
  void register_parameters(const std::vector<at::Tensor>& parameters);
  void register_buffers(const std::vector<at::Tensor>& buffers);

  /// A buffer as it was registered.
  struct Buffer {
    bool is(const at::Tensor& other) const;

    std::string name;
    at::Tensor tensor;
    Tensor alias;
  };

  libtorch::ModuleHandle model_;
  std::map<std::string, nn::Module> modules_;  ///< By their full names.
  std::deque<Twin> twins_;                     ///< Of every parameter that the model has had.
  std::map<const c10::TensorImpl*, const Twin*> twin_of_;
  std::vector<at::Tensor> parameters_;
  std::vector<Buffer> buffers_;
  at::Tensor on_gpu_;  ///< Any one that is.
  std::shared_ptr<BackwardHooks> hooks_;
  std::optional<RankDropout> dropout_;
};

}  // namespace cohort::detail
