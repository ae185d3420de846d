#include "libtorch/saved_values.hpp"

#include "autograd/copy_on_write.hpp"
#include "autograd/graph.hpp"
#include "core/error/report.hpp"
#include "libtorch/engine.hpp"
#include "libtorch/storage_adapter.hpp"
#include "model_parallel/context_state.hpp"

namespace cohort::detail::libtorch {
namespace {

/// The parameter that `value` is, or is a view of. Otherwise undefined.
at::Tensor parameter_of(const at::Tensor& value) {
  const bool is_leaf = value.is_leaf() && value.requires_grad();
  at::Tensor base = !is_leaf && value.is_view() ? at::Tensor(value._base()) : value;
  const bool fits = base.requires_grad() && StorageAdapter::can_adapt(base) &&
                    base.scalar_type() == value.scalar_type() && !value.is_neg();
  return fits ? base : at::Tensor();
}

/// Keeps a value that LibTorch saves in a context. LibTorch does not check the version of a value
/// that hooks keep, so this does.
class SavedInContext final : public torch::autograd::SavedVariableHooks {
 public:
  void call_pack_hook(const at::Tensor& value) override {
    value_ = value.tensor_data();
    if (const at::Tensor parameter = parameter_of(value); parameter.defined()) {
      adapter_ = StorageAdapter::of(parameter);
      offset_ = value.storage_offset() - parameter.storage_offset();
      const Tensor handle = adapter_->handle();
      storage_ = handle.storage().get();
      storage_version_ = storage_->version();
      snapshot_ = autograd::CowSnapshot::if_needed(handle);
    }
    version_ = version();
  }

  at::Tensor call_unpack_hook() override {
    const Tensor* const preserved =
        snapshot_ ? snapshot_->read(autograd::thread_state().snapshots) : nullptr;
    if (version() != version_ ||
        (adapter_ && preserved == nullptr && storage_->version() != storage_version_)) {
      fail<StateError>(
          "backward: a value that an operation saved, {}, has been modified in place since; run "
          "backward before the write, or pass the operation a clone",
          describe(value_));
    }
    if (preserved == nullptr) return value_;
    return to_torch(*preserved).as_strided(value_.sizes(), value_.strides(), offset_);
  }

 private:
  std::int64_t version() const { return adapter_ ? adapter_->other_writes() : value_._version(); }

  at::Tensor value_;
  std::int64_t version_ = 0;

  // For a parameter.
  std::shared_ptr<StorageAdapter> adapter_;
  std::shared_ptr<autograd::CowSnapshot> snapshot_;
  const Storage* storage_ = nullptr;
  std::uint64_t storage_version_ = 0;
  std::int64_t offset_ = 0;
};

}  // namespace

std::unique_ptr<torch::autograd::SavedVariableHooks> saved_value_hooks() {
  if (model_parallel::ActiveContext::of(detail::current_context().get()) == nullptr) return nullptr;
  return std::make_unique<SavedInContext>();
}

}  // namespace cohort::detail::libtorch
