#include "checkpoint/divergence.hpp"

#include <cmath>

#include "checkpoint/save_load.hpp"
#include "data_parallel/replica/replica.hpp"
#include "tensor/value_checks.hpp"

namespace cohort::detail::checkpoint {
namespace {

[[noreturn]] void refuse_diverged(std::string_view what, double value) {
  fail<StateError>(
      "{} holds {}, so the run has diverged. Nothing was saved or pruned: resume from an earlier "
      "checkpoint. A checkpointer saves it anyway with the save option allow_divergence",
      what, std::isnan(value) ? "NaN" : "an infinity");
}

}  // namespace

bool is_batch_statistic(std::string_view key) {
  const std::string_view last = key.substr(key.rfind('.') + 1);
  return last.starts_with("running_") || last == "num_batches_tracked" || last == "moving_mean" ||
         last == "moving_var" || last == "moving_variance";
}

DivergenceCheck* DivergenceCheck::of(StateWriter& out) {
  auto* const writer = dynamic_cast<EntryWriter*>(&out);
  return writer != nullptr ? writer->divergence_check() : nullptr;
}

DivergenceCheck::Memory DivergenceCheck::memory_of(const Tensor& values) {
  return {values.view().data(), values.layout().nbytes()};
}

void DivergenceCheck::require_finite(std::string_view what, const Tensor& values) {
  if (!finite_.insert(memory_of(values)).second) return;
  if (const auto value = tensor::find_non_finite(values)) refuse_diverged(what, *value);
}

void DivergenceCheck::note_replicated(const Group& replicas, const Tensor& values) {
  // Several smaller groups may each train another part of a model.
  if (replicas.size() >= ranks_) replicated_.insert(memory_of(values));
}

void DivergenceCheck::note_reducer(const Group& replicas) noexcept {
  if (replicas.size() >= ranks_) has_reducer_ = true;
}

void DivergenceCheck::note_optimized(const Tensor& values) { optimized_.insert(memory_of(values)); }

void DivergenceCheck::refuse_drift(std::string_view name, const Tensor& values, int rank) const {
  const Memory memory = memory_of(values);
  if (!replicated_.contains(memory) && !(has_reducer_ && optimized_.contains(memory))) return;
  fail<MismatchError>(
      "Checkpointer::save: the replicas have drifted apart: '{}' differs between ranks 0 and {}. "
      "Nothing was saved or pruned: resume from an earlier checkpoint, or broadcast one rank's "
      "values. A checkpointer's entry that is meant to differ needs {}",
      name, rank, per_rank_scope);
}

void put_finite(StateWriter& out, std::string_view key, const Tensor& values) {
  out.put(key, values);
  if (auto* const check = DivergenceCheck::of(out)) check->require_finite(subject_of(key), values);
}

void put_parameter(StateWriter& out, std::string_view key, const Tensor& values, bool trainable,
                   const data_parallel::Replica* replica) {
  trainable ? put_finite(out, key, values) : out.put(key, values);
  auto* const check = DivergenceCheck::of(out);
  if (check == nullptr) return;
  // A frozen one may be a mask of infinities.
  if (!trainable && tensor::has_nan(values)) refuse_diverged(subject_of(key), NAN);
  if (replica != nullptr && replica->options().check_drift)
    check->note_replicated(replica->group(), values);
}

void put_buffer(StateWriter& out, std::string_view key, const Tensor& values) {
  is_batch_statistic(key) ? put_finite(out, key, values) : out.put(key, values);
}

void check_optimized(StateWriter& out, std::size_t index, const Tensor& values) {
  auto* const check = DivergenceCheck::of(out);
  if (check == nullptr) return;
  check->require_finite(fmt::format("parameter {}", index), values);
  check->note_optimized(values);
}

}  // namespace cohort::detail::checkpoint
