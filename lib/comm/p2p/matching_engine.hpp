#pragma once

#include <compare>
#include <list>
#include <map>
#include <optional>
#include <string_view>

#include <cohort/core/dtype.hpp>
#include <cohort/core/memory.hpp>

#include "comm/p2p/pending_messages.hpp"
#include "comm/transport/mpi/transfer.hpp"
#include "comm/transport/shm/ring.hpp"

namespace cohort::detail {

/// The fixed part of a letter.
struct alignas(16) Envelope {
  enum class Kind : std::uint8_t {
    offer,     ///< A message, whole or announced.
    apology,   ///< In place of a message that could not be prepared.
    piece,     ///< Part of what an offer announced.
    go_ahead,  ///< This and the rest answer an offer.
    mismatch,
    refusal,
  };

  Kind kind = Kind::offer;
  DType dtype = DType::uint8;
  bool has_body = false;
  bool from_gpu = false;
  std::int32_t tag = 0;
  std::uint64_t id = 0;  ///< Numbers the sender's offers.
  std::uint64_t fingerprint = 0;
  std::int64_t count = 0;
  std::uint64_t head_bytes = 0;
  std::uint32_t enclosed_bytes = 0;
  std::uint32_t text_bytes = 0;
  std::uint64_t group_id = 0;

  bool is_answer() const noexcept { return kind >= Kind::go_ahead; }
};

/// An envelope, then enclosed bytes, then text.
struct Letter {
  const Envelope& envelope() const noexcept {
    return *reinterpret_cast<const Envelope*>(memory.data.get());
  }
  Bytes enclosed() const noexcept {
    return {memory.data.get() + sizeof(Envelope), envelope().enclosed_bytes};
  }
  std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(enclosed().data() + enclosed().size()),
            envelope().text_bytes};
  }

  int source = 0;
  Block memory;
};

/// Carries the short letters that sends and receives exchange, and matches them to those who wait.
/// Until a go-ahead, MPI sees only the mailbox's own memory, so a wait can be abandoned.
class Mailbox {
 public:
  /// Letters go through `boxes` if there are any, and through MPI if not. Only the steps of
  /// `operations` may poll the tasks, and they must wait for nothing else meanwhile.
  Mailbox(const Link& link, std::uint64_t group_id, std::span<LetterBox> boxes,
          PendingMessages& operations);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  const Link& link() const noexcept { return link_; }

  /// The most bytes that a letter can enclose.
  std::size_t enclosure_limit() const noexcept { return enclosure_limit_; }

  std::uint64_t next_id() noexcept { return ++last_id_; }

  /// Sends a copy of its arguments.
  Task post(int destination, const Envelope& envelope, Bytes enclosed, std::string_view text);

  /// Waits for the earliest offer or apology with `tag` from `source`, which may be negative for
  /// any.
  Task take_offer(int source, int tag, Letter& letter);
  Task take_answer(int source, std::uint64_t id, Letter& letter);

  /// Sends what offer `id` announced, once its go-ahead has come.
  Task deliver(int destination, std::uint64_t id, Pieces pieces);

  /// Gives `offer` the go-ahead, and waits until `pieces` are filled.
  Task accept(const Letter& offer, Pieces pieces);

  /// Takes in the letters that have arrived.
  void poll();

 private:
  /// Files letters and claims so that those that match each other are neighbours, oldest first.
  struct Address {
    bool answer;
    std::uint64_t key;  ///< The id of an answer, or the tag of an offer.
    int source;         ///< Negative for any.
    std::uint64_t serial = 0;

    auto operator<=>(const Address&) const = default;
  };

  struct Claim {
    Letter* letter;
    Operation* sleeper;
  };

  /// The letters that wait to leave for one rank. All but the first sleep.
  using Lane = std::list<Operation*>;
  class PlaceInLane;

  /// Where the pieces of an accepted offer go.
  struct Inflow {
    Cursor cursor;
    Operation* sleeper = nullptr;
    std::uint64_t pieces = 0;
  };

  Task take(Address address, Letter& letter);
  bool take_unclaimed(Address address, Letter& letter);
  bool sort(Letter letter);
  bool fetch_from_box();
  bool fetch_from_mpi();

  Link link_;
  std::uint64_t group_id_;
  std::size_t enclosure_limit_;
  std::uint64_t last_id_ = 0;
  std::span<LetterBox> boxes_;
  PendingMessages& operations_;
  std::map<int, Lane> lanes_;  ///< By destination; none is empty.
  Letter incoming_;
  MPI_Request receiving_ = MPI_REQUEST_NULL;
  std::uint64_t last_serial_ = 0;
  std::map<Address, Claim> claims_;
  std::map<Address, Letter> unclaimed_;
  std::map<Address, int> unclaimed_sources_;  ///< The same offers, filed as from any source.
  std::map<std::pair<int, std::uint64_t>, Inflow> inflows_;  ///< By source and id.
};

}  // namespace cohort::detail
