#include "data_parallel/checks/skip_check.hpp"

#include <algorithm>

#include "core/error/report.hpp"
#include "data_parallel/replica/replica.hpp"

namespace cohort::detail::data_parallel {

SkipCheck::SkipCheck(Replica& replica)
    : ReplicaParticipant(replica),
      log_(std::make_shared<ForwardLog>(replica.coordinator().collectives())) {
  assert(replica.find<BatchCheck>() == nullptr);
}

BatchCheck& SkipCheck::batches() const { return *replica().find<BatchCheck>(); }

std::shared_ptr<ForwardLog::Forward> SkipCheck::begin_forward(ForwardLog::Source source,
                                                              bool training) {
  batches().take_latest_batch();
  return std::make_shared<ForwardLog::Forward>(log_, source, training);
}

void SkipCheck::enter_pass_from(ForwardLog::Forward& forward) {
  forward.note_used();
  // `track(zero)` with no samples replaces the forward pass before it. An empty batch that the
  // model has run on is a pass of its own, and replaces none.
  if (forward.is_constant && replica().sample_count() == 0) forward.replace_previous();
  replica().enter_pass();
  if (forward.batch_size) batches().add_size(*forward.batch_size);
}

PendingPass SkipCheck::pending_pass(const ForwardSummary& summary) const {
  return {.model = MinMax(replica().serial()),
          .used_age = MinMax(summary.used_age),
          .lost = Minimum(summary.lost),
          .sampler_step = MinMax(batches().sampler_step()),
          .has_sample_count = replica().sample_count().has_value(),
          .accumulates = summary.accumulates};
}

std::optional<PendingPass> SkipCheck::probe(const PendingPass& own) const {
  const Announcement all = replica().coordinator().probe({.starting_pass = own});
  const PendingPass& pass = all.running_pass.model.empty() ? all.starting_pass : all.running_pass;
  if (pass.model.common() < 0) return {};
  return pass;
}

void SkipCheck::fail_step(const std::exception_ptr& error) {
  replica().model().await_failed_pass();
  if (replica().pass())
    fail<StateError>("DistributedDataParallel::fail: a backward pass is under way");
  log_->note_failed_step();
  report_skipped_steps(/*begins_pass=*/false);  // Any steps skipped earlier.
  log_->reset();
  PendingPass pass = pending_pass(log_->summary());
  pass.sampler_step = MinMax(-1);
  // This rank may have failed before it came to set its first sample count.
  if (const auto theirs = probe(pass)) pass.has_sample_count = theirs->has_sample_count;
  pass.given_up = 1;
  replica().fail_others_pass(
      pass, error ? error : std::make_exception_ptr(Error("it gave up this step")));
}

void SkipCheck::report_skipped_steps(bool begins_pass) {
  if (!log_->has_thrown()) return;
  batches().take_latest_batch();
  const auto has_thrown = [](const std::shared_ptr<Replica>& member) {
    return !member->pass() && member->find<SkipCheck>()->log_->has_thrown();
  };
  // The skipped backward pass may have been for several models. The other ranks end those one by
  // one, so each needs a probe.
  while (std::ranges::any_of(replica().all_on_group(), has_thrown)) {
    const auto theirs = probe(begins_pass ? pending_pass(log_->summary()) : PendingPass());
    if (!theirs || theirs->used_age.differ()) return;
    const std::int64_t their_step = theirs->sampler_step.common();
    if (begins_pass && their_step >= 0 && their_step == batches().sampler_step()) return;
    const std::shared_ptr<Replica> skipped = replica().find_on_group(theirs->model.common());
    const ForwardSummary summary{.used_age = theirs->used_age.common(),
                                 .lost = theirs->lost.value(),
                                 .accumulates = theirs->accumulates != 0};
    if (skipped->pass() || !skipped->find<SkipCheck>()->log_->take_skipped_step(summary)) return;
    skipped->fail_others_pass(
        *theirs,
        std::make_exception_ptr(Error(
            "it skipped this step: an exception came between its forward pass and backward")));
  }
}

void SkipCheck::before_pass(bool synchronizes) {
  if (replica().sample_count() == 0) log_->note_empty_backward();
  if (synchronizes) report_skipped_steps(/*begins_pass=*/true);
}

void SkipCheck::end_backward(const ReplicaPass& pass, autograd::PassEnd end) {
  if (end == autograd::PassEnd::failed && !pass.synchronizes) log_->note_failed_backward();
}

void SkipCheck::announce_pass(Announcement& own) {
  announced_ = log_->summary();
  log_->reset();
  own.running_pass = pending_pass(announced_);
  own.unused_passes = MinMax(announced_.unused);
  own.unused_age = announced_.unused_age < 0 ? Minimum() : Minimum(announced_.unused_age);
}

void SkipCheck::after_reduction(const ReplicaPass& pass, const Decision& decision) {
  const Announcement& all = decision.all;
  if (!all.unused_passes.differ() || all.running_pass.sampler_step.common() >= 0) return;
  // No rank can be a step ahead if a collective of the program lies between the unused passes and
  // the used ones.
  if (all.unused_age.value() > all.running_pass.used_age.greatest()) return;
  const std::string own =
      announced_.unused_age < 0
          ? "has used all its forward passes"
          : fmt::format("has left some unused (fingerprint {:x})", announced_.unused);
  try {
    refuse_difference(
        replica().group(), pass.joined ? "" : own,
        "the ranks have not left the same forward passes unused, so one may be a step ahead",
        "A rank that gives up a step must call ddp.fail() in place of backward, and one that gives "
        "up a micro-batch must run ddp.track(zero).backward() with a sample count of 0. A forward "
        "pass that is not for training, or whose output is detached, must run under NoGrad or in "
        "evaluation mode");
  } catch (const MismatchError& error) {
    // A loop that caught the error and went on to its next batch might pair the wrong ones.
    replica().coordinator().throw_conflict(error.what());
  }
}

void SkipCheck::before_request(const ReplicaOperation& operation, Announcement& own) {
  using enum ReplicaOperation::Kind;
  const std::optional<ReplicaPass>& running = replica().pass();
  if (operation.kind == norm_backward) {
    if (running && running->synchronizes) own.running_pass = pending_pass(log_->summary());
  } else if (operation.kind != pass && !running) {
    report_skipped_steps(/*begins_pass=*/false);
  }
}

void SkipCheck::note_decision(const Decision& decision) {
  using enum ReplicaOperation::Kind;
  const ReplicaOperation::Kind kind = decision.operation.kind;
  // A step that is given up ends on all ranks, for the group's other models too.
  const bool ends_other_models = kind == pass && decision.all.running_pass.given_up != 0 &&
                                 replica().all_on_group().size() > 1;
  if (kind == step || kind == local_step || ends_other_models)
    replica().coordinator().collectives().count_step();
}

/// A joined rank has no passes of its own, so it reports the steps that it has skipped now.
void SkipCheck::before_join() {
  report_skipped_steps(/*begins_pass=*/false);
  log_->reset();
}

}  // namespace cohort::detail::data_parallel
