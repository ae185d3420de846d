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

// Enclosing costs two copies and saves a round trip, which is worth more between hosts.
Mailbox::Mailbox(const Link& link, std::uint64_t group_id, bool one_host)
    : link_(link), group_id_(group_id), enclosure_limit_(one_host ? 8 << 10 : 128 << 10) {}

Mailbox::~Mailbox() {
  if (listening_ == MPI_REQUEST_NULL) return;
  int done = 0;
  const bool cancelled = may_call_mpi() && MPI_Cancel(&listening_) == MPI_SUCCESS &&
                         MPI_Test(&listening_, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS &&
                         done != 0;
  if (!cancelled) keep_forever(incoming_.data);
}

Task Mailbox::post(int destination, const Envelope& envelope, Bytes enclosed,
                   std::string_view text) {
  text = text.substr(0, text_limit);
  const std::size_t size = sizeof(Envelope) + enclosed.size() + text.size();
  Posting posting(size <= last_sent_.size ? std::exchange(last_sent_, {})
                                          : host_pool().allocate(size));
  std::byte* const bytes = posting.memory.data.get();
  auto* const copy = new (bytes) Envelope(envelope);
  copy->group_id = group_id_;
  copy->enclosed_bytes = static_cast<std::uint32_t>(enclosed.size());
  copy->text_bytes = static_cast<std::uint32_t>(text.size());
  copy_bytes(bytes + sizeof(Envelope), enclosed.data(), enclosed.size());
  copy_bytes(bytes + sizeof(Envelope) + enclosed.size(), text.data(), text.size());
  check_mpi(MPI_Isend(bytes, static_cast<int>(size), MPI_BYTE, destination, letter_tag, link_.comm,
                      &posting.request),
            "MPI_Isend");
  // The peer may be sending too, and MPI need not finish either send until it is received.
  listen();
  co_await until([&posting] {
    int done = 0;
    check_mpi(MPI_Test(&posting.request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    return done != 0;
  });
  last_sent_ = std::move(posting.memory);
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
  listen();
  co_await until([&letter] { return letter.memory.data != nullptr; });
}

void Mailbox::listen() {
  if (listening_ != MPI_REQUEST_NULL) return;
  last_received_ = {};
  if (!incoming_.data)
    incoming_ = host_pool().allocate(sizeof(Envelope) + enclosure_limit_ + text_limit);
  check_mpi(MPI_Irecv(incoming_.data.get(), static_cast<int>(incoming_.size), MPI_BYTE,
                      MPI_ANY_SOURCE, letter_tag, link_.comm, &listening_),
            "MPI_Irecv");
}

void Mailbox::poll() {
  while (true) {
    listen();
    int done = 0;
    MPI_Status status;
    check_mpi(MPI_Test(&listening_, &done, &status), "MPI_Test");
    if (done == 0) return;
    Task::note_progress();

    Letter letter{status.MPI_SOURCE, std::exchange(incoming_, {})};
    if (letter.envelope().group_id != group_id_) continue;  // For a group that has gone.
    const auto claim = std::ranges::find_if(
        claims_, [&](const Claim& candidate) { return candidate.matches(letter); });
    if (claim != claims_.end()) {
      last_received_ = letter.memory;
      *claim->letter = std::move(letter);
      return;  // Its reader is waiting, so further letters can.
    }
    // It may stay long, so it should take no more room than it needs.
    const Block snug =
        host_pool().allocate(sizeof(Envelope) + letter.enclosed().size() + letter.text().size());
    std::memcpy(snug.data.get(), letter.memory.data.get(), snug.size);
    incoming_ = std::exchange(letter.memory, snug);
    unclaimed_.push_back(std::move(letter));
  }
}

}  // namespace cohort::detail
