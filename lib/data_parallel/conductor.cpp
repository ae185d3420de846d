#include "data_parallel/conductor.hpp"

#include <array>
#include <limits>
#include <map>

#include "comm/call.hpp"
#include "core/report.hpp"
#include "data_parallel/sample_window.hpp"

namespace cohort::detail {
namespace {

using Kind = Action::Kind;

constexpr Name name = "DistributedDataParallel";
constexpr int detail_bits = 40;
constexpr int layer_bits = 18;

/// Reduced by maximum, so a minimum travels negated and `silent` leaves the result to the others.
struct Header {
  static constexpr std::int64_t silent = std::numeric_limits<std::int64_t>::min();

  std::int64_t key = silent;
  std::int64_t minus_key = silent;
  std::int64_t model = silent;
  std::int64_t minus_model = silent;
  std::int64_t parameters = silent;
  std::int64_t minus_parameters = silent;
  std::int64_t minus_rank = silent;
  std::int64_t counted = 0;
  std::int64_t repeats = 0;
  std::int64_t joined = 0;
  std::int64_t minus_waited = silent;  ///< Microseconds, with the rank in the low bits.
  std::int64_t late_sample = silent;
  std::int64_t minus_late_sample = silent;
  std::int64_t minus_full_buckets = 0;
  std::int64_t minus_discards = silent;
};

const char* in_words(Kind kind) {
  switch (kind) {
    case Kind::norm_backward:
    case Kind::norm_forward: return "is in SyncBatchNorm";
    case Kind::pass: return "is ending a synchronised backward pass";
    case Kind::grow: return "has new trainable parameters";
    case Kind::gather: return "needs the whole gradient, to read it or to add to it";
    case Kind::clip: return "is in ShardedOptimizer::clip_grad_norm";
    case Kind::step: return "is in ShardedOptimizer::step";
    case Kind::local_step: return "is in an optimizer's step";
    default: return "is in join";
  }
}

Task header_task(Channel& channel, Header& header, Kind wish) {
  Call call(channel, name, sizeof(Header));
  const Reduction maximum{DType::int64, ReduceOp::max};
  const Bytes bytes = bytes_of(header);
  const bool rides = call.offer_reduction(maximum, bytes, bytes.data());
  co_await call.agree([wish] { return fmt::format("the rank {}", in_words(wish)); });
  if (!rides) co_await channel.backend().all_reduce(bytes, maximum, 1);
}

Action action_of(const Action::Key& key) {
  const auto [what, model] = key;
  return {.kind = static_cast<Kind>(what >> (detail_bits + layer_bits)),
          .layer = what >> detail_bits & ((1 << layer_bits) - 1),
          .detail = what & ((std::int64_t{1} << detail_bits) - 1),
          .model = model};
}

}  // namespace

Action::Key Action::key() const noexcept {
  return {(static_cast<std::int64_t>(kind) << layer_bits | layer) << detail_bits |
              (detail & ((std::int64_t{1} << detail_bits) - 1)),
          model};
}

void Conductor::share_conflict(const Conductor& other) {
  if (conflict_.empty()) conflict_ = other.conflict_;
}

void Conductor::require_agreement() const {
  if (!conflict_.empty()) throw MismatchError(conflict_);
}

Decision Conductor::await_turn(const Action& wish, Duration waited_elsewhere,
                               const std::function<void(const Decision&)>& serve) {
  while (true) {
    require_agreement();
    const auto start = Clock::now();
    const Decision decision = decide(wish, time_waiting_ + waited_elsewhere);
    time_waiting_ += Clock::now() - start;
    if (decision.action.key() == wish.key()) return decision;
    serve(decision);
  }
}

Decision Conductor::decide(const Action& wish, Duration waited) {
  const int rank = group_.rank();
  Header header{.joined = 1};
  if (wish.kind != Kind::join) {
    const auto microseconds = static_cast<std::int64_t>(waited.count() * 1e6);
    header = {wish.key().first,
              -wish.key().first,
              wish.model,
              -wish.model,
              wish.parameters,
              -wish.parameters,
              -rank,
              wish.counted ? 1 : 0,
              wish.repeats ? 1 : 0,
              0,
              -(microseconds << Weight::rank_bits | rank),
              wish.late_sample,
              -wish.late_sample,
              -wish.full_buckets,
              -wish.discards};
  }
  try {
    group_.channel().run(name.text, header_task(group_.channel(), header, wish.kind));
  } catch (const MismatchError& error) {
    // A rank is in some other collective, and so will not answer the buckets that have started.
    if (wish.kind == Kind::pass || wish.kind == Kind::norm_backward)
      conflict_ = fmt::format("{}\nWrap the model again to go on", error.what());
    throw;
  }
  if (header.key == Header::silent) return {wish};

  slowest_rank_ = static_cast<int>(-header.minus_waited & ((1 << Weight::rank_bits) - 1));
  const bool unanimous = header.key == -header.minus_key && header.model == -header.minus_model;
  Decision decision{unanimous ? action_of({header.key, header.model}) : choose(wish),
                    static_cast<int>(-header.minus_rank), header.joined != 0,
                    header.parameters != -header.minus_parameters};
  decision.action.counted = header.counted != 0;
  decision.action.repeats = header.repeats != 0;
  decision.action.discards = -header.minus_discards;
  decision.sampled = -header.minus_late_sample >= 0;
  decision.drifted |= decision.sampled && header.late_sample != -header.minus_late_sample;
  if (unanimous) decision.full_buckets = -header.minus_full_buckets;
  return decision;
}

Action Conductor::choose(const Action& wish) {
  const auto wishes = exchange_values(group_.channel(), name,
                                      std::array{wish.key().first, wish.model, wish.participants});
  struct Demand {
    std::int64_t missing;  ///< Participants that have not asked yet.
    int first_rank;
  };
  std::map<Action::Key, Demand> demands;
  for (int rank = 0; rank < group_.size(); ++rank) {
    const auto [what, model, participants] = wishes[rank];
    --demands.try_emplace({what, model}, Demand{participants, rank}).first->second.missing;
  }

  // A norm's backward goes first once all that need it have come. Otherwise the earliest forward
  // does; failing that, the latest backward, whose other participants are not going to come.
  std::optional<Action> latest;
  for (const auto& [key, demand] : demands) {
    const Action action = action_of(key);
    if (action.kind == Kind::norm_forward ||
        (action.kind == Kind::norm_backward && demand.missing == 0))
      return action;
    if (action.kind == Kind::norm_backward && (!latest || action.detail > latest->detail))
      latest = action;
  }
  if (latest) return *latest;

  const auto& [key, demand] = *demands.begin();
  const auto& [other_key, other] = *std::next(demands.begin());
  const Kind kind = action_of(key).kind;
  const Kind other_kind = action_of(other_key).kind;
  const char* difference =
      kind == other_kind ? " with other arguments, options or learning rates" : "";
  if (key.second != other_key.second) difference = " on another model";
  conflict_ = fmt::format(
      "{}: the ranks would drift apart. Rank {} {}, while rank {} {}{}. Every rank must take the "
      "same steps until it calls join(); wrap the model again to go on",
      name.text, demand.first_rank, in_words(kind), other.first_rank, in_words(other_kind),
      difference);
  throw MismatchError(conflict_);
}

}  // namespace cohort::detail
