// NCCL has no tags, and a send holds its stream until the receive runs. So the ranks first match
// the send and the receive on the host. They launch only while each rank's `LaunchTicket` is first
// in its queue, which orders the transfer alike on both GPUs. A collective in the launch queue
// might be waiting for this very message, so the message then goes through host memory.

#include "comm/collectives/gpu_messages.hpp"

#include "comm/collectives/messages.hpp"
#include "comm/engine/gpu/launch_queue.hpp"
#include "comm/engine/gpu/routes.hpp"
#include "comm/engine/staging.hpp"
#include "comm/transport/gpu/streams.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

/// What each end tells the other once it knows whether it can launch.
struct Readiness {
  std::uint64_t communicator = 0;  ///< The id of the communicator that it would use, or 0.
  std::uint64_t position = 0;      ///< That communicator's count of collective launches.
  std::uint32_t has_ticket = 0;
  std::uint32_t has_room_for_pair = 0;
};

/// One end of a matched message.
class GpuMessage {
 public:
  GpuMessage(Channel& channel, Name name, const ConstView& array, Access access,
             StreamSync& stream_sync)
      : channel_(channel), name_(name), array_(array), access_(access), stream_sync_(stream_sync) {}

  Task send(int destination, std::uint64_t id) {
    MatchedMessage answer;
    co_await await_clear_to_send(channel_, name_, destination, id, answer);
    if (!answer.payload.empty()) {
      PeerInfo theirs{};
      copy_bytes(&theirs, answer.payload.data(), sizeof(PeerInfo));
      const PeerInfo mine = begin_handshake(destination, id | sender_mark, id);
      co_await send_control(bytes_of(mine));
      co_await try_nccl(mine, theirs);
      if (moved_) co_return;
      co_await await_clear_to_send(channel_, name_, destination, id, answer);
    }
    const Block pinned = gpu::allocate_pinned(array_.nbytes());
    on_side_stream([&](Bytes packed) { download(pinned, packed, comm_streams().side()); });
    co_await catch_up_with(comm_streams().side());
    const Bytes bytes(pinned.data.get(), array_.nbytes());
    co_await channel_.matching().send_body(destination, id, IoVec(&bytes, 1));
  }

  Task receive(const MatchedMessage& request) {
    if (request.header.from_gpu) {
      const std::uint64_t id = request.header.id;
      const PeerInfo mine = begin_handshake(request.source, id, id | sender_mark);
      PeerInfo theirs{};
      co_await send_control(bytes_of(mine));
      co_await receive_control(bytes_of(theirs));
      co_await try_nccl(mine, theirs);
      if (moved_) co_return;
    }
    const Block pinned = gpu::allocate_pinned(array_.nbytes());
    const Bytes bytes(pinned.data.get(), array_.nbytes());
    co_await channel_.matching().receive_body(request, IoVec(&bytes, 1));
    store(pinned);
  }

  void store(const Block& pinned) {
    on_side_stream([&](Bytes packed) { upload(packed, pinned, comm_streams().side()); });
  }

  /// A failure here leaves the other end waiting, so it must break the group.
  Task guard(Task part) {
    try {
      co_await part;
    } catch (const TimeoutError&) {  // Another group's failure has aborted the communicator.
      channel_.gpu_routes().status()->fail(std::current_exception());
      throw;
    } catch (const DeviceError&) {
      channel_.gpu_routes().status()->fail(std::current_exception());
      throw;
    }
  }

 private:
  /// Set in the ids of a sender's handshake messages, so that the receiver does not take them for
  /// answers to its own requests to send.
  static constexpr std::uint64_t sender_mark = std::uint64_t{1} << 63;

  PeerInfo begin_handshake(int peer, std::uint64_t outgoing_id, std::uint64_t incoming_id) {
    peer_ = peer;
    outgoing_id_ = outgoing_id;
    incoming_id_ = incoming_id;
    return PeerInfo::find(*channel_.settings());
  }

  Task send_control(Bytes bytes) {
    const MessageHeader header{.kind = MessageHeader::Kind::clear_to_send, .id = outgoing_id_};
    co_await channel_.matching().send(peer_, header, bytes, "");
  }

  Task receive_control(Bytes bytes) {
    MatchedMessage answer;
    co_await channel_.matching().receive_answer(peer_, incoming_id_, answer);
    copy_bytes(bytes.data(), answer.payload.data(), bytes.size());
  }

  Task try_nccl(const PeerInfo& mine, const PeerInfo& theirs) {
    const std::array peer_infos{mine, theirs};
    const std::array ranks{channel_.rank(), peer_};
    if (const std::string reason = why_no_nccl(peer_infos, ranks); !reason.empty()) {
      if (peer_ != channel_.rank()) note_staging(channel_, reason, std::ranges::min(ranks));
      co_return;
    }
    // The process with the lower id takes its launch ticket first, so that waits form no cycle.
    leads_ = mine.process < theirs.process;
    if (!leads_) {
      co_await receive_control(bytes_of(peer_readiness_));
      if (peer_readiness_.has_ticket == 0) co_return;
    }
    const std::optional<LaunchTicket> ticket = LaunchTicket::for_message();
    if (ticket) co_await until([&ticket] { return ticket->is_first(); });
    if (!ticket || LaunchReservation::count() > 0) {
      Readiness no_ticket;
      co_await send_control(bytes_of(no_ticket));
      co_return;
    }
    path_ = SharedNcclCommunicator::path_to(theirs.process);
    Task body = exchange_readiness_and_move(theirs.process);
    Task launches = channel_.gpu_routes().launching(channel_, path_.communicator, std::move(body));
    co_await launches;
  }

