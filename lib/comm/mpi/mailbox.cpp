#include "comm/mpi/mailbox.hpp"

#include "comm/mpi/process.hpp"
#include "core/report.hpp"

namespace cohort::detail {
namespace {

constexpr std::size_t text_limit = 1024;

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

  struct Withdrawal {
    ~Withdrawal() { claims.erase(entry); }
    std::list<Claim>& claims;
    std::list<Claim>::iterator entry;
  };
  const Withdrawal withdrawal{claims_, claims_.insert(claims_.end(), claim)};
  co_await until([&letter] { return letter.memory.data != nullptr; });
}

/// Takes the next letter a step further, and returns whether all of it is in `incoming_`.
bool Mailbox::fetch() {
  if (!boxes_.empty()) {
    LetterBox& box = boxes_[link_.rank];
    const LetterBox::Label* const label = box.peek();
    if (label == nullptr) return false;
    incoming_ = {label->source, host_pool().allocate(label->bytes)};
    box.take(incoming_.memory.data.get());
    return true;
  }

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
  while (fetch()) {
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
