#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "data_parallel/replica/collective_counter.hpp"

namespace cohort::detail::data_parallel {

/// What the ranks compare of their `ForwardLog`s. The age of a forward pass is the number of the
/// program's collectives since it began.
struct ForwardSummary {
  std::int64_t used_age = 0;     ///< Of the latest pass that a backward pass has reached.
  std::int64_t lost = 0;         ///< Unused passes of that age whose outputs are gone.
  std::int64_t unused_age = -1;  ///< Of the latest unused pass, or -1 without one.
  std::int64_t unused = 0;       ///< A hash of the unused passes of that age.
  bool accumulates = false;      ///< Whether the model has ever been under `no_sync`.
};

/// A model's unused forward passes: those since the last reduction that no backward pass has
/// reached. A rank with more of them than the others may be a step ahead. Thread-safe.
class ForwardLog {
 public:
  /// Whether a pass came through `ddp()` or `track`. `track` gives one for each of a model's
  /// outputs, and a loss need not use them all, so such a pass counts as unused only once its
  /// output is gone.
  enum class Source : std::uint8_t { call, track };

  /// One forward pass. The graph of its output keeps it alive.
  class Forward {
   public:
    Forward(std::shared_ptr<ForwardLog> log, Source source, bool training);
    Forward(const Forward&) = delete;
    Forward& operator=(const Forward&) = delete;
    ~Forward();

    /// Notes that a backward pass for the model's gradients has reached it.
    void note_used();

    /// Forgets the pass before this one, whose place this one takes.
    void replace_previous();

    std::optional<std::int64_t> batch_size;
    bool is_constant = false;  ///< Whether the output requires no gradient.

   private:
    std::shared_ptr<ForwardLog> log_;
    std::int64_t number_;
    int exceptions_ = std::uncaught_exceptions();
    std::int64_t began_;
    bool training_;
  };

  explicit ForwardLog(CollectiveCounter collectives) : collectives_(std::move(collectives)) {}

  ForwardSummary summary() const;

  /// Whether an exception has destroyed an unused pass.
  bool has_thrown() const;

  void note_accumulation();

  /// Counts a failed backward pass under `no_sync` as if an exception had destroyed its forward
  /// pass.
  void note_failed_backward();

  /// Lets a backward pass without samples stand in for a forward pass that has just thrown.
  void note_empty_backward();

  /// Forgets an exception in the latest pass, for a step that the program gives up itself.
  void note_failed_step();

  /// Whether this rank has skipped the step in whose backward pass other ranks wait. If so, forgets
  /// that step's passes.
  bool take_skipped_step(const ForwardSummary& theirs);

  void reset();

 private:
  /// The state of an unused pass's output: still alive, from `track` or from `ddp()`; or destroyed,
  /// normally or by an exception.
  enum class Output : std::uint8_t { tracked, alive, dropped, thrown };

  struct Entry {
    std::int64_t began;  ///< The count of collectives when the pass began.
    bool training;
    Output output;
  };

  /// The number of a pass, and whether the entry is for an exception. An exception has one entry,
  /// however many passes it destroys, which sorts after the latest pass's.
  using Key = std::pair<std::int64_t, bool>;

  bool counts(const Entry& entry) const;
  void add_exception(bool training);

  CollectiveCounter collectives_;
  mutable std::mutex mutex_;
  std::map<Key, Entry> unused_;
  std::int64_t passes_ = 0;
  std::int64_t latest_began_ = 0;
  std::optional<std::int64_t> latest_used_began_;
  bool trains_in_evaluation_mode_ = false;
  bool accumulates_ = false;
};

}  // namespace cohort::detail::data_parallel
