#include "comm/transport/mpi/network_check.hpp"

#include <bit>

#include "comm/transport/mpi/process.hpp"
#include "comm/transport/shm/node_collectives.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

// Within the eager limit of TCP transports, and small beside a round's latency elsewhere.
constexpr std::size_t small_budget = 32 << 10;
constexpr std::size_t least_payload = 64;
constexpr int nobody = MPI_PROC_NULL;

struct alignas(16) Header {
  CheckRecord record;
  std::uint64_t payload_bytes;
};

struct alignas(16) PayloadHeader {
  std::int32_t rank;
  std::uint32_t bytes;
};

std::size_t framed_bytes(std::size_t payload) {
  return sizeof(PayloadHeader) + round_up(payload, alignof(PayloadHeader));
}

/// All ranks' payloads together. Everyone receives everything, which wastes less among few ranks.
std::size_t payload_budget(int ranks) {
  return std::max<std::size_t>(small_budget, (256 << 10) / std::max(1, ranks - 1));
}

std::size_t capacity_for(int ranks) {
  return sizeof(Header) + payload_budget(ranks) +
         ranks * (framed_bytes(least_payload) + alignof(PayloadHeader));
}

Header& header_of(const Block& block) { return *reinterpret_cast<Header*>(block.data.get()); }

}  // namespace

NetworkCheck::Message::Message(std::size_t capacity) : block_(host_pool().allocate(capacity)) {
  std::memset(block_.data.get(), 0, sizeof(Header));
}

CheckRecord& NetworkCheck::Message::record() const noexcept { return header_of(block_).record; }

Bytes NetworkCheck::Message::payload() const noexcept { return wire().subspan(sizeof(Header)); }

Bytes NetworkCheck::Message::wire() const noexcept {
  return {block_.data.get(), sizeof(Header) + header_of(block_).payload_bytes};
}

void NetworkCheck::Message::resize(std::size_t payload_bytes) const noexcept {
  header_of(block_).payload_bytes = payload_bytes;
}

void NetworkCheck::Message::add_payload(int rank, const TwoPartSpan& payload) const noexcept {
  if (payload.size() == 0) return;
  std::byte* const end = wire().data() + wire().size();
  *reinterpret_cast<PayloadHeader*>(end) = {rank, static_cast<std::uint32_t>(payload.size())};
  payload.copy_to(end + sizeof(PayloadHeader));
  resize(this->payload().size() + framed_bytes(payload.size()));
}

void NetworkCheck::Message::merge(const Message& other, const Reduction* reduction,
                                  bool other_is_first) const {
  record().merge(other.record());
  const Bytes mine = payload();
  const Bytes theirs = other.payload();
  if (!record().may_pass()) {
    resize(0);
  } else if (reduction != nullptr) {
    // Both partners put the operands in one order, so even a NaN or a zero's sign comes out alike.
    reduce_pair(reduction->partial(), mine.data(), other_is_first ? theirs.data() : mine.data(),
                other_is_first ? mine.data() : theirs.data(), mine.size());
  } else {
    copy_bytes(mine.data() + mine.size(), theirs.data(), theirs.size());
    resize(mine.size() + theirs.size());
  }
}

NetworkCheck::NetworkCheck(Network& network)
    : network_(network),
      own_(capacity_for(network.link.size)),
      incoming_(network.leads() ? capacity_for(network.link.size) : sizeof(Header)) {}

NetworkCheck::~NetworkCheck() {
  if (requests_[0] == MPI_REQUEST_NULL && requests_[1] == MPI_REQUEST_NULL) return;
  keep_forever(own_.block().data);
  keep_forever(incoming_.block().data);
  // Some MPIs complain at finalisation of a receive that is still posted.
  MPI_Request& receive = requests_.back();
  if (receive != MPI_REQUEST_NULL && may_call_mpi() && MPI_Cancel(&receive) == MPI_SUCCESS &&
      MPI_Request_free(&receive) != MPI_SUCCESS) {
    warn("MPI_Request_free failed");
  }
}

InlineLimits NetworkCheck::inline_limits() const noexcept {
  const int ranks = network_.link.size;
  const std::size_t budget = payload_budget(ranks);
  return {small_budget, std::min(budget, NodeCommunicator::min_buffer_bytes),
          std::clamp(budget / ranks, least_payload, NodeCommunicator::min_buffer_bytes)};
}

