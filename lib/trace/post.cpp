#include "trace/post.hpp"

#include <algorithm>
#include <cstring>

#include "comm/base/bytes.hpp"
#include "comm/transport/mpi/process.hpp"

namespace cohort::detail::trace {

static_assert(sizeof(Note) % alignof(Event) == 0, "events are used where they arrive");

std::span<Event> Letter::events() noexcept {
  return {reinterpret_cast<Event*>(wire.data() + sizeof(Note)),
          (wire.size() - sizeof(Note)) / sizeof(Event)};
}

bool Post::Flight::has_landed() {
  int done = 0;
  check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
  return done != 0;
}

Post::~Post() {
  sendings_.splice(sendings_.end(), receivings_);
  if (!sendings_.empty()) keep_forever(std::make_shared<std::list<Flight>>(std::move(sendings_)));
  retire_communicator(std::move(comm_));
}

void Post::send(int rank, const Note& note, std::span<const Event> events) {
  std::vector<std::byte> wire(sizeof(note) + events.size_bytes());
  std::memcpy(wire.data(), &note, sizeof(note));
  copy_bytes(wire.data() + sizeof(note), events.data(), events.size_bytes());
  sendings_.push_back({std::move(wire), rank});
  Flight& flight = sendings_.back();
  check_mpi(MPI_Isend(flight.wire.data(), static_cast<int>(flight.wire.size()), MPI_BYTE, rank, 0,
                      comm(), &flight.request),
            "MPI_Isend");
}

bool Post::is_sending_notes() const noexcept {
  return std::ranges::any_of(
      sendings_, [](const Flight& flight) { return flight.wire.size() == sizeof(Note); });
}

std::optional<Letter> Post::receive() {
  sendings_.remove_if([](Flight& flight) { return flight.has_landed(); });
  MPI_Status status;
  int found = 0;
  // This takes the message off the queue, so one that memory cannot hold fails only once.
  MPI_Message message = MPI_MESSAGE_NULL;
  check_mpi(MPI_Improbe(MPI_ANY_SOURCE, 0, comm(), &found, &message, &status), "MPI_Improbe");
  if (found != 0) {
    int size = 0;
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &size), "MPI_Get_count");
    receivings_.push_back({std::vector<std::byte>(size), status.MPI_SOURCE});
    Flight& flight = receivings_.back();
    check_mpi(MPI_Imrecv(flight.wire.data(), size, MPI_BYTE, &message, &flight.request),
              "MPI_Imrecv");
  }
  const auto landed = std::ranges::find_if(receivings_, &Flight::has_landed);
  if (landed == receivings_.end()) return {};
  Letter letter{{}, std::move(landed->wire)};
  std::memcpy(&letter.note, letter.wire.data(), sizeof(Note));
  letter.note.source = landed->peer;
  receivings_.erase(landed);
  return letter;
}

}  // namespace cohort::detail::trace
