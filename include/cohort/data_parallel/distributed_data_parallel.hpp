#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include <cohort/data_parallel/reducer.hpp>
#include <cohort/nn/module.hpp>

namespace cohort {

namespace detail {
class Replica;
}

struct DataParallelOptions {
  /// As in `ReducerOptions`.
  std::size_t bucket_bytes = ReducerOptions{}.bucket_bytes;
  std::size_t first_bucket_bytes = ReducerOptions{}.first_bucket_bytes;
  /// Whether each synchronised backward pass ends by giving all ranks rank 0's buffers.
  bool sync_buffers = true;
};

/// Trains one model on several ranks' samples as if on one: `backward` becomes collective, and
/// leaves the mean gradient in the parameters. Forward passes never communicate.
///
/// A shared handle. Once the last copy goes, the model is an ordinary local one again.
class DistributedDataParallel {
 public:
  /// Collective. Checks that all ranks have the same model, and gives them rank 0's values.
  template <std::derived_from<nn::Module> Model>
  DistributedDataParallel(const Group& group, Model model, const DataParallelOptions& options = {})
      : replica_(replicate(group, model, options)) {
    if constexpr (std::is_invocable_r_v<Tensor, Model&, const Tensor&>) forward_ = std::move(model);
  }

  /// The model's output, for a model that maps one tensor to another.
  Tensor operator()(const Tensor& input) const;

  /// For other models, call the model yourself and pass its output through this. It makes backward
  /// take part in the reduction even on a rank where it reaches no parameter.
  Tensor track(const Tensor& output) const;

  /// Says how many samples this rank's loss is the mean of, from the next `backward` on. The
  /// gradient is then the mean over all samples. Either all ranks set a count or none does.
  void set_sample_count(std::optional<std::int64_t> count) const;

  class [[nodiscard]] NoSync {
   public:
    explicit NoSync(std::shared_ptr<detail::Replica> replica) noexcept;
    NoSync(const NoSync&) = delete;
    NoSync& operator=(const NoSync&) = delete;
    NoSync(NoSync&&) noexcept = default;
    NoSync& operator=(NoSync&&) = delete;
    ~NoSync();

   private:
    std::shared_ptr<detail::Replica> replica_;
  };

  /// While the result lives, backward passes stay local. The next one after that reduces them all.
  NoSync no_sync() const { return NoSync(replica_); }

  const nn::Module& module() const noexcept;

  /// Its gradients are the trainable parameters with dense gradients, in the model's order.
  const Reducer& reducer() const noexcept;

 private:
  static std::shared_ptr<detail::Replica> replicate(const Group& group, const nn::Module& model,
                                                    const DataParallelOptions& options);

  std::shared_ptr<detail::Replica> replica_;
  std::function<Tensor(const Tensor&)> forward_;
};

}  // namespace cohort
