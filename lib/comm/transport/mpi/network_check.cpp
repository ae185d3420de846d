#include "comm/transport/mpi/network_check.hpp"

#include <bit>

#include "comm/transport/mpi/process.hpp"
#include "comm/transport/shm/node_collectives.hpp"
#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

// Within the eager limit of TCP transports, and small beside a round's latency elsewhere.
constexpr std::size_t small_budget = 32 << 10;
constexpr std::size_t least_payload = 64;
constexpr int nobody = MPI_PROC_NULL;

struct alignas(16) Header {
  Ballot ballot;
  std::uint64_t payload_bytes;
};

struct alignas(16) Record {
  std::int32_t rank;
  std::uint32_t bytes;
};

std::size_t record_bytes(std::size_t payload) {
  return sizeof(Record) + round_up(payload, alignof(Record));
}

/// All ranks' payloads together. Everyone receives everything, which wastes less among few ranks.
std::size_t payload_budget(int ranks) {
  return std::max<std::size_t>(small_budget, (256 << 10) / std::max(1, ranks - 1));
}

std::size_t capacity_for(int ranks) {
  return sizeof(Header) + payload_budget(ranks) +
         ranks * (record_bytes(least_payload) + alignof(Record));
}

Header& header_of(const Block& block) { return *reinterpret_cast<Header*>(block.data.get()); }

}  // namespace

NetworkVote::Message::Message(std::size_t capacity) : block_(host_pool().allocate(capacity)) {
  std::memset(block_.data.get(), 0, sizeof(Header));
}

Ballot& NetworkVote::Message::ballot() const noexcept { return header_of(block_).ballot; }

Bytes NetworkVote::Message::payload() const noexcept { return wire().subspan(sizeof(Header)); }

Bytes NetworkVote::Message::wire() const noexcept {
  return {block_.data.get(), sizeof(Header) + header_of(block_).payload_bytes};
}

void NetworkVote::Message::resize(std::size_t payload_bytes) const noexcept {
  header_of(block_).payload_bytes = payload_bytes;
}

void NetworkVote::Message::add_record(int rank, const Cargo& payload) const noexcept {
  if (payload.size() == 0) return;
  std::byte* const end = wire().data() + wire().size();
  *reinterpret_cast<Record*>(end) = {rank, static_cast<std::uint32_t>(payload.size())};
  payload.copy_to(end + sizeof(Record));
  resize(this->payload().size() + record_bytes(payload.size()));
}

void NetworkVote::Message::merge(const Message& other, const Reduction* reduction,
                                 bool other_is_first) const {
  ballot().merge(other.ballot());
  const Bytes mine = payload();
  const Bytes theirs = other.payload();
  if (!ballot().may_pass()) {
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

NetworkVote::NetworkVote(Network& network)
    : network_(network),
      own_(capacity_for(network.link.size)),
      incoming_(network.leads() ? capacity_for(network.link.size) : sizeof(Header)) {}

NetworkVote::~NetworkVote() {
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

RiderLimits NetworkVote::rider_limits() const noexcept {
  const int ranks = network_.link.size;
  const std::size_t budget = payload_budget(ranks);
  return {small_budget, std::min(budget, Host::least_box_bytes),
          std::clamp(budget / ranks, least_payload, Host::least_box_bytes)};
}

Task NetworkVote::agree(Ballot& ballot, const Rider& rider) {
  Host& host = *network_.host;
  payloads_.clear();
  if (host.size() > 1) {
    host.put_ballot(ballot, rider.payload);
    co_await host.round();
  }
  if (network_.leads()) {
    collect_host(ballot, rider);
    co_await merge_leaders(rider.reduction);
  }
  if (host.size() > 1) co_await spread_in_host();

  ballot = own_.ballot();
  if (ballot.passed() && rider.result != nullptr) {
    copy_bytes(rider.result, own_.payload().data(), own_.payload().size());
    reduce_alone(*rider.reduction, Bytes(rider.result, own_.payload().size()));
  }
}

void NetworkVote::collect_host(const Ballot& ballot, const Rider& rider) {
  Host& host = *network_.host;
  const bool alone = host.size() == 1;
  own_.ballot() = alone ? ballot : host.merged_ballots();
  own_.resize(0);
  if (!own_.ballot().may_pass()) return;
  if (rider.reduction == nullptr) {
    for (int peer = 0; peer < host.size(); ++peer) {
      own_.add_record(network_.members[peer], alone ? rider.payload : Cargo(host.payload_of(peer)));
    }
    return;
  }
  own_.resize(rider.payload.size());
  if (alone) {
    rider.payload.copy_to(own_.payload().data());
  } else {
    host.reduce_payloads(rider.reduction->partial(), own_.payload().data());
  }
}

Task NetworkVote::merge_leaders(const Reduction* reduction) {
  const std::vector<int>& leaders = network_.leaders;
  const int me = network_.host_index();
  const auto core = static_cast<int>(std::bit_floor(leaders.size()));
  const auto exchanged = [this] { return finished(); };

  // Hosts beyond a power of two hand their ballot to a partner, and get the outcome from it.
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

Task NetworkVote::spread_in_host() {
  Host& host = *network_.host;
  if (network_.leads()) {
    const Bytes first = clip(own_.wire(), 0, host.box_bytes());
    copy_bytes(host.outbox().data(), first.data(), first.size());
  }
  co_await host.round();
  if (!network_.leads()) {
    copy_bytes(own_.wire().data(), host.inbox(0).data(), sizeof(Header));
    copy_bytes(own_.wire().data(), host.inbox(0).data(),
               clip(own_.wire(), 0, host.box_bytes()).size());
  }
  // Only thousands of ranks' records outgrow a box.
  const Bytes rest = clip(own_.wire(), host.box_bytes(), own_.wire().size());
  if (!rest.empty()) co_await host_broadcast(host, Pieces(&rest, 1), 0, host.box_bytes());
}

void NetworkVote::start(int send_to, int receive_from) {
  MPI_Comm comm = network_.link.comm;
  check_mpi(MPI_Isend(own_.wire().data(), static_cast<int>(own_.wire().size()), MPI_BYTE, send_to,
                      ballot_tag, comm, &requests_.front()),
            "MPI_Isend");
  check_mpi(MPI_Irecv(incoming_.block().data.get(), static_cast<int>(incoming_.block().size),
                      MPI_BYTE, receive_from, ballot_tag, comm, &requests_.back()),
            "MPI_Irecv");
}

bool NetworkVote::finished() {
  for (MPI_Request& request : requests_) {
    int done = 0;
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    if (done == 0) return false;
  }
  return true;
}

Bytes NetworkVote::payload_of(int rank) {
  if (payloads_.empty()) {
    payloads_.resize(network_.link.size);
    for (Bytes rest = own_.payload(); !rest.empty();) {
      const Record& record = *reinterpret_cast<const Record*>(rest.data());
      payloads_[record.rank] = rest.subspan(sizeof(Record), record.bytes);
      rest = rest.subspan(record_bytes(record.bytes));
    }
  }
  return payloads_[rank];
}

}  // namespace cohort::detail
