#pragma once

#include <cstdint>
#include <vector>

#include "core/async/task.hpp"
#include "rpc/references/selection.hpp"
#include "rpc/references/seqlock.hpp"
#include "rpc/references/window.hpp"

// Reads and writes of a tensor in another rank's heap. None runs the owner's code.

namespace cohort::detail::rpc {

enum class AccessResult : std::uint8_t {
  done,
  locked,     ///< Try again later.
  ask_owner,  ///< Only a call will do.
};

/// A tensor in the heap of a rank on this host.
class NodeTensor {
 public:
  NodeTensor(const Window& window, const Window::NodePeer& owner, const ValueInfo& info)
      : window_(window),
        owner_(owner),
        elements_(info.elements),
        seqlock_(*reinterpret_cast<SeqLock*>(owner.memory + info.seqlock)) {}

  bool is_present() const noexcept { return !SeqLock::is_invalidated(seqlock_.sequence()); }
  bool requires_grad() const noexcept { return SeqLock::requires_grad(seqlock_.sequence()); }

  /// Tries a few times without the lock, counting the failures in `retries`, and then takes the
  /// lock.
  AccessResult read(const Selection& selection, std::byte* to, LockAttempt& attempt,
                    int& retries) const;

  AccessResult write(PreparedUpdate& prepared, LockAttempt& attempt) const;

 private:
  void get(const Selection& selection, std::byte* to) const;

  const Window& window_;
  const Window::NodePeer& owner_;
  std::uint64_t elements_;
  SeqLock& seqlock_;
};

/// A read through the window over the group. It never blocks in MPI, and cannot be cancelled. All
/// arguments must outlive it.
class InterNodeRead {
 public:
  InterNodeRead(const Window& window, int owner, const ValueInfo& info, const Selection& selection,
                std::byte* to);
  InterNodeRead(const InterNodeRead&) = delete;
  InterNodeRead& operator=(const InterNodeRead&) = delete;

  /// Returns whether it has ended.
  bool poll();

  /// False if the read has met too many writers, or the tensor has left the heap.
  bool succeeded() const noexcept { return succeeded_; }
  int retries() const noexcept { return retries_; }
  bool requires_grad() const noexcept { return SeqLock::requires_grad(sequence_); }

 private:
  Task run();
  Task get_sequence();
  Task get_elements();
  Task complete();
  void start(std::uint64_t offset, void* to, std::size_t bytes);

  const Window& window_;
  int owner_;
  const ValueInfo& info_;
  const Selection& selection_;
  std::byte* to_;
  std::vector<MPI_Request> requests_;
  std::uint64_t sequence_ = 0;
  int retries_ = 0;
  bool succeeded_ = false;
  Task task_;
};

}  // namespace cohort::detail::rpc
