#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <cohort/comm/runtime.hpp>

#include "data_parallel/replica/announcement.hpp"
#include "data_parallel/replica/collective_counter.hpp"

namespace cohort::detail::data_parallel {

/// Something that all ranks of a data-parallel model must do together.
struct ReplicaOperation {
  enum class Kind : std::uint8_t {
    norm_backward,
    norm_forward,
    pass,  ///< Reduces the gradients of a backward pass.
    add_parameters,
    gather,
    clip,
    step,        ///< Of a `ShardedOptimizer`.
    local_step,  ///< Of any other optimizer.
    probe,       ///< See `JoinCoordinator::probe`.
    join,
  };

  Kind kind;
  std::int64_t layer = 0;  ///< For a batch norm: which `SyncBatchNorm` of the model.
  /// Tells operations of one kind apart: the number of a batch norm's forward call, or a hash of
  /// the arguments of a sharded step or clip.
  std::int64_t instance = 0;
  std::int64_t ranks = 0;  ///< For a batch norm's backward: how many ranks ran its forward.
  std::int64_t model = 0;  ///< The replica's serial number.

  static constexpr int layer_bits = 18;

  /// Equal for the same operation: what it is, then on which model.
  using Key = std::pair<std::int64_t, std::int64_t>;
  Key key() const noexcept;
};

/// The operation that all ranks do next, and what they have announced.
struct Decision {
  bool any_joined() const noexcept { return all.joined != 0; }

  /// The lowest rank that has not joined.
  int first_active() const noexcept { return static_cast<int>(all.active_rank.value_or(0)); }

  ReplicaOperation operation;
  Announcement all{};
};

/// Collective. Throws a `MismatchError` that sets two ranks' differing descriptions side by side.
/// A rank that has nothing to compare passes an empty one.
[[noreturn]] void refuse_difference(const Group& group, const std::string& description,
                                    std::string_view problem, std::string_view remedy);

/// Puts the operations of ranks with different amounts of work into one order.
///
/// Each rank requests its next operation, and all then do one of those. A rank that requested
/// another one *serves* it: it takes part with no samples, and repeats its request. A request to
/// join is granted last. When all request the same, as usual, this costs one small all-reduce.
///
/// It runs on the program's own group. So the models on a group hear of one another's operations,
/// and a rank that has gone on to another collective causes an error at once rather than a wait.
class JoinCoordinator {
 public:
  /// The models on a group must share their `collectives`.
  JoinCoordinator(const Group& group, CollectiveCounter collectives)
      : group_(group), collectives_(std::move(collectives)) {}

  const Group& group() const noexcept { return group_; }
  const CollectiveCounter& collectives() const noexcept { return collectives_; }

  /// Returns when `operation` is next, after calling `serve` for each one before it. Requests that
  /// exclude one another are a conflict.
  Decision request(const ReplicaOperation& operation, const Announcement& own,
                   const std::function<void(const Decision&)>& serve);

  /// Returns what the ranks announce, and has those that request an operation repeat the request.
  /// If some are in a collective of the program, nobody knows which step they go on with. This then
  /// throws `MismatchError`, and the next exchange is a conflict.
  Announcement probe(const Announcement& own);

  /// A *conflict* is a `MismatchError` that all ranks have had, and that every later call throws
  /// again, because the ranks may be in different steps.
  [[noreturn]] void throw_conflict(std::string_view error);
  void require_no_conflict() const;
  void copy_conflict_from(const JoinCoordinator& other);

  /// How long the threads that train the model have waited in collectives, on any group, since each
  /// first called this class.
  Duration time_waiting() const noexcept { return time_waiting_; }

  /// Adds the calling thread's latest waits to `time_waiting`.
  void update_time_waiting();

  int slowest_rank() const noexcept { return slowest_rank_; }

 private:
  Announcement exchange(const ReplicaOperation& operation, Announcement own);
  ReplicaOperation choose_among_requests(const ReplicaOperation& own);

  Group group_;
  CollectiveCounter collectives_;
  std::string conflict_;
  bool probe_has_failed_ = false;
  Duration time_waiting_{};
  std::map<std::thread::id, Duration> wait_totals_;  ///< Each thread's, at its last update.
  int slowest_rank_ = 0;
};

}  // namespace cohort::detail::data_parallel
