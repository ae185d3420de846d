#pragma once

#include <exception>
#include <memory>

#include "data_parallel/checks/batch_check.hpp"
#include "data_parallel/checks/forward_log.hpp"

namespace cohort::detail::data_parallel {

/// Keeps a rank that has given up a step from pairing its next batch with that step.
///
/// The ranks compare their unused forward passes at each reduction, and a difference is a conflict.
/// A rank whose pass an exception has destroyed first probes whether the others wait in that step,
/// and if so fails the step for them.
class SkipCheck final : public ReplicaParticipant {
 public:
  /// Must come before the replica's `BatchCheck`, which forgets the sampler's step as it announces.
  explicit SkipCheck(Replica& replica);

  /// Notes a forward pass that records a graph. A backward pass that reaches its output must call
  /// `enter_pass_from`.
  std::shared_ptr<ForwardLog::Forward> begin_forward(ForwardLog::Source source, bool training);
  void enter_pass_from(ForwardLog::Forward& forward);

  void note_accumulation() { log_->note_accumulation(); }

  /// Collective. As `DistributedDataParallel::fail`.
  void fail_step(const std::exception_ptr& error);

  void before_pass(bool synchronizes) override;
  void end_backward(const ReplicaPass& pass, autograd::PassEnd end) override;
  void announce_pass(Announcement& own) override;
  void after_reduction(const ReplicaPass& pass, const Decision& decision) override;
  void before_request(const ReplicaOperation& operation, Announcement& own) override;
  void note_decision(const Decision& decision) override;
  void before_join() override;

 private:
  BatchCheck& batches() const;
  PendingPass pending_pass(const ForwardSummary& summary) const;

  /// Collective. Returns the backward pass that other ranks are in or, failing that, the one that
  /// probing ranks are about to begin. `own` is this rank's, if it is about to begin one.
  std::optional<PendingPass> probe(const PendingPass& own) const;

  /// Fails the passes in which other ranks wait for steps that this one has skipped.
  void report_skipped_steps(bool begins_pass);

  std::shared_ptr<ForwardLog> log_;
  ForwardSummary announced_;
};

}  // namespace cohort::detail::data_parallel