  Task exchange_readiness_and_move(std::uint64_t peer_process) {
    // The pair is in the group's order, so that a group of two can also use the pair's communicator
    // for collectives.
    const int own_place = channel_.rank() < peer_ ? 0 : 1;
    std::vector<std::uint64_t> processes(2, peer_process);
    processes[own_place] = process_id();
    SharedNcclCommunicator& pair = channel_.gpu_routes().pair(peer_, processes);
    Readiness own{.has_ticket = 1, .has_room_for_pair = pair.has_room_for_pair() ? 1U : 0U};
    if (path_.communicator) {
      own.communicator = path_.communicator->id();
      own.position = path_.communicator->position;
    }
    co_await send_control(bytes_of(own));
    if (leads_) co_await receive_control(bytes_of(peer_readiness_));
    if (peer_readiness_.has_ticket == 0) co_return;

    if (own.communicator == 0 || own.communicator != peer_readiness_.communicator) {
      path_ = {};
      if (own.has_room_for_pair == 0 || peer_readiness_.has_room_for_pair == 0) {
        note_staging(channel_,
                     fmt::format("ranks {} and {} have no communicator in common. Call any GPU "
                                 "collective on their group before its messages",
                                 channel_.rank(), peer_),
                     std::min(channel_.rank(), peer_));
        co_return;
      }
      NcclId id = leads_ ? make_nccl_id() : NcclId();
      Task sharing = leads_ ? send_control(bytes_of(id)) : receive_control(bytes_of(id));
      co_await sharing;
      const auto made = comm_streams().connect(id, 2, own_place, channel_.settings());
      co_await until([&made] { return made->is_settled(); });
      pair.set(made, processes, SharedNcclCommunicator::Purpose::messages);
      path_ = {made, 1 - own_place};
    } else if (own.position != peer_readiness_.position) {
      co_return;  // It would come before a bucket on one GPU, and after it on the other.
    }
    co_await move_with_nccl();
  }

  Task move_with_nccl() {
    const StreamScope scope(channel_, name_, stream_sync_, comm_streams().main());
    Staging staging;
    staging.open(name_, array_, array_.data(), Device::cuda, access_);
    const Bytes bytes = staging.bytes();
    const NcclCall call{access_ == Access::read ? NcclCall::Kind::send : NcclCall::Kind::receive,
                        bytes.data(), bytes.data(), bytes.size(), path_.peer};
    comm_streams().launch(path_.communicator, {&call, 1});
    co_await until([this] { return path_.communicator->is_settled(); });
    staging.write_back();
    moved_ = true;
  }

  template <class Copy>
  void on_side_stream(const Copy& copy) {
    const StreamScope scope(channel_, name_, stream_sync_, comm_streams().side());
    Staging staging(comm_streams().side());
    staging.open(name_, array_, array_.data(), Device::cuda, access_);
    copy(staging.bytes());
    staging.write_back();
  }

  Channel& channel_;
  Name name_;
  ConstView array_;
  Access access_;
  StreamSync& stream_sync_;
  int peer_ = 0;
  std::uint64_t outgoing_id_ = 0;
  std::uint64_t incoming_id_ = 0;
  bool leads_ = false;
  Readiness peer_readiness_;
  SharedNcclCommunicator::Path path_;
  bool moved_ = false;
};

std::exception_ptr argument_error(Name name, const ConstView& array, Access access,
                                  const StreamSync& stream_sync) {
  try {
    check_array(name, array, array.data(), access);
  } catch (const ArgumentError&) {
    return std::current_exception();
  }
  return stream_sync.error();
}

}  // namespace

Task send_from_gpu(Channel& channel, Name name, const Argument<ConstView>& data, int destination,
                   int tag, StreamSync* stream_sync) {
  GpuMessage end(channel, name, data.view, Access::read, *stream_sync);
  Outgoing message{.contents = contents_of(data.view),
                   .failure = argument_error(name, data.view, Access::read, *stream_sync)};
  if (data.view.numel() > 0) {
    message.from_gpu = [&](std::uint64_t id) { return end.guard(end.send(destination, id)); };
  }
  co_await send_message(channel, name, destination, tag, message);
}

Task receive_on_gpu(Channel& channel, Name name, const Argument<View>& data, int source, int tag,
                    int* sender, StreamSync* stream_sync) {
  GpuMessage end(channel, name, data.view, Access::write, *stream_sync);
  Incoming message{.contents = contents_of(data.view),
                   .failure = argument_error(name, data.view, Access::write, *stream_sync)};
  message.accept = [&](Bytes head) {
    if (head.empty()) return IoVec();
    const Block pinned = gpu::allocate_pinned(head.size());
    copy_bytes(pinned.data.get(), head.data(), head.size());
    end.store(pinned);
    return IoVec();
  };
  message.to_gpu = [&](const MatchedMessage& request) { return end.guard(end.receive(request)); };
  co_await receive_message(channel, name, source, tag, message);
  *sender = message.source;
}

}  // namespace cohort::detail::comm
