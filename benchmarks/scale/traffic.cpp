#include "traffic.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "comm/transport/mpi/transfer.hpp"

namespace {

struct Event {
  int is_send;
  int peer;
  int tag;
};

/// Of a fixed size, so that watching takes none of the memory that is being measured.
struct Log {
  void add(const Event& event) {
    if (event_count < events.size()) events[event_count] = event;
    ++event_count;
  }

  bool open = false;
  cohort::bench::Traffic traffic;
  std::array<Event, 1 << 14> events{};
  std::size_t event_count = 0;
  std::array<std::pair<MPI_Request, Event>, 1 << 10> receives{};
  std::size_t receive_count = 0;
} journal;

/// The failure detector sends only when a rank is late, which depends on the machine's load.
bool is_counted(int peer, int tag) {
  return journal.open && peer != MPI_PROC_NULL && tag != cohort::detail::comm::control_tag;
}

int count_collective(int code) {
  journal.traffic.collectives += journal.open ? 1 : 0;
  return code;
}

/// Replays the ranks' events, giving each message one more than the deepest that its sender had.
std::int64_t longest_chain(const std::vector<std::vector<Event>>& logs) {
  using Route = std::tuple<int, int, int>;
  std::map<Route, std::deque<std::int64_t>> under_way;
  std::vector<std::size_t> next(logs.size());
  std::vector<std::int64_t> depth(logs.size());
  for (bool moved = true; std::exchange(moved, false);) {
    for (int rank = 0; rank < std::ssize(logs); ++rank) {
      for (; next[rank] < logs[rank].size(); ++next[rank], moved = true) {
        const auto [is_send, peer, tag] = logs[rank][next[rank]];
        if (is_send != 0) {
          under_way[{rank, peer, tag}].push_back(depth[rank] + 1);
          continue;
        }
        auto& messages = under_way[{peer, rank, tag}];
        if (messages.empty()) break;
        depth[rank] = std::max(depth[rank], messages.front());
        messages.pop_front();
      }
    }
  }
  for (std::size_t rank = 0; rank < logs.size(); ++rank) {
    if (next[rank] < logs[rank].size()) throw std::logic_error("a message has no sender");
  }
  return std::ranges::max(depth);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): each MPI has its own names.

int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request* request) {
  if (is_counted(to, tag)) {
    int size = 0;
    PMPI_Type_size(type, &size);
    ++journal.traffic.messages;
    journal.traffic.bytes += std::int64_t{size} * count;
    journal.add({1, to, tag});
  }
  return PMPI_Isend(data, count, type, to, tag, comm, request);
}

int MPI_Irecv(void* data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
              MPI_Request* request) {
  const int code = PMPI_Irecv(data, count, type, from, tag, comm, request);
  // An endpoint posts receives for any source ahead of time, and cancels those that are left.
  if (is_counted(from, tag) && from != MPI_ANY_SOURCE) {
    journal.receives.at(journal.receive_count++) = {*request, {0, from, tag}};
  }
  return code;
}

int MPI_Test(MPI_Request* request, int* done, MPI_Status* status) {
  MPI_Request tested = *request;
  const int code = PMPI_Test(request, done, status);
  for (std::size_t i = 0; *done != 0 && i < journal.receive_count; ++i) {
    if (journal.receives[i].first != tested) continue;
    journal.add(journal.receives[i].second);
    journal.receives[i] = journal.receives[--journal.receive_count];
    break;
  }
  return code;
}

int MPI_Iallreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm comm, MPI_Request* request) {
  return count_collective(PMPI_Iallreduce(from, to, count, type, op, comm, request));
}

int MPI_Comm_idup(MPI_Comm comm, MPI_Comm* copy, MPI_Request* request) {
  return count_collective(PMPI_Comm_idup(comm, copy, request));
}

int MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm* part) {
  return count_collective(PMPI_Comm_split(comm, color, key, part));
}

int MPI_Win_create(void* base, MPI_Aint bytes, int unit, MPI_Info info, MPI_Comm comm,
                   MPI_Win* window) {
  return count_collective(PMPI_Win_create(base, bytes, unit, info, comm, window));
}

int MPI_Win_free(MPI_Win* window) { return count_collective(PMPI_Win_free(window)); }

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace cohort::bench {

Traffic traffic_of(MPI_Comm comm, const std::function<void()>& body) {
  journal.traffic = {};
  journal.event_count = journal.receive_count = 0;
  journal.open = true;
  body();
  journal.open = false;
  if (journal.event_count > journal.events.size()) throw std::length_error("too many messages");

  int rank = 0;
  int size = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  Traffic most;
  MPI_Reduce(&journal.traffic, &most, sizeof(most) / sizeof(most.bytes), MPI_INT64_T, MPI_MAX, 0,
             comm);
  if (rank != 0) {
    MPI_Send(journal.events.data(), static_cast<int>(journal.event_count * sizeof(Event)), MPI_BYTE,
             0, 0, comm);
    return most;
  }
  std::vector<std::vector<Event>> logs;
  for (int peer = 0; peer < size; ++peer) {
    auto bytes = static_cast<int>(journal.event_count * sizeof(Event));
    if (peer > 0) {
      MPI_Status status;
      MPI_Recv(journal.events.data(), sizeof(journal.events), MPI_BYTE, peer, 0, comm, &status);
      MPI_Get_count(&status, MPI_BYTE, &bytes);
    }
    logs.emplace_back(journal.events.begin(), journal.events.begin() + bytes / sizeof(Event));
  }
  most.rounds = longest_chain(logs);
  return most;
}

}  // namespace cohort::bench
