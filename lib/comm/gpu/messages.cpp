// NCCL has no tags, and a send holds its stream until the receive runs. So the ranks first match
// the two on the host, and then launch them only while each holds its own process's turn, which
// orders the transfer alike on both GPUs. Where a collective is in line, it might be waiting for
// this very message, which then goes through host memory.

#include "comm/gpu/messages.hpp"

#include <random>

#include "comm/gpu/lane.hpp"
#include "comm/gpu/routes.hpp"
#include "comm/gpu/turn.hpp"
#include "comm/messages.hpp"
#include "comm/staging.hpp"

namespace cohort::detail {
namespace {

struct Card {
  static Card find(const Channel& channel) {
    static const std::uint64_t process = hash_of(std::random_device()(), std::random_device()());
    return {Seat::find(*channel.settings()), process};
  }

  Seat seat;
  std::uint64_t process;  ///< Turns are taken in this order, so that no cycle can wait.
};

/// One end of a matched message.
class End {
 public:
  End(Channel& channel, Name name, const ConstView& array, Access access, Handover& handover)
      : channel_(channel), name_(name), array_(array), access_(access), handover_(handover) {}

  Task send(int destination, std::uint64_t id) {
    Letter answer;
    co_await await_go_ahead(channel_, name_, destination, id, answer);
    if (!answer.enclosed().empty()) {
      Card theirs{};
      copy_bytes(&theirs, answer.enclosed().data(), sizeof(Card));
      const Card mine = meet(destination, id | sender_mark, id);
      co_await tell(bytes_of(mine));
      co_await try_nccl(mine, theirs);
      if (moved_) co_return;
      co_await await_go_ahead(channel_, name_, destination, id, answer);
    }
    const Block pinned = gpu::allocate_pinned(array_.nbytes());
    through_side_stream([&](Bytes packed) { download(pinned, packed, lane().side()); });
    co_await catch_up_with(lane().side());
    const Bytes bytes(pinned.data.get(), array_.nbytes());
    co_await channel_.mailbox().deliver(destination, id, Pieces(&bytes, 1));
  }

  Task receive(const Letter& offer) {
    if (offer.envelope().from_gpu) {
      const std::uint64_t id = offer.envelope().id;
      const Card mine = meet(offer.source, id, id | sender_mark);
      Card theirs{};
      co_await tell(bytes_of(mine));
      co_await hear(bytes_of(theirs));
      co_await try_nccl(mine, theirs);
      if (moved_) co_return;
    }
    const Block pinned = gpu::allocate_pinned(array_.nbytes());
    const Bytes bytes(pinned.data.get(), array_.nbytes());
    co_await channel_.mailbox().accept(offer, Pieces(&bytes, 1));
    store(pinned);
  }

  void store(const Block& pinned) {
    through_side_stream([&](Bytes packed) { upload(packed, pinned, lane().side()); });
  }

  /// A failure here leaves the other end waiting, so it must break the group.
  Task guard(Task part) {
    try {
      co_await part;
    } catch (const DeviceError&) {
      channel_.gpu_routes().fail(std::current_exception());
      throw;
    }
  }

 private:
  /// Keeps a sender's words apart from the answers to the receiver's own offers.
  static constexpr std::uint64_t sender_mark = std::uint64_t{1} << 63;

  Card meet(int peer, std::uint64_t outgoing_id, std::uint64_t incoming_id) {
    peer_ = peer;
    outgoing_id_ = outgoing_id;
    incoming_id_ = incoming_id;
    return Card::find(channel_);
  }

  Task tell(Bytes words) {
    const Envelope envelope{.kind = Envelope::Kind::go_ahead, .id = outgoing_id_};
    co_await channel_.mailbox().post(peer_, envelope, words, "");
  }

  Task hear(Bytes words) {
    Letter letter;
    co_await channel_.mailbox().take_answer(peer_, incoming_id_, letter);
    copy_bytes(words.data(), letter.enclosed().data(), words.size());
  }

