#include "rpc/references/one_sided.hpp"

#include "comm/internal.hpp"
#include "rpc/references/owner_lock.hpp"

namespace cohort::detail::rpc {
namespace {

constexpr int max_retries = 3;
constexpr std::size_t max_requests = 256;

}  // namespace

AccessResult NodeTensor::read(const Selection& selection, std::byte* to, LockAttempt& attempt,
                              int& retries) const {
  for (; retries < max_retries; ++retries) {
    const std::uint64_t before = seqlock_.sequence();
    if (SeqLock::is_invalidated(before)) return AccessResult::ask_owner;
    if (!SeqLock::is_stable(before)) continue;
    get(selection, to);
    load_barrier();
    if (seqlock_.sequence() == before) return AccessResult::done;
  }
  if (!attempt.try_lock(seqlock_))
    return is_present() ? AccessResult::locked : AccessResult::ask_owner;
  const Unlock unlock(seqlock_);
  if (!is_present()) return AccessResult::ask_owner;
  get(selection, to);
  return AccessResult::done;
}

AccessResult NodeTensor::write(PreparedUpdate& prepared, LockAttempt& attempt) const {
  if (!is_present()) return AccessResult::ask_owner;
  if (!attempt.try_lock(seqlock_)) return AccessResult::locked;
  const Unlock unlock(seqlock_);
  if (!is_present()) return AccessResult::ask_owner;
  seqlock_.begin_write();
  prepared.apply(owner_.memory + elements_);
  return AccessResult::done;
}

void NodeTensor::get(const Selection& selection, std::byte* to) const {
  const auto lock = comm::lock_mpi();
  const std::size_t bytes = selection.run_bytes();
  for (std::size_t run = 0; run < selection.run_count(); ++run) {
    window_.get(owner_, elements_ + selection.offset(run), to + run * bytes, bytes);
  }
  window_.flush(owner_);
}

InterNodeRead::InterNodeRead(const Window& window, int owner, const ValueInfo& info,
                             const Selection& selection, std::byte* to)
    : window_(window), owner_(owner), info_(info), selection_(selection), to_(to), task_(run()) {}

bool InterNodeRead::poll() {
  const auto lock = comm::lock_mpi();
  if (!task_.poll()) return false;
  task_.await_resume();
  return true;
}

// Gets are not ordered, so each stage ends before the next begins.
Task InterNodeRead::run() {
  co_await get_sequence();
  for (; retries_ < max_retries && !SeqLock::is_invalidated(sequence_); ++retries_) {
    const std::uint64_t before = sequence_;
    if (SeqLock::is_stable(before)) co_await get_elements();
    co_await get_sequence();
    succeeded_ = SeqLock::is_stable(before) && sequence_ == before;
    if (succeeded_) break;
  }
}

Task InterNodeRead::get_sequence() {
  start(info_.seqlock, &sequence_, sizeof(sequence_));
  return complete();
}

Task InterNodeRead::get_elements() {
  const std::size_t run_bytes = selection_.run_bytes();
  for (std::size_t run = 0; run < selection_.run_count();) {
    const std::size_t offset = selection_.offset(run);
    std::byte* const to = to_ + run * run_bytes;
    std::size_t bytes = 0;
    for (; run < selection_.run_count() && selection_.offset(run) == offset + bytes; ++run) {
      bytes += run_bytes;
    }
    for (std::size_t done = 0; done < bytes; done += window_.max_get_bytes()) {
      start(info_.elements + offset + done, to + done,
            std::min(window_.max_get_bytes(), bytes - done));
      if (requests_.size() == max_requests) co_await complete();
    }
  }
  co_await complete();
}

void InterNodeRead::start(std::uint64_t offset, void* to, std::size_t bytes) {
  requests_.push_back(window_.start_get(owner_, offset, to, static_cast<int>(bytes)));
}

Task InterNodeRead::complete() {
  int code = MPI_SUCCESS;
  const auto all_done = [&] {
    int done = 0;
    code = MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done,
                       MPI_STATUSES_IGNORE);
    return done != 0 || code != MPI_SUCCESS;
  };
  co_await until(all_done);
  comm::check_mpi(code, "MPI_Testall");
  requests_.clear();
  load_barrier();
}

}  // namespace cohort::detail::rpc
