#pragma once

#include <cstdint>
#include <vector>

#include "core/async/task.hpp"
#include "rpc/references/latch.hpp"
#include "rpc/references/selection.hpp"
#include "rpc/references/window.hpp"

// Reads and writes of a tensor in another rank's heap. None runs the owner's code.

namespace cohort::detail {

enum class Attempt : std::uint8_t {
  done,
  locked,     ///< Try again later.
  ask_owner,  ///< Only a call will do.
};

/// A tensor in the heap of a rank on this host.
class NeighbourTensor {
 public:
  NeighbourTensor(const Window& window, const Window::Neighbour& owner, const ValueInfo& placement)
      : window_(window),
        owner_(owner),
        elements_(placement.elements),
        latch_(*reinterpret_cast<Latch*>(owner.memory + placement.latch)) {}

  bool is_present() const noexcept { return !Latch::is_vacated(latch_.stamp()); }
  bool requires_grad() const noexcept { return Latch::requires_grad(latch_.stamp()); }

  /// Reads beside writers a few times, counting the failures in `retries`, and then under the lock.
  Attempt read(const Selection& selection, std::byte* to, LockAttempt& attempt, int& retries) const;

  Attempt write(Change& change, LockAttempt& attempt) const;

 private:
  void get(const Selection& selection, std::byte* to) const;

  const Window& window_;
  const Window::Neighbour& owner_;
  std::uint64_t elements_;
  Latch& latch_;
};

/// A read through the window over the group. It never blocks in MPI, and cannot be cancelled. All
/// arguments must outlive it.
class DistantRead {
 public:
  DistantRead(const Window& window, int owner, const ValueInfo& placement,
              const Selection& selection, std::byte* to);
  DistantRead(const DistantRead&) = delete;
  DistantRead& operator=(const DistantRead&) = delete;

  /// Returns whether it has ended.
  bool poll();

  /// If not, it has met too many writers, or the tensor has left the heap.
  bool succeeded() const noexcept { return succeeded_; }
  int retries() const noexcept { return retries_; }
  bool requires_grad() const noexcept { return Latch::requires_grad(stamp_); }

 private:
  Task run();
  Task get_stamp();
  Task get_elements();
  Task complete();
  void start(std::uint64_t offset, void* to, std::size_t bytes);

  const Window& window_;
  int owner_;
  const ValueInfo& placement_;
  const Selection& selection_;
  std::byte* to_;
  std::vector<MPI_Request> requests_;
  std::uint64_t stamp_ = 0;
  int retries_ = 0;
  bool succeeded_ = false;
  Task task_;
};

}  // namespace cohort::detail
