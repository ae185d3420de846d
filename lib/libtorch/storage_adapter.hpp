#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include <cohort/libtorch/tensor.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::libtorch {

/// A LibTorch parameter as Cohort's storage, which gives it a writer lock and snapshots, and lets
/// Cohort's optimizers step it. A parameter has one at a time. Thread-safe.
class StorageAdapter : public std::enable_shared_from_this<StorageAdapter> {
 public:
  /// Whether `tensor` is a leaf that Cohort's optimizers could step.
  static bool can_adapt(const at::Tensor& tensor);

  static std::shared_ptr<StorageAdapter> of(const at::Tensor& parameter);

  /// Null if the parameter has no adapter.
  static std::shared_ptr<StorageAdapter> find(const at::Tensor& parameter);

  /// Null unless `tensor` came from `handle`.
  static std::shared_ptr<StorageAdapter> behind(const Tensor& tensor);

  explicit StorageAdapter(const at::Tensor& parameter);
  StorageAdapter(const StorageAdapter&) = delete;
  StorageAdapter& operator=(const StorageAdapter&) = delete;
  ~StorageAdapter();

  const at::Tensor& parameter() const noexcept { return parameter_; }

  /// A new leaf over the parameter's memory, which keeps this alive.
  Tensor handle();

  /// The same for a `DistributedOptimizer`. `has_optimizer` is true while such a leaf lives.
  Tensor handle_for_optimizer();
  bool has_optimizer() const noexcept { return optimizers_ > 0; }

  /// False once the parameter has been given other memory, as by `to` or `set_data`.
  bool is_current() const;

  /// Notes an optimizer's step, and raises LibTorch's version of the parameter.
  void note_step();

  /// How often something other than a step has raised that version.
  std::int64_t other_writes() const;

 private:
  StorageAdapter(const at::Tensor& parameter, const Tensor& values);

  const at::Tensor parameter_;
  const Layout layout_;
  Storage storage_;
  mutable std::mutex mutex_;
  std::int64_t steps_ = 0;
  std::atomic<int> optimizers_ = 0;
};

}  // namespace cohort::detail::libtorch
