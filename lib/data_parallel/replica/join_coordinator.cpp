#include "data_parallel/replica/join_coordinator.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include <cohort/comm/objects.hpp>

#include "comm/internal.hpp"
#include "core/async/wait_time.hpp"
#include "core/error/report.hpp"
#include "data_parallel/reducer/accumulation_window.hpp"

namespace cohort::detail::data_parallel {
namespace {

using Kind = ReplicaOperation::Kind;

constexpr comm::Name name = "DistributedDataParallel";
constexpr int instance_bits = 40;
constexpr int layer_bits = ReplicaOperation::layer_bits;

constexpr std::string_view failed_probe =
    "a rank gave up a step while the others were in another collective on the group, so the ranks "
    "may be in different steps. If the loss has a collective, the ranks must agree to skip the "
    "step before they come to it";

const char* in_words(Kind kind) {
  switch (kind) {
    case Kind::norm_backward:
    case Kind::norm_forward: return "is in SyncBatchNorm";
    case Kind::pass: return "is ending a synchronised backward pass";
    case Kind::add_parameters: return "has new trainable parameters";
    case Kind::gather: return "needs the whole gradient, to read it or to add to it";
    case Kind::clip: return "is in ShardedOptimizer::clip_grad_norm";
    case Kind::step: return "is in ShardedOptimizer::step";
    case Kind::local_step: return "is in an optimizer's step";
    case Kind::probe: return "has given up a step";
    default: return "is in join";
  }
}

Task announcement_task(comm::Channel& channel, comm::Bytes bytes, Kind requested) {
  comm::CollectiveCheck check(channel, name, bytes.size());
  const comm::Reduction maximum{DType::int64, ReduceOp::max};
  const bool is_inline = check.offer_reduction(maximum, bytes, bytes.data());
  co_await check.compare([requested] { return fmt::format("the rank {}", in_words(requested)); });
  if (!is_inline) co_await channel.backend().all_reduce(bytes, maximum, 1);
}

ReplicaOperation operation_of(const ReplicaOperation::Key& key) {
  const auto [what, model] = key;
  return {.kind = static_cast<Kind>(what >> (instance_bits + layer_bits)),
          .layer = what >> instance_bits & ((1 << layer_bits) - 1),
          .instance = what & ((std::int64_t{1} << instance_bits) - 1),
          .model = model};
}

}  // namespace

void refuse_difference(const Group& group, const std::string& description, std::string_view problem,
                       std::string_view remedy) {
  const std::vector<std::string> all = all_gather_object(group, description);
  const auto first = std::ranges::find_if_not(all, &std::string::empty);
  const auto other = std::find_if(
      first, all.end(), [&](const std::string& text) { return !text.empty() && text != *first; });
  const auto in_full = [&](auto place) {
    return fmt::format("rank {} {}", place - all.begin(), all.at(place - all.begin()));
  };
  fail<MismatchError>("{}: {}: {}, while {}. {}", name.text, problem, in_full(first),
                      in_full(other), remedy);
}

ReplicaOperation::Key ReplicaOperation::key() const noexcept {
  assert(layer >> layer_bits == 0);
  return {(static_cast<std::int64_t>(kind) << layer_bits | layer) << instance_bits |
              (instance & ((std::int64_t{1} << instance_bits) - 1)),
          model};
}

void JoinCoordinator::copy_conflict_from(const JoinCoordinator& other) {
  if (conflict_.empty()) conflict_ = other.conflict_;
}

void JoinCoordinator::throw_conflict(std::string_view error) {
  conflict_ = fmt::format("{}. Wrap the model again to go on", error);
  throw MismatchError(conflict_);
}

void JoinCoordinator::require_no_conflict() const {
  if (!conflict_.empty()) throw MismatchError(conflict_);
}

void JoinCoordinator::update_time_waiting() {
  const Duration total = WaitTimer::total();
  Duration& seen = wait_totals_.try_emplace(std::this_thread::get_id(), total).first->second;
  // A new thread may have the id of one that has ended.
  time_waiting_ += std::max(Duration{}, total - std::exchange(seen, total));
}

Decision JoinCoordinator::request(const ReplicaOperation& operation, const Announcement& own,
                                  const std::function<void(const Decision&)>& serve) {
  const CollectiveCounter::Internal internal(collectives_);
  while (true) {
    Decision decision{operation, exchange(operation, own)};
    const Announcement& all = decision.all;
    if (all.probing != 0) continue;
    if (all.operation.empty()) return decision;  // All have joined.
    slowest_rank_ = static_cast<int>(all.time_waiting.value() & ((1 << Weight::rank_bits) - 1));
    decision.operation = all.operation.differ() || all.model.differ()
                             ? choose_among_requests(operation)
                             : operation_of({all.operation.least(), all.model.least()});
    if (decision.operation.key() == operation.key()) return decision;
    serve(decision);
  }
}

Announcement JoinCoordinator::probe(const Announcement& own) {
  const CollectiveCounter::Internal internal(collectives_);
  return exchange({Kind::probe}, own);
}

Announcement JoinCoordinator::exchange(const ReplicaOperation& operation, Announcement own) {
  require_no_conflict();
  update_time_waiting();
  if (operation.kind == Kind::join) {
    own.joined = 1;
  } else {
    const auto microseconds =
        static_cast<std::int64_t>(std::min(time_waiting_.count() * 1e6, 0x1p40));
    own.operation = MinMax(operation.key().first);
    own.model = MinMax(operation.model);
    own.active_rank = Minimum(group_.rank());
    own.time_waiting = Minimum(microseconds << Weight::rank_bits | group_.rank());
    own.probing = operation.kind == Kind::probe;
  }
  own.probe_has_failed = probe_has_failed_;
  try {
    channel_of(group_).run(
        name.text, announcement_task(channel_of(group_), comm::bytes_of(own), operation.kind));
  } catch (const MismatchError& error) {
    if (operation.kind == Kind::probe) {
      // The others got the error from their collective, so their coordinators do not know of it.
      probe_has_failed_ = true;
      fail<MismatchError>("{}\nThe model cannot go on: {}", error.what(), failed_probe);
    }
    // A rank is in some other collective, and so will not take part in the buckets that have begun.
    if (operation.kind != Kind::pass && operation.kind != Kind::norm_backward) throw;
    throw_conflict(fmt::format(
        "{}\nA rank that gives up a step must call ddp.fail() before any other collective",
        error.what()));
  }
  if (own.probe_has_failed != 0) throw_conflict(fmt::format("{}: {}", name.text, failed_probe));
  update_time_waiting();
  return own;
}

/// A rank that has not joined can serve only a batch norm, so any other difference is a conflict.
ReplicaOperation JoinCoordinator::choose_among_requests(const ReplicaOperation& own) {
  const auto all = comm::exchange_values(channel_of(group_), name,
                                         std::array{own.key().first, own.model, own.ranks});
  struct Requesters {
    std::int64_t missing;  ///< For a batch norm's backward: the ranks that have yet to request it.
    int first_rank;
  };
  std::map<ReplicaOperation::Key, Requesters> requests;
  for (int rank = 0; rank < group_.size(); ++rank) {
    const auto [what, model, ranks] = all[rank];
    --requests.try_emplace({what, model}, Requesters{ranks, rank}).first->second.missing;
  }

  // A batch norm's backward goes first once all ranks that need it have requested it. Otherwise the
  // first layer's forward does; failing that, the latest backward, whose missing ranks are not
  // going to come.
  std::optional<ReplicaOperation> latest;
  for (const auto& [key, requesters] : requests) {
    const ReplicaOperation operation = operation_of(key);
    const bool is_backward = operation.kind == Kind::norm_backward;
    if (operation.kind == Kind::norm_forward || (is_backward && requesters.missing == 0))
      return operation;
    if (is_backward && (!latest || operation.instance > latest->instance)) latest = operation;
  }
  if (latest) return *latest;

  assert(requests.size() > 1);
  const auto& [key, requesters] = *requests.begin();
  const auto& [other_key, others] = *std::next(requests.begin());
  const Kind kind = operation_of(key).kind;
  const Kind other_kind = operation_of(other_key).kind;
  const char* difference =
      kind == other_kind ? " with other arguments, options or learning rates" : "";
  if (key.second != other_key.second) difference = " on another model";
  conflict_ = fmt::format(
      "{}: the ranks would drift apart. Rank {} {}, while rank {} {}{}. Every rank must take the "
      "same steps until it calls join(); wrap the model again to go on",
      name.text, requesters.first_rank, in_words(kind), others.first_rank, in_words(other_kind),
      difference);
  throw MismatchError(conflict_);
}

}  // namespace cohort::detail::data_parallel
