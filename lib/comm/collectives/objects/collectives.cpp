#include <array>
#include <memory_resource>

#include "comm/base/check_failure.hpp"
#include "comm/collectives/objects/serialised_object.hpp"
#include "comm/engine/launch.hpp"
#include "core/error/report.hpp"

// Every object collective is the same exchange along different routes. It has up to three stages:
// the heads' sizes, the heads, and the bodies. As much as fits travels inline with the opening
// check, and a stage runs only if the check's sum over ranks says that some rank needs it, so small
// objects take one round. Before a stage that needs much memory, another check confirms that all
// ranks have it.

namespace cohort::detail {

using namespace comm;

// Named, because GCC 13 crashes on `with_copies` for a type of this unit's unnamed namespace.
namespace comm::inline objects {

enum class Route : std::uint8_t { all_gather, gather, broadcast, scatter, all_to_all };

struct ObjectCollectiveInfo {
  Name name;
  Route route;

  bool has_root() const noexcept {
    return route != Route::all_gather && route != Route::all_to_all;
  }
  bool only_root_sends() const noexcept {
    return route == Route::broadcast || route == Route::scatter;
  }
  /// Whether a sender has a different object for each rank.
  bool is_per_rank() const noexcept {
    return route == Route::scatter || route == Route::all_to_all;
  }
};

/// In the order of `ObjectCollective`.
constexpr std::array<ObjectCollectiveInfo, 7> kinds{{
    {"all_gather_object", Route::all_gather},
    {"all_reduce_object", Route::all_gather},
    {"gather_object", Route::gather},
    {"broadcast_object", Route::broadcast},
    {"broadcast_object_list", Route::broadcast},
    {"scatter_object_list", Route::scatter},
    {"all_to_all_object_list", Route::all_to_all},
}};

/// The bit offsets of three counters in the check's `rank_sum`. Each counts the ranks that have
/// that need, up to two million.
enum class Need : std::uint8_t { sizes = 0, heads = 21, memory = 42 };

constexpr std::uint64_t count_need(Need need, bool needed) {
  return std::uint64_t{needed} << static_cast<int>(need);
}

constexpr bool anyone_has(Need need, std::uint64_t rank_sum) {
  return (rank_sum >> static_cast<int>(need)) % (1U << 21) != 0;
}

/// Heads up to this size, summed over the ranks, are too small to be worth a check.
constexpr std::size_t unchecked_head_bytes = std::size_t{1} << 20;

// Long enough to hide a message's latency, short enough to pipeline down a tree of hosts.
constexpr std::size_t pipeline_bytes = std::size_t{2} << 20;

/// One stage's messages.
struct Stage {
  std::vector<std::vector<Bytes>> outgoing;  ///< By index in `OutgoingObjects`.
  std::vector<IoVec> incoming;               ///< By sender.
};

class ObjectExchange {
 public:
  /// Encodes at once. A failure is kept for `run` to tell the other ranks.
  ObjectExchange(const Channel& channel, const ObjectCall& call, const ObjectSink& sink) noexcept;

  Name name() const noexcept { return kind_.name; }

  /// Moves all the bytes.
  Task run(Channel& channel);

  /// Decodes what `run` could not. It needs no other rank, and must not hold the channel's lock.
  void finish();

 private:
  void prepare(const Channel& channel);
  std::uint64_t fill_inline_payload(const Channel& channel, InlinePayload& inline_payload) const;
  void take_inline_payloads(Backend& backend);
  void allocate_head(IncomingObject& object);
  Task confirm(Channel& channel, const std::function<void()>& preparation);
  Task move_sizes(Channel& channel);
  Task move_heads(Channel& channel, bool heads_were_inline, bool needs_memory);
  Task move_bodies(Channel& channel);
  Task move(Backend& backend, Stage& stage) const;
  std::string describe() const;

  /// How many ranks will open each object of this rank's.
  int recipients() const noexcept {
    if (kind_.is_per_rank() || kind_.route == Route::gather) return 1;
    return context_.sink.decode != nullptr ? size_ : size_ - 1;
  }

  /// Which of a sender's objects is for this rank.
  std::size_t own_index() const noexcept { return kind_.is_per_rank() ? rank_ : 0; }

