#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data_parallel/checks/gpu_snapshot.hpp"
#include "data_parallel/replica/participant.hpp"
#include "optim/step_guard.hpp"

namespace cohort::detail::data_parallel {

/// Throws where the ranks' parameters are about to drift apart, or have done so.
///
/// The ranks announce a cheap fingerprint at each step and each reduction. Only if it differs do
/// they compare all values, and only if those differ do they throw.
///
/// A step's fingerprint covers its options, the number of writes to each parameter and gradient,
/// and the contents of those that the program has written itself. A reduction's covers a part of
/// each parameter. It covers more after *unchecked writes*: those that no checked step has made,
/// such as a `torch::optim` step's.
class ReplicaDivergenceCheck final : public ReplicaParticipant, public optim::StepGuard {
 public:
  using ReplicaParticipant::ReplicaParticipant;

  /// Collective. A parameter's number is its `index`.
  void check_step(std::span<const optim::PlannedUpdate> updates) override;
  void note_scaling(std::size_t parameter, std::uint64_t how) override;

  /// Notes that the parameters are equal on all ranks, whatever has written to them.
  void mark_writes_checked();

  void begin_pass(const ReplicaPass& pass) override;
  void announce_pass(Announcement& own) override;
  void after_reduction(const ReplicaPass& pass, const Decision& decision) override;
  bool serve(const Decision& decision) override;
  void note_new_parameter(const ParameterAdapter& parameter) override;
  void note_caught_up() override;

 private:
  using Updates = std::span<const optim::PlannedUpdate>;

  /// What is known of one parameter.
  struct Record {
    const Tensor& values() const noexcept { return parameter->values(); }
    std::uint64_t version() const noexcept { return values().storage()->version(); }
    bool has_unchecked_writes() const noexcept { return version() != checked_version; }

    const ParameterAdapter* parameter;
    /// The version that it has if the program has not written to it since the last checked step.
    std::uint64_t version_after_step;
    /// The version that it has if it has had no unchecked writes.
    std::uint64_t checked_version;
    std::uint64_t scalings = 0;  ///< A hash of how its gradient has been clipped.

    // As of the last reduction.
    bool had_gradient = true;
    Tensor gradient_rows{};                    ///< The gradient's rows, if it was sparse.
    std::optional<std::uint64_t> next_part{};  ///< The hash of the part that is sampled next.
  };

  std::int64_t step_fingerprint(Updates updates) const;
  std::int64_t reduction_fingerprint() const;

  /// Notes what a step on the present gradients would change, for the next reduction's fingerprint.
  void prepare_fingerprint();

  void start_gpu_snapshot();

  /// Collective. Throws `MismatchError`, naming the first parameter whose value or update differs
  /// between the ranks that have not joined.
  void compare_all(const Decision& decision, Updates updates, bool joined) const;

  std::vector<Record> records_;  ///< By the parameters' `index`.
  std::uint64_t reductions_ = 0;
  /// One element of each parameter on a GPU. The ranks compare it in the first pass in which all of
  /// them have it in host memory.
  std::optional<GpuSnapshot> gpu_snapshot_;
  /// The norm of the GPU parameters that have had unchecked writes. It is queued at the start of a
  /// pass, and compared at its end.
  std::optional<GpuSnapshot> gpu_checksum_;
};

}  // namespace cohort::detail::data_parallel
