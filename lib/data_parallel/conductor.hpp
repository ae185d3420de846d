#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <cohort/comm/runtime.hpp>

#include "data_parallel/collective_counter.hpp"
#include "data_parallel/forward_log.hpp"

namespace cohort::detail {

/// Something that all ranks of a data-parallel model must do together.
struct Action {
  enum class Kind : std::uint8_t {
    norm_backward,
    norm_forward,
    pass,  ///< Reduce the gradients of a backward pass.
    grow,  ///< Take in parameters that have become trainable.
    gather,
    clip,
    step,        ///< Of a `ShardedOptimizer`.
    local_step,  ///< Of any other optimizer.
    probe,       ///< See `Conductor::probe`.
    join,
  };

  Kind kind;
  std::int64_t layer = 0;  ///< For the norms: which `SyncBatchNorm`.
  /// Equal on all ranks that want it. A norm's backward numbers its forward; a step hashes its
  /// rates.
  std::int64_t detail = 0;
  std::int64_t participants =
      0;                        ///< For a norm's backward: the ranks that took part in its forward.
  std::int64_t parameters = 0;  ///< For a pass or a local step: see `DriftWatch`.
  bool counted = false;         ///< For a pass: whether it has a sample count.
  bool repeats = false;         ///< For a pass: whether it has `RepeatedGradients`.
  std::int64_t model = 0;       ///< Which of the models on the group.
  std::int64_t late_sample = -1;  ///< For a pass: the hash of a `LateSample`, if one has arrived.
  std::int64_t full_buckets = 0;  ///< For a norm's backward: those that could start.
  /// For a pass: how often the rank has discarded accumulated passes. In a decision, the least.
  std::int64_t discards = 0;
  std::optional<ForwardSummary> forwards{};  ///< Within a synchronised backward pass.
  std::int64_t sampler_step = -1;  ///< Likewise: see `BatchCheck`.
  // For a pass: see `BatchCheck`. The hashes are -1 where nothing is known.
  std::int64_t batch = -1;
  std::int64_t sizes = -1;
  bool needs_equal_sizes = false;

  static constexpr int layer_bits = 18;

  /// Equal for the same action: what it is, then on which model.
  using Key = std::pair<std::int64_t, std::int64_t>;
  Key key() const noexcept;
};

struct Decision {
  Action action;
  int first_active = 0;  ///< The lowest rank that has not joined.
  bool any_joined = false;
  bool drifted = false;          ///< The ranks' fingerprints differ.
  bool sampled = false;          ///< All had a late sample.
  std::size_t full_buckets = 0;  ///< On every rank, if all wanted this.
  // Differences that make a pass an error.
  bool forwards_differ = false;
  bool batches_differ = false;
  bool sizes_differ = false;
};

/// Collective. Throws a `MismatchError` that sets two ranks' differing descriptions side by side.
/// A rank that has nothing to compare passes an empty one.
[[noreturn]] void refuse_difference(const Group& group, const std::string& description,
                                    std::string_view problem, std::string_view remedy);

/// Lets ranks with different amounts of work take turns.
///
/// Each rank says what it wants to do next; all then do one of those things, and the ranks that did
/// not want it take part with no samples and ask again. Joining is the wish that is granted last.
/// When all want the same, as they usually do, this costs one small all-reduce.
///
/// It runs on the program's own group. So the models on a group hear of one another's actions, and
/// a rank that has gone on to another collective causes an error at once rather than a wait.
class Conductor {
 public:
  /// The models on a group must share their `collectives`.
  Conductor(const Group& group, CollectiveCounter collectives) : group_(group), collectives_(std::move(collectives)) {}

  /// For the actions themselves.
  const Group& group() const noexcept { return group_; }

  CollectiveCounter& collectives() noexcept { return collectives_; }

  /// Returns when it is `wish`'s turn, after calling `serve` for each turn before. Wishes that
  /// exclude one another throw `MismatchError` on all ranks, now and at every later call.
  Decision await_turn(const Action& wish, const std::function<void(const Decision&)>& serve);

  /// Looks at what the other ranks want, and has them ask again. Returns the synchronised
  /// backward pass that some are within or, failing that, the one that those which probe with a
  /// count of `forwards` are about to begin. It has the least of their counts.
  ///
  /// If some are in a collective of the program, nobody knows which step they go on with. This then
  /// throws `MismatchError`, as do all ranks from the next time that they meet here on.
  std::optional<Action> probe(Action wish);

  /// Throws that error again, if there has been one.
  void require_agreement() const;

  /// Throws `error`, which all ranks have, now and at every later call.
  [[noreturn]] void keep_conflict(std::string_view error);

  /// Takes on the error of another model's conductor, if that has had one.
  void share_conflict(const Conductor& other);

  /// In all collectives of the threads that train the model, since each first came here.
  Duration time_waiting() const noexcept { return time_waiting_; }

  /// Takes in this thread's waits.
  void update_time_waiting();

  int slowest_rank() const noexcept { return slowest_rank_; }

 private:
  struct Header;

  Header exchange(const Action& wish);
  Decision decide(const Action& wish, const Header& header);
  Action choose(const Action& wish);

  Group group_;
  CollectiveCounter collectives_;
  std::string conflict_;
  bool probe_has_failed_ = false;
  Duration time_waiting_{};
  std::map<std::thread::id, Duration> wait_totals_;  ///< Each thread's, as last taken in.
  int slowest_rank_ = 0;
};

}  // namespace cohort::detail
