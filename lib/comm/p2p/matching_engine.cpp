#include "comm/p2p/matching_engine.hpp"

#include "comm/transport/mpi/process.hpp"
#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

constexpr std::size_t text_limit = 1024;

/// Several fit in a box, so that the sender fills one while the receiver empties another.
constexpr std::size_t piece_bytes = 32 << 10;

/// Keeps concurrent transfers between two ranks apart. MPI promises tags up to 32767.
int transfer_tag(std::uint64_t id) { return first_message_tag + static_cast<int>(id % 32000); }

constexpr int anyone = -1;

/// An entry in a map, which goes when its task ends or is cancelled, if it has not before.
template <class Map>
class Listing {
 public:
  Listing(Map& map, const typename Map::key_type& key, const typename Map::mapped_type& value)
      : map_(map), key_(key), value_(map.emplace(key, value).first->second) {}
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;
  ~Listing() { map_.erase(key_); }

  auto* operator->() const noexcept { return &value_; }

 private:
  Map& map_;
  typename Map::key_type key_;
  typename Map::mapped_type& value_;
};

/// The oldest entry that is filed under `address`, whatever its serial, or the end.
template <class Map>
auto oldest(Map& map, typename Map::key_type address) {
  address.serial = 0;
  const auto entry = map.lower_bound(address);
  if (entry != map.end()) address.serial = entry->first.serial;
  return entry != map.end() && entry->first == address ? entry : map.end();
}

/// A letter on its way out. If it is abandoned, MPI may still read it.
struct Posting {
  explicit Posting(Block block) : memory(std::move(block)) {}
  Posting(const Posting&) = delete;
  Posting& operator=(const Posting&) = delete;
  ~Posting() {
    if (request != MPI_REQUEST_NULL) keep_forever(memory.data);
  }

  bool has_left() {
    int done = 0;
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    return done != 0;
  }

  Block memory;
  MPI_Request request = MPI_REQUEST_NULL;
};

}  // namespace

class Mailbox::PlaceInLane {
 public:
  PlaceInLane(Mailbox& mailbox, int destination)
      : mailbox_(mailbox), lane_(mailbox.lanes_.try_emplace(destination).first) {
    Lane& lane = lane_->second;
    place_ = lane.insert(lane.end(), nullptr);
    if (!is_first()) *place_ = &mailbox.operations_.put_to_sleep();
  }
  PlaceInLane(const PlaceInLane&) = delete;
  PlaceInLane& operator=(const PlaceInLane&) = delete;

  ~PlaceInLane() {
    Lane& lane = lane_->second;
    const bool was_first = is_first();
    lane.erase(place_);
    if (lane.empty()) {
      mailbox_.lanes_.erase(lane_);
    } else if (was_first) {
      mailbox_.operations_.wake(*lane.front());
    }
  }

  bool is_first() const noexcept { return place_ == lane_->second.begin(); }

 private:
  Mailbox& mailbox_;
  std::map<int, Lane>::iterator lane_;
  Lane::iterator place_;
};

// Enclosing costs copies and saves a round trip, which is worth more between hosts.
Mailbox::Mailbox(const Link& link, std::uint64_t group_id, std::span<LetterBox> boxes,
                 PendingMessages& operations)
    : link_(link),
      group_id_(group_id),
      enclosure_limit_(boxes.empty() ? 128 << 10 : 64 << 10),
      boxes_(boxes),
      operations_(operations) {}

Mailbox::~Mailbox() {
  if (receiving_ != MPI_REQUEST_NULL) keep_forever(incoming_.memory.data);
}

Task Mailbox::post(int destination, const Envelope& envelope, Bytes enclosed,
                   std::string_view text) {
  const Bytes words = bytes_at(text.data(), std::min(text.size(), text_limit));
  Envelope filled = envelope;
  filled.group_id = group_id_;
  filled.enclosed_bytes = static_cast<std::uint32_t>(enclosed.size());
  filled.text_bytes = static_cast<std::uint32_t>(words.size());
  if (!boxes_.empty()) {
    LetterBox& box = boxes_[destination];
    const auto delivered = [&] {
      return box.try_put(link_.rank, {bytes_of(filled), enclosed, words});
    };
    // Letters that wait for room must not be overtaken by smaller ones.
    if (!lanes_.contains(destination) && delivered()) co_return;
    const PlaceInLane place(*this, destination);
    co_await until([&] { return place.is_first() && delivered(); });
    co_return;
  }

  Posting posting(host_pool().allocate(sizeof(Envelope) + enclosed.size() + words.size()));
  const Bytes wire(posting.memory.data.get(), posting.memory.size);
  Cursor cursor(Pieces(&wire, 1));
  cursor.write(bytes_of(filled));
  cursor.write(enclosed);
  cursor.write(words);
  check_mpi(MPI_Isend(wire.data(), static_cast<int>(wire.size()), MPI_BYTE, destination, letter_tag,
                      link_.comm, &posting.request),
            "MPI_Isend");
  if (posting.has_left()) co_return;
  // The receiver takes letters in order, so only the first is worth asking MPI about.
  const PlaceInLane place(*this, destination);
  co_await until([&] { return place.is_first() && posting.has_left(); });
}

Task Mailbox::take_offer(int source, int tag, Letter& letter) {
  return take({false, static_cast<std::uint64_t>(tag), std::max(source, anyone)}, letter);
}

Task Mailbox::take_answer(int source, std::uint64_t id, Letter& letter) {
  return take({true, id, source}, letter);
}

Task Mailbox::take(Address address, Letter& letter) {
  letter = {};
  if (take_unclaimed(address, letter)) co_return;
  address.serial = ++last_serial_;
  const Listing listing(claims_, address, Claim{&letter, &operations_.put_to_sleep()});
  co_await until([&letter] { return letter.memory.data != nullptr; });
}

