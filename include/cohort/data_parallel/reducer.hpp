#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <cohort/comm/group.hpp>
#include <cohort/comm/runtime.hpp>
#include <cohort/data_parallel/communication_hook.hpp>
#include <cohort/tensor/tensor.hpp>

namespace cohort {

namespace detail::data_parallel {
struct DataParallelAccess;
class ReducerState;
}  // namespace detail::data_parallel

/// One gradient that a `Reducer` averages. The name appears in errors. The dtype is a
/// floating-point one; a 16-bit gradient is rounded to 16 bits after each pass and after the
/// reduction.
struct GradientInfo {
  std::string name{};
  DType dtype = DType::float32;
  Shape shape{};
};

struct ReducerOptions {
  /// A bucket closes once it holds this much. A gradient is never split.
  std::size_t bucket_bytes = std::size_t{25} << 20;
  /// The same for the first bucket, which is small so that communication starts early.
  std::size_t first_bucket_bytes = std::size_t{1} << 20;
  /// False holds every bucket back until the pass ends, to measure what overlap gains.
  bool overlap = true;
  /// Reduces the buckets in place of the built-in all-reduce, as `float16_compression` does.
  CommunicationHook hook{};
  /// Where the buckets live. On a GPU, a reducer's calls queue their work on the current stream,
  /// and none waits for it.
  Device device = Device::cpu;
};

struct BucketInfo {
  std::vector<std::size_t> gradients;  ///< Their indices, ascending.
  DType dtype;
  std::size_t bytes;
};

/// Totals since construction, on this rank.
struct ReducerStatistics {
  std::vector<BucketInfo> buckets;  ///< In the order that they start.
  std::int64_t reductions = 0;      ///< Passes that synchronised.
  std::size_t bytes_reduced = 0;    ///< Before any compression.
  Duration time_waiting{};  ///< For other ranks and for communication that overlap did not hide.
};

struct PassOptions {
  /// How many samples this pass's gradients are the mean of. With it, the result is the mean over
  /// all samples of all ranks and passes; without, passes add up and ranks weigh the same.
  std::optional<std::int64_t> sample_count{};
  /// False keeps the pass local, to be reduced along with a later one.
  bool sync = true;
};

/// Averages gradients across ranks while they are still being computed, whoever computes them.
///
///     reducer.begin({.sample_count = n});
///     for (each gradient i, as it becomes ready) reducer.submit(i, values);
///     reducer.finish();                    // reducer.gradient(i) is now the mean
///     reducer.clear();                     // after the optimizer's step
///
/// Gradients live in a few large buckets, which are reduced in a fixed order as they fill. One
/// thread at a time may use a reducer. docs/data-parallel.md has the details.
class Reducer {
 public:
  /// Collective. List the gradients in the order of the forward computation, alike on all ranks.
  Reducer(const Group& group, std::vector<GradientInfo> gradients,
          const ReducerOptions& options = {});
  Reducer(Reducer&&) noexcept;
  Reducer& operator=(Reducer&&) noexcept;
  ~Reducer();

  /// Starts a backward pass.
  void begin(const PassOptions& options = {});

  /// Whether this pass's gradient may be computed straight into `gradient(index)`, and submitted
  /// from there. False if there is an earlier gradient to add to.
  bool accepts_in_place(std::size_t index) const;

  /// Adds this pass's gradient, at most once a pass, and starts any bucket that is now full.
  /// `values` is not used after the call. Gradients that are never submitted count as zeros.
  void submit(std::size_t index, const ConstView& values);

  /// Ends the pass. If it synchronises, this is collective and waits for the results. The first
  /// such call also lays the buckets out again, in the order that rank 0 submitted in.
  void finish();

  /// Ends a pass that has failed here, without waiting, and drops all gradients. The other ranks'
  /// `finish` throws `RemoteError`.
  void fail(const std::exception_ptr& error);

  /// False if no rank has submitted this gradient since it was cleared.
  bool has_gradient(std::size_t index) const;

  /// The gradient's place in its bucket. The tensor follows when the buckets are laid out again;
  /// a view of it does not.
  const Tensor& gradient(std::size_t index) const;

  /// Between passes: replaces what has accumulated for one gradient, or drops it, or drops all.
  void assign(std::size_t index, const ConstView& values);
  void clear(std::size_t index);
  void clear();

  ReducerStatistics statistics() const;

  /// How many buckets the current or last pass has started.
  std::size_t buckets_started() const noexcept;

 private:
  friend struct detail::data_parallel::DataParallelAccess;

  std::unique_ptr<detail::data_parallel::ReducerState> state_;
};

}  // namespace cohort
