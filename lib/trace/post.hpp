#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "comm/transport/mpi/communicator.hpp"
#include "core/trace/trace.hpp"

namespace cohort::detail::trace {

/// What ranks say to each other while one of them collects a timeline.
struct Note {
  enum class Topic : std::uint32_t {
    roll_call,  ///< To all ranks, as are the next three.
    working,
    finished,  ///< With a value of 0 if the sender has left it to another.
    farewell,
    present,
    clock_request,
    clock,
    events_request,
    events,  ///< With a body.
  };

  Topic topic;
  int source = 0;
  std::uint64_t question = 0;  ///< An answer repeats it, so that a late one is known as such.
  std::int64_t value = 0;      ///< A clock's reading, or a count of dropped events.
  std::array<char, 72> host{};
};

struct Letter {
  Note note;
  std::vector<std::byte> wire;

  std::span<Event> events() noexcept;
};

/// Messages on a communicator of their own, which never wait for the other rank and may be left
/// unanswered. Use it under `lock_mpi`, and destroy it without.
class Post {
 public:
  explicit Post(Communicator comm) noexcept : comm_(std::move(comm)) {}
  Post(const Post&) = delete;
  Post& operator=(const Post&) = delete;
  ~Post();

  MPI_Comm comm() const noexcept { return comm_.get(); }

  void send(int rank, const Note& note, std::span<const Event> events = {});

  /// Moves all messages along, and returns one that has arrived.
  std::optional<Letter> receive();

  /// Leaves out events, which stay in flight for ever if the receiver has no room for them.
  bool is_sending_notes() const noexcept;

 private:
  struct Flight {
    std::vector<std::byte> wire;
    int peer = 0;
    MPI_Request request = MPI_REQUEST_NULL;

    bool has_landed();
  };

  Communicator comm_;
  std::list<Flight> sendings_;
  std::list<Flight> receivings_;
};

}  // namespace cohort::detail::trace
