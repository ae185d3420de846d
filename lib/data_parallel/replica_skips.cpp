// How a replica notices that the program has skipped a step, and tells the ranks that wait in it.

#include "core/error/report.hpp"
#include "data_parallel/replica.hpp"

namespace cohort::detail {

std::shared_ptr<ForwardLog::Forward> Replica::begin_forward(ForwardLog::Source source, bool training) {
  batches_.look_at_sampler();
  return std::make_shared<ForwardLog::Forward>(forwards_, source, training);
}

void Replica::enter_pass_from(ForwardLog::Forward& forward) {
  forward.note_used();
  enter_pass();
  if (forward.batch_size) batches_.add_size(*forward.batch_size);
}

void Replica::fail_step(const std::exception_ptr& error) {
  if (in_pass_) fail<StateError>("DistributedDataParallel::fail: a backward pass is under way");
  forwards_->reset();
  Action pass{.kind = Action::Kind::pass,
              .counted = sample_count.has_value(),
              .model = serial_,
              .forwards = forwards_->summary()};
  // This rank may have failed before it came to set its first sample count.
  if (const std::optional<Action> theirs = conductor_.probe(pass)) pass.counted = theirs->counted;
  read_foreign();
  publishing([&] {
    adopt_gradients();
    discard_gradients();
    refuse_pass(pass, error ? error : std::make_exception_ptr(Error("it gave up this step")));
  });
}

void Replica::report_skipped_steps(bool begins_pass) {
  const auto has_thrown = [](const std::shared_ptr<Replica>& peer) {
    return !peer->in_pass_ && peer->forwards_->has_thrown();
  };
  if (!forwards_->has_thrown()) return;
  batches_.look_at_sampler();
  // One backward pass may have been meant for several models, and the others end them in turn.
  while (std::ranges::any_of(peers(), has_thrown)) {
    const std::optional<Action> theirs =
        conductor_.probe({.kind = Action::Kind::pass,
                          .counted = begins_pass && sample_count.has_value(),
                          .model = serial_,
                          .forwards = begins_pass ? std::optional(forwards_->summary()) : std::nullopt,
                          .sampler_step = batches_.sampler_step()});
    if (!theirs) return;
    const std::shared_ptr<Replica> subject = subject_of({*theirs});
    if (subject->in_pass_) return;
    const bool same_batch =
        theirs->sampler_step >= 0 && theirs->sampler_step == batches_.sampler_step();
    if (begins_pass && same_batch) return;
    if (!subject->forwards_->take_skipped_step(*theirs->forwards)) return;
    subject->skip_step(*theirs);
  }
}

void Replica::skip_step(const Action& theirs) {
  read_foreign();
  publishing([&] {
    adopt_gradients();
    discard_gradients();
    refuse_pass(
        theirs,
        std::make_exception_ptr(Error(
            "it skipped this step: an exception came between its forward pass and backward")));
  });
}

void Replica::refuse_pass(const Action& pass, const std::exception_ptr& error) {
  reducer_->begin_refusal(pass.counted, error);
  // On a GPU, the answers must come after the norms that this rank may yet have to serve.
  const bool answers_first = device_ == Device::cpu;
  if (answers_first) reducer_->answer_buckets(error);
  try {
    await_turn(pass);
  } catch (...) {
    if (!answers_first) reducer_->abandon(std::current_exception());
    throw;
  }
  if (!answers_first) reducer_->answer_buckets(error);
  reducer_->await_failure();
}

/// The error stays, because a loop that went on to its next batch might pair the wrong ones.
void Replica::compare_forwards(const Decision& decision, const Action* own) {
  if (!decision.forwards_differ) return;
  std::string description;
  if (own != nullptr && own->forwards->unused_age < 0) {
    description = "has used all its forward passes";
  } else if (own != nullptr) {
    description = fmt::format("has left some unused (fingerprint {:x})", own->forwards->unused);
  }
  try {
    refuse_difference(
        group(), description,
        "the ranks have not left the same forward passes unused, so one may be a step ahead",
        "A rank that gives up a step must call ddp.fail() in place of backward, and one that gives "
        "up a micro-batch must run a backward pass with a sample count of 0. A forward pass that "
        "is not for training must run under NoGrad or in evaluation mode");
  } catch (const MismatchError& error) {
    conductor_.keep_conflict(error.what());
  }
}

}  // namespace cohort::detail
