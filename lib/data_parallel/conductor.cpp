#include "data_parallel/conductor.hpp"

#include <array>
#include <limits>
#include <map>

#include <cohort/comm/objects.hpp>

#include "comm/engine/collective_check.hpp"
#include "core/async/wait_time.hpp"
#include "core/error/report.hpp"
#include "data_parallel/sample_window.hpp"

namespace cohort::detail {
namespace {

using Kind = Action::Kind;

constexpr Name name = "DistributedDataParallel";
constexpr int detail_bits = 40;
constexpr int layer_bits = Action::layer_bits;

/// Headers are reduced by maximum, so this leaves the result to the other ranks.
constexpr std::int64_t silent = std::numeric_limits<std::int64_t>::min();

/// The least and the greatest of some ranks' values.
struct Extremes {
  static Extremes of(std::int64_t value) { return {value, -value}; }
  static Extremes if_known(std::int64_t value) { return value < 0 ? Extremes{} : of(value); }

  bool empty() const { return greatest == silent; }
  std::int64_t least() const { return -minus_least; }
  bool differ() const { return !empty() && greatest != least(); }

  std::int64_t greatest = silent;
  std::int64_t minus_least = silent;
};

/// The synchronised backward pass of some ranks.
struct PendingPass {
  static PendingPass of(const Action& wish) {
    if (!wish.forwards) return {};
    return {Extremes::of(wish.model), Extremes::of(wish.forwards->used_age), Extremes::of(wish.forwards->lost), Extremes::of(wish.sampler_step), wish.counted, wish.forwards->accumulates};
  }

  /// -1 unless all have the same.
  std::int64_t common_sampler_step() const {
    return sampler_step.empty() || sampler_step.differ() ? -1 : sampler_step.greatest;
  }

  Extremes model{};
  Extremes used_age{};
  Extremes lost{};
  Extremes sampler_step{};
  std::int64_t counted = 0;
  std::int64_t accumulates = 0;
};

constexpr std::string_view failed_probe =
    "a rank gave up a step while the others were in another collective on the group, so the ranks "
    "may be in different steps. If the loss has a collective, the ranks must agree to skip the "
    "step before they come to it";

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
    case Kind::probe: return "has given up a step";
    default: return "is in join";
  }
}