  const ObjectCollectiveInfo& kind_;
  const int rank_;
  const int size_;
  const int root_;
  const ReceiveContext context_;
  const std::size_t source_count_;
  OutgoingObjects outgoing_;
  std::exception_ptr failure_;
  std::array<std::byte, 4096> scratch_;  ///< Spares small exchanges all allocation.
  std::pmr::monotonic_buffer_resource arena_{scratch_.data(), scratch_.size(),
                                             std::pmr::new_delete_resource()};
  std::pmr::vector<IncomingObject> incoming_{&arena_};
};

ObjectExchange::ObjectExchange(const Channel& channel, const ObjectCall& call,
                               const ObjectSink& sink) noexcept
    : kind_(kinds[static_cast<std::size_t>(call.collective)]),
      rank_(channel.rank()),
      size_(channel.size()),
      root_(call.root),
      context_{kind_.name.text, call.type, sink,
               static_cast<std::size_t>(kind_.only_root_sends() ? 1 : size_)},
      source_count_(call.source.count),
      outgoing_(call.source) {
  try {
    prepare(channel);
  } catch (...) {
    failure_ = std::current_exception();
  }
}

void ObjectExchange::prepare(const Channel& channel) {
  check_rank(channel, name(), "root", root_);
  if (!kind_.only_root_sends() || rank_ == root_) {
    if (kind_.is_per_rank() && source_count_ != static_cast<std::size_t>(size_)) {
      fail("{}: rank {} passes {} objects, but must pass one for each of the {} ranks", name().text,
           rank_, source_count_, size_);
    }
    outgoing_.encode(recipients());
  }
  if (context_.sink.decode == nullptr || (kind_.route == Route::gather && rank_ != root_)) return;
  incoming_.reserve(context_.count);
  for (std::size_t index = 0; index < context_.count; ++index) {
    IncomingObject& object =
        incoming_.emplace_back(kind_.only_root_sends() ? root_ : static_cast<int>(index), index);
    if (object.sender() != rank_) continue;
    outgoing_.for_each([&](std::size_t position, const OutgoingObjects::Item& item) {
      if (position == own_index()) object.take_own(item);
    });
  }
}

// The fingerprint tells apart two types of one name.
std::string ObjectExchange::describe() const {
  return fmt::format("{} #{:08x}{}", context_.type.name, context_.type.fingerprint >> 32,
                     kind_.has_root() ? fmt::format(", root {}", root_) : "");
}

/// Puts what fits in `inline_payload`, and returns this rank's part of the sum over ranks.
std::uint64_t ObjectExchange::fill_inline_payload(const Channel& channel,
                                                  InlinePayload& inline_payload) const {
  const InlineLimits limits = channel.backend().inline_limits();
  const std::size_t limit = std::min(kind_.only_root_sends() ? limits.from_one : limits.from_each,
                                     channel.link().max_message_bytes);
  const Bytes all = outgoing_.sizes_and_heads();
  const bool heads_fit_inline = all.size() <= limit;
  const bool sizes_fit_inline = outgoing_.sizes().size() <= limit;
  if (sizes_fit_inline) inline_payload.payload = heads_fit_inline ? all : outgoing_.sizes();
  const bool large = !heads_fit_inline && all.size() > unchecked_head_bytes / context_.count;
  return count_need(Need::sizes, !sizes_fit_inline) | count_need(Need::heads, !heads_fit_inline) |
         count_need(Need::memory, large || outgoing_.has_payloads());
}

void ObjectExchange::take_inline_payloads(Backend& backend) {
  const std::size_t sizes_bytes = (kind_.is_per_rank() ? size_ : 1) * sizeof(std::uint64_t);
  for (IncomingObject& object : incoming_) {
    if (object.head_arrived) continue;
    const Bytes inline_payload = backend.payload_of(object.sender());
    if (inline_payload.empty()) continue;
    object.head_bytes = size_at(inline_payload, own_index());
    if (inline_payload.size() == sizes_bytes) continue;
    std::size_t offset = sizes_bytes;
    for (std::size_t index = 0; index < own_index(); ++index)
      offset += size_at(inline_payload, index);
    allocate_head(object);
    copy_bytes(object.head.data(), inline_payload.data() + offset, object.head.size());
    object.head_arrived = true;
  }
}

void ObjectExchange::allocate_head(IncomingObject& object) {
  if (object.head_bytes <= scratch_.size()) {
    object.head = bytes_at(arena_.allocate(object.head_bytes, 1), object.head_bytes);
  } else {
    object.head_memory = host_pool().allocate(object.head_bytes);
    object.head = Bytes(object.head_memory.data.get(), object.head_bytes);
  }
}

Task ObjectExchange::run(Channel& channel) {
  CollectiveCheck check(channel, name(), context_.type.fingerprint, root_);
  if (failure_) {
    check.prepare([this] { std::rethrow_exception(failure_); });
  } else {
    check.record.rank_sum = fill_inline_payload(channel, check.inline_payload);
  }
  const bool heads_were_inline = !anyone_has(Need::heads, check.record.rank_sum);
  // If the group breaks, nobody knows which ranks got the objects' remote references. Counting them
  // as sent may leak a value, but never frees one too early.
  outgoing_.set_sent(true);
  auto comparison = check.compare([this] { return describe(); });
  co_await until([&] { return comparison.poll(); });
  if (failure_ || is_check_failure(comparison.error())) outgoing_.set_sent(false);
  comparison.await_resume();
  take_inline_payloads(channel.backend());

  const std::uint64_t rank_sum = check.record.rank_sum;
  const bool needs_memory = anyone_has(Need::memory, rank_sum);
  if (anyone_has(Need::sizes, rank_sum)) co_await move_sizes(channel);
  if (anyone_has(Need::heads, rank_sum))
    co_await move_heads(channel, heads_were_inline, needs_memory);
  for (IncomingObject& object : incoming_) object.claim_references(context_);
  if (needs_memory) co_await move_bodies(channel);
}

/// Runs `preparation`, and throws on all ranks if it throws on any.
Task ObjectExchange::confirm(Channel& channel, const std::function<void()>& preparation) {
  CollectiveCheck check(channel, name());
  check.prepare(preparation);
  co_await check.compare([this] { return describe(); });
}

Task ObjectExchange::move_sizes(Channel& channel) {
  Stage stage{{}, std::vector<IoVec>(size_)};
  for (std::size_t index = 0; index < outgoing_.count(); ++index) {
    constexpr std::size_t word = sizeof(std::uint64_t);
    stage.outgoing.emplace_back(1, outgoing_.sizes().subspan(index * word, word));
  }
  std::vector<Bytes> places(size_);
  for (const IncomingObject& object : incoming_) {
    places[object.sender()] = bytes_of(object.head_bytes);
    stage.incoming[object.sender()] = IoVec(&places[object.sender()], 1);
  }
  co_await move(channel.backend(), stage);
}

Task ObjectExchange::move_heads(Channel& channel, bool heads_were_inline, bool needs_memory) {
  Stage stage{std::vector<std::vector<Bytes>>(outgoing_.count()), std::vector<IoVec>(size_)};
  const std::function<void()> preparation = [&] {
    outgoing_.for_each([&](std::size_t index, const OutgoingObjects::Item& item) {
      if (!heads_were_inline) stage.outgoing[index] = {item.head};
    });
    for (IncomingObject& object : incoming_) {
      if (object.head_arrived) continue;
      allocate_head(object);
      stage.incoming[object.sender()] = IoVec(&object.head, 1);
    }
  };
  if (needs_memory) {
    co_await confirm(channel, preparation);
  } else {
    preparation();
  }
  co_await move(channel.backend(), stage);
}

Task ObjectExchange::move_bodies(Channel& channel) {
  Stage stage{{}, std::vector<IoVec>(size_)};
  const std::function<void()> preparation = [&] {
    outgoing_.for_each([&](std::size_t, const OutgoingObjects::Item& item) {
      stage.outgoing.push_back(pieces_of(item.payloads));
    });
    for (IncomingObject& object : incoming_) {
      if (object.sender() != rank_) stage.incoming[object.sender()] = object.place_body(context_);
    }
  };
  co_await confirm(channel, preparation);
  co_await move(channel.backend(), stage);
}

Task ObjectExchange::move(Backend& backend, Stage& stage) const {
  std::vector<IoVec> outgoing(stage.outgoing.begin(), stage.outgoing.end());
  std::vector<IoVec>& blocks = stage.incoming;
  if (!kind_.is_per_rank() && !outgoing.empty()) blocks[rank_] = outgoing.front();
  Task task;
  switch (kind_.route) {
    case Route::all_gather: task = backend.all_gather(blocks); break;
    case Route::gather: task = backend.gather(blocks, root_); break;
    case Route::broadcast: task = backend.broadcast(blocks[root_], root_, pipeline_bytes); break;
    case Route::scatter:
      outgoing.resize(size_);
      if (rank_ != root_) outgoing[rank_] = blocks[root_];
      task = backend.scatter(outgoing, root_);
      break;
    case Route::all_to_all: task = backend.all_to_all(outgoing, blocks); break;
  }
  co_await task;
}

void ObjectExchange::finish() {
  for (IncomingObject& object : incoming_) object.open(context_);
}

/// What an asynchronous exchange refers to, and the exchange.
struct AsyncObjectExchange {
  AsyncObjectExchange(const Channel& channel, ObjectCall its_call, ObjectSink its_sink)
      : call(std::move(its_call)), sink(std::move(its_sink)), exchange(channel, call, sink) {}

  ObjectCall call;
  ObjectSink sink;
  ObjectExchange exchange;
};

Task exchange_task(Channel& channel, Name, ObjectExchange* exchange) {
  return exchange->run(channel);
}

}  // namespace comm::inline objects

void exchange_objects(const Group& group, const ObjectCall& call, const ObjectSink& sink) {
  Channel& channel = channel_of(group);
  ObjectExchange exchange(channel, call, sink);
  channel.run(exchange.name().text, exchange.run(channel));
  exchange.finish();
}

Future<void> exchange_objects_async(const Group& group, ObjectCall call, ObjectSink sink) {
  auto owned =
      std::make_shared<AsyncObjectExchange>(channel_of(group), std::move(call), std::move(sink));
  const Future<void> moved = launch(group, owned->exchange.name(), exchange_task, &owned->exchange);
  // The continuation owns the objects, so that their destructors run outside the channel's lock.
  return moved.then([owned]() mutable { std::exchange(owned, nullptr)->exchange.finish(); });
}

}  // namespace cohort::detail
