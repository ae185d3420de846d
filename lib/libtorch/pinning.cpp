#include "libtorch/pinning.hpp"

#include <torch/csrc/autograd/engine.h>

#include "autograd/graph.hpp"
#include "autograd/pins.hpp"
#include "core/report.hpp"
#include "libtorch/engine.hpp"
#include "libtorch/stand_in.hpp"
#include "model_parallel/context_state.hpp"

namespace cohort::libtorch {
namespace {

using torch::autograd::edge_list;
using torch::autograd::Engine;
using torch::autograd::variable_list;

/// The parameter that `value` is, or is a view of. Otherwise undefined.
at::Tensor parameter_of(const at::Tensor& value) {
  const bool is_leaf = value.is_leaf() && value.requires_grad();
  at::Tensor base = !is_leaf && value.is_view() ? at::Tensor(value._base()) : value;
  const bool fits = base.requires_grad() && StandIn::can_stand_for(base) &&
                    base.scalar_type() == value.scalar_type() && !value.is_neg();
  return fits ? base : at::Tensor();
}

/// LibTorch leaves the check of the version to whoever keeps a value for it.
class SavedInContext final : public torch::autograd::SavedVariableHooks {
 public:
  void call_pack_hook(const at::Tensor& value) override {
    value_ = value.tensor_data();
    if (const at::Tensor parameter = parameter_of(value); parameter.defined()) {
      stand_in_ = StandIn::of(parameter);
      offset_ = value.storage_offset() - parameter.storage_offset();
      const Tensor handle = stand_in_->handle();
      storage_ = handle.storage().get();
      storage_version_ = storage_->version();
      pin_ = autograd::Pin::if_needed(handle);
    }
    version_ = version();
  }

  at::Tensor call_unpack_hook() override {
    const Tensor* const preserved = pin_ ? pin_->read(autograd::thread_state().pins) : nullptr;
    if (version() != version_ ||
        (stand_in_ && preserved == nullptr && storage_->version() != storage_version_)) {
      cohort::detail::fail<StateError>(
          "backward: a value that an operation saved, {}, has been modified in place since; run "
          "backward before the write, or pass the operation a clone",
          describe(value_));
    }
    if (preserved == nullptr) return value_;
    return to_torch(*preserved).as_strided(value_.sizes(), value_.strides(), offset_);
  }

 private:
  std::int64_t version() const { return stand_in_ ? stand_in_->other_writes() : value_._version(); }

  at::Tensor value_;
  std::int64_t version_ = 0;

  // For a parameter.
  std::shared_ptr<StandIn> stand_in_;
  std::shared_ptr<autograd::Pin> pin_;
  const Storage* storage_ = nullptr;
  std::uint64_t storage_version_ = 0;
  std::int64_t offset_ = 0;
};

/// Only the default engine is asked how to save a value.
struct PinningEngine final : Engine {
  // LibTorch starts threads once in a process, so a second engine would have none for GPUs.
  variable_list execute(const edge_list& roots, const variable_list& inputs, bool keep_graph,
                        bool create_graph, bool accumulate_grad,
                        const edge_list& outputs) override {
    return get_base_engine().execute(roots, inputs, keep_graph, create_graph, accumulate_grad,
                                     outputs);
  }

  std::unique_ptr<torch::autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    if (cohort::detail::Visit::of(cohort::detail::current_context().get()) == nullptr) {
      return nullptr;
    }
    return std::make_unique<SavedInContext>();
  }
};

}  // namespace

void start_pinning() {
  if (&Engine::get_default_engine() != &Engine::get_base_engine()) return;
  torch::autograd::set_default_engine_stub([]() -> Engine& {
    static auto* const engine = new PinningEngine;  // Never destroyed: a static agent may serve.
    return *engine;
  });
}

}  // namespace cohort::libtorch