  Task try_nccl(const Card& mine, const Card& theirs) {
    const std::array seats{mine.seat, theirs.seat};
    const std::array ranks{channel_.rank(), peer_};
    if (const std::string obstacle = obstacle_to_nccl(seats, ranks); !obstacle.empty()) {
      if (peer_ != channel_.rank()) note_staging(channel_, obstacle, std::ranges::min(ranks));
      co_return;
    }
    const bool leads = mine.process < theirs.process;
    bool free = true;
    if (!leads) co_await hear(bytes_of(free));
    if (!free) co_return;
    const std::optional<Turn> turn = Turn::for_message();
    free = turn.has_value();
    if (free) co_await until([&turn] { return turn->has_come(); });
    co_await tell(bytes_of(free));
    if (leads && free) co_await hear(bytes_of(free));
    if (free) co_await move_with_nccl(leads);
  }

  Task move_with_nccl(bool leads) {
    std::shared_ptr<NcclCommunicator>& pair = channel_.gpu_routes().pair_with(peer_);
    const auto is_settled = [&pair] { return pair->is_settled(); };
    if (!pair) {
      NcclId id = leads ? make_nccl_id() : NcclId();
      Task sharing = leads ? tell(bytes_of(id)) : hear(bytes_of(id));
      co_await sharing;
      pair = lane().connect(id, 2, leads ? 0 : 1);
      co_await until(is_settled);
    }
    const Visit visit(channel_, name_, handover_, lane().main(), pair);
    Staging staging;
    staging.open(name_, array_, array_.data(), Device::cuda, access_);
    const Bytes bytes = staging.bytes();
    const NcclCall call{access_ == Access::read ? NcclCall::Kind::send : NcclCall::Kind::receive,
                        bytes.data(), bytes.data(), bytes.size(), leads ? 1 : 0};
    lane().launch(*pair, {&call, 1});
    co_await until(is_settled);
    staging.write_back();
    moved_ = true;
  }

  template <class Copy>
  void through_side_stream(const Copy& copy) {
    const std::shared_ptr<NcclCommunicator> none;
    const Visit visit(channel_, name_, handover_, lane().side(), none);
    Staging staging(lane().side());
    staging.open(name_, array_, array_.data(), Device::cuda, access_);
    copy(staging.bytes());
    staging.write_back();
  }

  Channel& channel_;
  Name name_;
  ConstView array_;
  Access access_;
  Handover& handover_;
  int peer_ = 0;
  std::uint64_t outgoing_id_ = 0;
  std::uint64_t incoming_id_ = 0;
  bool moved_ = false;
};

std::exception_ptr objection(Name name, const ConstView& array, Access access,
                             const Handover& handover) {
  try {
    check_array(name, array, array.data(), access);
  } catch (const ArgumentError&) {
    return std::current_exception();
  }
  return handover.error();
}

}  // namespace

Task send_from_gpu(Channel& channel, Name name, const Argument<ConstView>& data, int destination,
                   int tag, Handover* handover) {
  End end(channel, name, data.view, Access::read, *handover);
  Outgoing message{.contents = {data.view.dtype(), data.view.numel()},
                   .failure = objection(name, data.view, Access::read, *handover)};
  if (data.view.numel() > 0) {
    message.from_gpu = [&](std::uint64_t id) { return end.guard(end.send(destination, id)); };
  }
  co_await send_message(channel, name, destination, tag, message);
}

Task receive_on_gpu(Channel& channel, Name name, const Argument<View>& data, int source, int tag,
                    int* sender, Handover* handover) {
  End end(channel, name, data.view, Access::write, *handover);
  Incoming message{.contents = {data.view.dtype(), data.view.numel()},
                   .failure = objection(name, data.view, Access::write, *handover)};
  message.accept = [&](Bytes head) {
    if (head.empty()) return Pieces();
    const Block pinned = gpu::allocate_pinned(head.size());
    copy_bytes(pinned.data.get(), head.data(), head.size());
    end.store(pinned);
    return Pieces();
  };
  message.to_gpu = [&](const Letter& offer) { return end.guard(end.receive(offer)); };
  co_await receive_message(channel, name, source, tag, message);
  *sender = message.source;
}

}  // namespace cohort::detail
