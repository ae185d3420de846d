// How a replica notices that the program has skipped a step, and tells the ranks that wait in it.

#include "core/error/report.hpp"
#include "data_parallel/replica.hpp"

namespace cohort::detail {

std::shared_ptr<ForwardLog::Forward> Replica::begin_forward(bool training) {
  batches_.look_at_sampler();
  const bool cleared = foreign ? !foreign->has_gradients() : !has_gradients();
  return std::make_shared<ForwardLog::Forward>(forwards_, training, cleared, collectives().count());
}

void Replica::enter_pass_from(ForwardLog::Forward& forward) {
  enter_pass();
  forward.note_trained();
  if (forward.size()) batches_.add_size(*forward.size());
}

void Replica::fail_step(const std::exception_ptr& error) {
  if (in_pass_) fail<StateError>("DistributedDataParallel::fail: a backward pass is under way");
  Action pass{.kind = Action::Kind::pass,
              .counted = sample_count.has_value(),
              .model = serial_,
              .forwards = forwards_->count()};
  forwards_->reset();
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
  const auto has_abandoned = [](const std::shared_ptr<Replica>& peer) {
    return !peer->in_pass_ && peer->forwards_->has_abandoned();
  };
  if (!forwards_->has_abandoned()) return;
  batches_.look_at_sampler();
  // One backward pass may have been meant for several models, and the others end them in turn.
  while (std::ranges::any_of(peers(), has_abandoned)) {
    const std::optional<Action> theirs =
        conductor_.probe({.kind = Action::Kind::pass,
                          .counted = begins_pass && sample_count.has_value(),
                          .model = serial_,
                          .forwards = begins_pass ? forwards_->count() : -1,
                          .sampler_step = batches_.sampler_step()});
    if (!theirs) return;
    const std::shared_ptr<Replica> subject = subject_of({*theirs});
    if (subject->in_pass_) return;
    const bool same_batch =
        theirs->sampler_step >= 0 && theirs->sampler_step == batches_.sampler_step();
    if (begins_pass && same_batch) return;
    const auto residue = subject->forwards_->take_skipped_step(theirs->forwards, begins_pass);
    if (!residue) return;
    subject->skip_step(*theirs, *residue);
  }
}

/// The others drop all their gradients, so this rank drops those that are not of its next step.
void Replica::skip_step(const Action& theirs, ForwardLog::Residue residue) {
  read_foreign();
  publishing([&] {
    adopt_gradients();
    const bool accumulates = reducer_->window().is_open();
    if (!accumulates || residue != ForwardLog::Residue::none) discard_gradients();
    lost_passes_ |= accumulates && residue == ForwardLog::Residue::some;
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
  if (own != nullptr) description = fmt::format("has made {} forward passes for it", own->forwards);
  if (own != nullptr && own->latest_forward >= 0)
    description += fmt::format(", the last after the group's collective {}", own->latest_forward);
  try {
    refuse_difference(
        group(), description,
        "a rank has dropped the result of a forward pass, and may be a step ahead of the others",
        "A rank that gives up a step must call ddp.fail() in place of backward. A forward pass "
        "that is not for training must run under NoGrad or in evaluation mode");
  } catch (const MismatchError& error) {
    conductor_.keep_conflict(error.what());
  }
}

}  // namespace cohort::detail