Task header_task(Channel& channel, Bytes bytes, Kind wish) {
  Call call(channel, name, bytes.size());
  const Reduction maximum{DType::int64, ReduceOp::max};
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

/// What the ranks tell one another before each action. A minimum travels negated.
struct Conductor::Header {
  /// Whether a rank has given up a forward pass in a way that may have put it a step ahead.
  bool may_be_out_of_step() const {
    if (!unused.differ() || under_way.common_sampler_step() >= 0) return false;
    // A collective between the unused passes and those that are used shows that all have met since.
    return unused_age.least() <= under_way.used_age.greatest;
  }

  Extremes key{};
  Extremes model{};
  Extremes parameters{};
  Extremes late_sample{};
  Extremes batch{};
  Extremes sizes{};
  Extremes unused{};
  Extremes unused_age{};
  PendingPass under_way{};
  PendingPass beginning{};  ///< On the ranks that probe.
  std::int64_t minus_rank = silent;
  std::int64_t minus_waited = silent;  ///< Microseconds, with the rank in the low bits.
  std::int64_t minus_full_buckets = 0;
  std::int64_t minus_discards = silent;
  std::int64_t counted = 0;
  std::int64_t repeats = 0;
  std::int64_t needs_equal_sizes = 0;
  std::int64_t joined = 0;
  std::int64_t probing = 0;
  std::int64_t probe_has_failed = 0;
};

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

Action::Key Action::key() const noexcept {
  return {(static_cast<std::int64_t>(kind) << layer_bits | layer) << detail_bits |
              (detail & ((std::int64_t{1} << detail_bits) - 1)),
          model};
}

void Conductor::share_conflict(const Conductor& other) {
  if (conflict_.empty()) conflict_ = other.conflict_;
}

void Conductor::keep_conflict(std::string_view error) {
  conflict_ = fmt::format("{}. Wrap the model again to go on", error);
  throw MismatchError(conflict_);
}

void Conductor::require_agreement() const {
  if (!conflict_.empty()) throw MismatchError(conflict_);
}

void Conductor::update_time_waiting() {
  const Duration total = WaitTimer::total();
  Duration& seen = wait_totals_.try_emplace(std::this_thread::get_id(), total).first->second;
  // A new thread may have the id of one that has ended.
  time_waiting_ += std::max(Duration{}, total - std::exchange(seen, total));
}

Decision Conductor::await_turn(const Action& wish,
                               const std::function<void(const Decision&)>& serve) {
  const CollectiveCounter::Internal internal(collectives_);
  while (true) {
    const Header header = exchange(wish);
    if (header.probing != 0) continue;
    const Decision decision = decide(wish, header);
    if (decision.action.key() == wish.key()) return decision;
    serve(decision);
  }
}

std::optional<Action> Conductor::probe(Action wish) {
  const CollectiveCounter::Internal internal(collectives_);
  wish.kind = Kind::probe;
  const Header header = exchange(wish);
  const PendingPass& pass = header.under_way.model.empty() ? header.beginning : header.under_way;
  if (pass.model.empty() || pass.model.differ() || pass.used_age.differ()) return {};
  return Action{.kind = Kind::pass,
                .counted = pass.counted != 0,
                .model = pass.model.least(),
                .forwards = ForwardSummary{.used_age = pass.used_age.least(), .lost = pass.lost.least(), .accumulates = pass.accumulates != 0},
                .sampler_step = pass.common_sampler_step()};
}

Conductor::Header Conductor::exchange(const Action& wish) {
  require_agreement();
  update_time_waiting();
  const int rank = group_.rank();
  Header header{.joined = 1};
  if (wish.kind != Kind::join) {
    const bool probing = wish.kind == Kind::probe;
    const auto microseconds =
        static_cast<std::int64_t>(std::min(time_waiting_.count() * 1e6, 0x1p40));
    header = {.key = Extremes::of(wish.key().first),
              .model = Extremes::of(wish.model),
              .parameters = Extremes::of(wish.parameters),
              .late_sample = Extremes::of(wish.late_sample),
              .batch = Extremes::if_known(wish.batch),
              .sizes = Extremes::if_known(wish.sizes),
              .minus_rank = -rank,
              .minus_waited = -(microseconds << Weight::rank_bits | rank),
              .minus_full_buckets = -wish.full_buckets,
              .minus_discards = -wish.discards,
              .counted = wish.counted,
              .repeats = wish.repeats,
              .needs_equal_sizes = wish.needs_equal_sizes,
              .probing = probing};
    if (wish.forwards) {
      header.unused = Extremes::of(wish.forwards->unused);
      header.unused_age = Extremes::if_known(wish.forwards->unused_age);
    }
    (probing ? header.beginning : header.under_way) = PendingPass::of(wish);
  }
  header.probe_has_failed = probe_has_failed_;
  try {
    group_.channel().run(name.text, header_task(group_.channel(), bytes_of(header), wish.kind));
  } catch (const MismatchError& error) {
    if (wish.kind == Kind::probe) {
      // The others got their error from that collective, and their conductors have yet to hear.
      probe_has_failed_ = true;
      fail<MismatchError>("{}\nThe model cannot go on: {}", error.what(), failed_probe);
    }
    // A rank is in some other collective, and so will not answer the buckets that have started.
    if (wish.kind != Kind::pass && wish.kind != Kind::norm_backward) throw;
    keep_conflict(fmt::format(
        "{}\nA rank that gives up a step must call ddp.fail() before any other collective",
        error.what()));
  }
  if (header.probe_has_failed != 0) keep_conflict(fmt::format("{}: {}", name.text, failed_probe));
  update_time_waiting();
  return header;
}

Decision Conductor::decide(const Action& wish, const Header& header) {
  if (header.key.empty()) return {wish};

  slowest_rank_ = static_cast<int>(-header.minus_waited & ((1 << Weight::rank_bits) - 1));
  const bool unanimous = !header.key.differ() && !header.model.differ();
  Decision decision{
      unanimous ? action_of({header.key.least(), header.model.least()}) : choose(wish),
      static_cast<int>(-header.minus_rank), header.joined != 0, header.parameters.differ()};
  decision.action.counted = header.counted != 0;
  decision.action.repeats = header.repeats != 0;
  decision.action.discards = -header.minus_discards;
  decision.sampled = header.late_sample.least() >= 0;
  decision.drifted |= decision.sampled && header.late_sample.differ();
  if (unanimous) decision.full_buckets = -header.minus_full_buckets;
  decision.forwards_differ = header.may_be_out_of_step();
  decision.batches_differ = header.batch.differ();
  decision.sizes_differ = header.needs_equal_sizes != 0 && header.sizes.differ();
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
