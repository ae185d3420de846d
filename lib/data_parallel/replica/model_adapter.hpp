#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <cohort/autograd/gradient.hpp>
#include <cohort/data_parallel/sync_params.hpp>

// All that data parallelism knows of a model. Cohort's modules and LibTorch's each implement it.

namespace cohort::detail::data_parallel {

class ReducerState;
class Replica;

/// One parameter of a model.
class ParameterAdapter {
 public:
  ParameterAdapter(std::string name, Tensor values)
      : name_(std::move(name)), values_(std::move(values)) {}
  ParameterAdapter(const ParameterAdapter&) = delete;
  ParameterAdapter& operator=(const ParameterAdapter&) = delete;
  virtual ~ParameterAdapter() = default;

  const std::string& name() const noexcept { return name_; }

  /// A tensor over the parameter's memory, or over its master copy if it has one. The gradient has
  /// the same dtype and shape.
  const Tensor& values() const noexcept { return values_; }

  virtual bool is_trainable() const = 0;
  virtual void set_trainable(bool trainable) = 0;
  virtual bool has_sparse_gradients() const = 0;

  /// Has backward passes give the parameter's gradients to `replica` from now on.
  virtual void attach(Replica& /*replica*/) {}

  /// Updates `values` and `gradient` after whatever the program has done to the parameter.
  virtual void refresh() {}

  /// Updates the parameter after Cohort has written to `values` or moved its storage.
  virtual void commit_values() {}

  virtual Gradient gradient() const = 0;
  virtual void set_gradient(const Gradient& gradient) = 0;

  /// The same for a gradient that lies in the buckets of `reducer`, and so may be sharded.
  virtual void set_bucket_gradient(const Tensor& gradient, const ReducerState& /*reducer*/) {
    set_gradient({gradient});
  }

  /// Whether Cohort's optimizers cannot update the parameter itself, because it has 16 bits or gaps
  /// between its elements. `make_master_copy` then gives it a packed copy of at least 32 bits.
  virtual bool needs_master_copy() const { return false; }
  virtual void make_master_copy() {}

  /// Says whether a sharded optimizer holds `values`, which must then keep its storage.
  virtual void set_sharded(bool /*sharded*/) {}

  /// Counts the writes to the gradient from now on.
  void mark_gradient();

  /// The writes since `mark_gradient`, or `UINT64_MAX` if the gradient has been replaced.
  std::uint64_t writes_to(const Gradient& gradient) const;

  /// The parameter's index in its replica's `parameters`, once it has been trainable there.
  std::optional<std::size_t> index() const noexcept { return index_; }

  /// Its index in the replica's reducer, if its gradient lies in the buckets.
  std::optional<std::size_t> slot() const noexcept { return slot_; }

 private:
  friend class Replica;

  std::string name_;
  Tensor values_;
  std::optional<std::size_t> index_;
  std::optional<std::size_t> slot_;
  const Storage* marked_storage_ = nullptr;  ///< Only compared, so it may dangle.
  std::uint64_t marked_version_ = 0;
};

/// A model, as a list of parameters and one of buffers. A tied tensor is listed once.
class ModelAdapter {
 public:
  virtual ~ModelAdapter() = default;

  /// Looks for parameters and buffers that the program has added or replaced.
  virtual void update() = 0;

  /// As of the last `update`. An adapter lives as long as this, even if its parameter is removed.
  const std::vector<ParameterAdapter*>& parameters() const noexcept { return parameters_; }

  virtual std::vector<Tensor> buffers() const = 0;
  virtual NamedTensors named_buffers() const = 0;

  /// Called after Cohort has written to the buffers, so that the model sees the new values.
  virtual void commit_buffers() {}

  /// Waits for a failed backward pass that another thread may still be ending.
  virtual void await_failed_pass() {}

 protected:
  std::vector<ParameterAdapter*> parameters_;
};

/// Collective. `sync_params` for any model.
void broadcast_model(const Group& group, ModelAdapter& model, int root, const SyncOptions& options);

/// `gradient` as a dense tensor of the parameter's dtype. It may share memory with the argument.
Tensor dense_gradient(const ParameterAdapter& parameter, const Gradient& gradient);

}  // namespace cohort::detail::data_parallel