Task NetworkCheck::exchange_records(CheckRecord& record, const InlinePayload& inline_payload) {
  NodeCommunicator& host = *network_.host;
  payloads_.clear();
  if (host.size() > 1) {
    host.put_record(record, inline_payload.payload);
    co_await host.round();
  }
  if (network_.leads()) {
    collect_host(record, inline_payload);
    co_await merge_leaders(inline_payload.reduction);
  }
  if (host.size() > 1) co_await spread_in_host();

  record = own_.record();
  if (record.passed() && inline_payload.result != nullptr) {
    copy_bytes(inline_payload.result, own_.payload().data(), own_.payload().size());
    reduce_alone(*inline_payload.reduction, Bytes(inline_payload.result, own_.payload().size()));
  }
}

void NetworkCheck::collect_host(const CheckRecord& record, const InlinePayload& inline_payload) {
  NodeCommunicator& host = *network_.host;
  const bool alone = host.size() == 1;
  own_.record() = alone ? record : host.merged_records();
  own_.resize(0);
  if (!own_.record().may_pass()) return;
  if (inline_payload.reduction == nullptr) {
    for (int peer = 0; peer < host.size(); ++peer) {
      own_.add_payload(network_.members[peer],
                       alone ? inline_payload.payload : TwoPartSpan(host.payload_of(peer)));
    }
    return;
  }
  own_.resize(inline_payload.payload.size());
  if (alone) {
    inline_payload.payload.copy_to(own_.payload().data());
  } else {
    host.reduce_payloads(inline_payload.reduction->partial(), own_.payload().data());
  }
}

Task NetworkCheck::merge_leaders(const Reduction* reduction) {
  const std::vector<int>& leaders = network_.leaders;
  const int me = network_.host_index();
  const auto core = static_cast<int>(std::bit_floor(leaders.size()));
  const auto exchanged = [this] {
    return has_completed(requests_[0]) && has_completed(requests_[1]);
  };

  // Hosts beyond a power of two hand their check record to a partner, and get the outcome from it.
  if (me >= core) {
    start(leaders[me - core], leaders[me - core]);
    co_await until(exchanged);
    std::swap(own_, incoming_);
    co_return;
  }
  const bool has_partner = me + core < network_.host_count();
  if (has_partner) {
    start(nobody, leaders[me + core]);
    co_await until(exchanged);
    own_.merge(incoming_, reduction, false);
  }
  for (int distance = 1; distance < core; distance *= 2) {
    start(leaders[me ^ distance], leaders[me ^ distance]);
    co_await until(exchanged);
    own_.merge(incoming_, reduction, (me ^ distance) < me);
  }
  if (has_partner) {
    start(leaders[me + core], nobody);
    co_await until(exchanged);
  }
}

Task NetworkCheck::spread_in_host() {
  NodeCommunicator& host = *network_.host;
  if (network_.leads()) {
    const Bytes first = clip(own_.wire(), 0, host.buffer_bytes());
    copy_bytes(host.send_buffer().data(), first.data(), first.size());
  }
  co_await host.round();
  if (!network_.leads()) {
    copy_bytes(own_.wire().data(), host.peer_buffer(0).data(), sizeof(Header));
    copy_bytes(own_.wire().data(), host.peer_buffer(0).data(),
               clip(own_.wire(), 0, host.buffer_bytes()).size());
  }
  // Only the payloads of thousands of ranks outgrow a buffer.
  const Bytes rest = clip(own_.wire(), host.buffer_bytes(), own_.wire().size());
  if (!rest.empty()) co_await node_broadcast(host, IoVec(&rest, 1), 0, host.buffer_bytes());
}

void NetworkCheck::start(int send_to, int receive_from) {
  MPI_Comm comm = network_.link.comm;
  check_mpi(MPI_Isend(own_.wire().data(), static_cast<int>(own_.wire().size()), MPI_BYTE, send_to,
                      check_tag, comm, &requests_.front()),
            "MPI_Isend");
  check_mpi(MPI_Irecv(incoming_.block().data.get(), static_cast<int>(incoming_.block().size),
                      MPI_BYTE, receive_from, check_tag, comm, &requests_.back()),
            "MPI_Irecv");
}

Bytes NetworkCheck::payload_of(int rank) {
  if (payloads_.empty()) {
    payloads_.resize(network_.link.size);
    for (Bytes rest = own_.payload(); !rest.empty();) {
      const PayloadHeader& header = *reinterpret_cast<const PayloadHeader*>(rest.data());
      payloads_[header.rank] = rest.subspan(sizeof(PayloadHeader), header.bytes);
      rest = rest.subspan(framed_bytes(header.bytes));
    }
  }
  return payloads_[rank];
}

}  // namespace cohort::detail::comm