bool Mailbox::take_unclaimed(Address address, Letter& letter) {
  if (address.source == anyone) {
    const auto first = oldest(unclaimed_sources_, address);
    if (first == unclaimed_sources_.end()) return false;
    address.source = first->second;
  }
  const auto entry = oldest(unclaimed_, address);
  if (entry == unclaimed_.end()) return false;
  unclaimed_sources_.erase({address.answer, address.key, anyone, entry->first.serial});
  letter = std::move(entry->second);
  unclaimed_.erase(entry);
  return true;
}

/// Gives `letter` to its oldest claim and returns true, or keeps it for a later one.
bool Mailbox::sort(Letter letter) {
  const Envelope& envelope = letter.envelope();
  const bool answer = envelope.is_answer();
  const Address address{answer, answer ? envelope.id : static_cast<std::uint64_t>(envelope.tag),
                        letter.source, ++last_serial_};
  const Address from_anyone{answer, address.key, anyone, address.serial};
  auto claim = oldest(claims_, address);
  const auto open_claim = oldest(claims_, from_anyone);
  if (open_claim != claims_.end() &&
      (claim == claims_.end() || open_claim->first.serial < claim->first.serial)) {
    claim = open_claim;
  }
  if (claim == claims_.end()) {
    unclaimed_.emplace(address, std::move(letter));
    if (!answer) unclaimed_sources_.emplace(from_anyone, address.source);
    return false;
  }
  *claim->second.letter = std::move(letter);
  operations_.wake(*claim->second.sleeper);
  claims_.erase(claim);
  return true;
}

Task Mailbox::deliver(int destination, std::uint64_t id, Pieces pieces) {
  if (boxes_.empty()) {
    Transfer transfer(link_, transfer_tag(id));
    transfer.send(pieces, destination);
    co_await transfer.finish();
    co_return;
  }
  const Envelope envelope{.kind = Envelope::Kind::piece, .id = id};
  for (Cursor cursor(pieces); !cursor.at_end();) {
    const Bytes piece = clip(cursor.run(), 0, piece_bytes);
    co_await post(destination, envelope, piece, "");
    cursor.advance(piece.size());
  }
}

Task Mailbox::accept(const Letter& offer, Pieces pieces) {
  const Envelope go_ahead{.kind = Envelope::Kind::go_ahead, .id = offer.envelope().id};
  if (boxes_.empty()) {
    Transfer transfer(link_, transfer_tag(go_ahead.id));
    transfer.receive(pieces, offer.source);
    co_await post(offer.source, go_ahead, Bytes(), "");
    co_await transfer.finish();
    co_return;
  }
  const Listing inflow(inflows_, std::pair(offer.source, go_ahead.id), Inflow{Cursor(pieces)});
  co_await post(offer.source, go_ahead, Bytes(), "");
  // Each piece counts as progress, or a long transfer would look stalled.
  while (!inflow->cursor.at_end()) {
    const std::uint64_t seen = inflow->pieces;
    inflow->sleeper = &operations_.put_to_sleep();
    co_await until([&] { return inflow->pieces != seen; });
  }
}

/// Copies pieces to their places, and returns whether another letter is in `incoming_`.
bool Mailbox::fetch_from_box() {
  LetterBox& box = boxes_[link_.rank];
  for (; const auto message = box.peek(); box.pop()) {
    const Cargo& letter = message->contents;
    if (static_cast<Envelope::Kind>(letter.first[offsetof(Envelope, kind)]) !=
        Envelope::Kind::piece) {
      incoming_ = {message->source, host_pool().allocate(letter.size())};
      letter.copy_to(incoming_.memory.data.get());
      box.pop();
      return true;
    }
    const std::array runs{letter.first, letter.second};
    Cursor contents(runs);
    Envelope envelope;
    contents.read(bytes_of(envelope));
    const auto entry = inflows_.find({message->source, envelope.id});
    if (entry == inflows_.end()) continue;  // Its receive has timed out.
    Inflow& inflow = entry->second;
    for (; !contents.at_end(); contents.advance(contents.run().size()))
      inflow.cursor.write(contents.run());
    ++inflow.pieces;
    if (inflow.sleeper != nullptr) operations_.wake(*std::exchange(inflow.sleeper, nullptr));
  }
  return false;
}

/// Takes the next letter a step further, and returns whether all of it is in `incoming_`.
bool Mailbox::fetch_from_mpi() {
  // Probing first gives the size, and MPICH over UCX can miss a receive from MPI_ANY_SOURCE.
  int flag = 0;
  if (receiving_ == MPI_REQUEST_NULL) {
    MPI_Status status;
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, letter_tag, link_.comm, &flag, &status), "MPI_Iprobe");
    if (flag == 0) return false;
    int size = 0;
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &size), "MPI_Get_count");
    incoming_ = {status.MPI_SOURCE, host_pool().allocate(size)};
    check_mpi(MPI_Irecv(incoming_.memory.data.get(), size, MPI_BYTE, status.MPI_SOURCE, letter_tag,
                        link_.comm, &receiving_),
              "MPI_Irecv");
  }
  check_mpi(MPI_Test(&receiving_, &flag, MPI_STATUS_IGNORE), "MPI_Test");
  return flag != 0;
}

void Mailbox::poll() {
  while (boxes_.empty() ? fetch_from_mpi() : fetch_from_box()) {
    Task::note_progress();
    Letter letter = std::exchange(incoming_, {});
    if (letter.envelope().group_id != group_id_) continue;  // For a group that has gone.
    if (sort(std::move(letter))) return;  // Its reader is waiting, so further letters can.
  }
}

}  // namespace cohort::detail
