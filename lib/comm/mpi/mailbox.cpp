#include "comm/mpi/mailbox.hpp"

#include "comm/mpi/process.hpp"
#include "core/report.hpp"

namespace cohort::detail {
namespace {

constexpr std::size_t text_limit = 1024;

/// Several fit in a box, so that the sender fills one while the receiver empties another.
constexpr std::size_t piece_bytes = 32 << 10;

/// Keeps concurrent transfers between two ranks apart. MPI promises tags up to 32767.
int transfer_tag(std::uint64_t id) { return first_message_tag + static_cast<int>(id % 32000); }

/// A place in a list, which a task gives up when it ends or is cancelled.
template <class T>
class Listing {
 public:
  Listing(std::list<T>& list, const T& value)
      : list_(list), entry_(list.insert(list.end(), value)) {}
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;
  ~Listing() { list_.erase(entry_); }

  const T* operator->() const noexcept { return &*entry_; }

 private:
  std::list<T>& list_;
  typename std::list<T>::iterator entry_;
};

/// A letter on its way out. If it is abandoned, MPI may still read it.
struct Posting {
  explicit Posting(Block block) : memory(std::move(block)) {}
  Posting(const Posting&) = delete;
  Posting& operator=(const Posting&) = delete;
  ~Posting() {
    if (request != MPI_REQUEST_NULL) keep_forever(memory.data);
  }

  Block memory;
  MPI_Request request = MPI_REQUEST_NULL;
};

}  // namespace

// Enclosing costs copies and saves a round trip, which is worth more between hosts.
Mailbox::Mailbox(const Link& link, std::uint64_t group_id, std::span<LetterBox> boxes)
    : link_(link),
      group_id_(group_id),
      enclosure_limit_(boxes.empty() ? 128 << 10 : 64 << 10),
      boxes_(boxes) {}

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
    Lane& lane = lanes_[destination];
    const std::uint64_t ticket = lane.issued++;
    co_await until([&] { return lane.served == ticket && delivered(); });
    ++lane.served;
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
  co_await until([&posting] {
    int done = 0;
    check_mpi(MPI_Test(&posting.request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    return done != 0;
  });
}

bool Mailbox::Claim::matches(const Letter& candidate) const noexcept {
  const Envelope& envelope = candidate.envelope();
  return !letter->memory.data && (source < 0 || source == candidate.source) &&
         envelope.is_answer() == answer &&
         (answer ? envelope.id : static_cast<std::uint64_t>(envelope.tag)) == key;
}

Task Mailbox::take_offer(int source, int tag, Letter& letter) {
  return take(source, false, static_cast<std::uint64_t>(tag), letter);
}

Task Mailbox::take_answer(int source, std::uint64_t id, Letter& letter) {
  return take(source, true, id, letter);
}

Task Mailbox::take(int source, bool answer, std::uint64_t key, Letter& letter) {
  const Claim claim{source, answer, key, &letter};
  letter = {};
  const auto waiting = std::ranges::find_if(
      unclaimed_, [&](const Letter& candidate) { return claim.matches(candidate); });
  if (waiting != unclaimed_.end()) {
    letter = std::move(*waiting);
    unclaimed_.erase(waiting);
    co_return;
  }

  const Listing listing(claims_, claim);
  co_await until([&letter] { return letter.memory.data != nullptr; });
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
  const Listing inflow(inflows_, Inflow{offer.source, go_ahead.id, Cursor(pieces)});
  co_await post(offer.source, go_ahead, Bytes(), "");
  // Each piece counts as progress, or a long transfer would look stalled.
  while (!inflow->cursor.at_end()) {
    const std::uint64_t seen = inflow->pieces;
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
    const auto inflow = std::ranges::find_if(inflows_, [&](const Inflow& candidate) {
      return candidate.source == message->source && candidate.id == envelope.id;
    });
    if (inflow == inflows_.end()) continue;  // Its receive has timed out.
    for (; !contents.at_end(); contents.advance(contents.run().size()))
      inflow->cursor.write(contents.run());
    ++inflow->pieces;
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
    const auto claim = std::ranges::find_if(
        claims_, [&](const Claim& candidate) { return candidate.matches(letter); });
    if (claim != claims_.end()) {
      *claim->letter = std::move(letter);
      return;  // Its reader is waiting, so further letters can.
    }
    unclaimed_.push_back(std::move(letter));
  }
}

}  // namespace cohort::detail
