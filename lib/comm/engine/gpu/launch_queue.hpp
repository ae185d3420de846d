#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

// A kernel of NCCL holds its GPU until its peers run theirs, so all ranks must launch in one order,
// across communicators. Collectives launch in the order that the program issued them.

namespace cohort::detail::comm {

/// An entry in this process's launch queue. Only the first ticket's holder may launch NCCL kernels.
/// Thread-safe.
class LaunchTicket {
 public:
  /// Joins the queue, behind any collectives that were deferred.
  static LaunchTicket for_collective();

  /// Joins the queue, unless it holds a collective or a `LaunchReservation` exists: such a
  /// collective might be waiting for this message's peer.
  static std::optional<LaunchTicket> for_message();

  LaunchTicket(LaunchTicket&& other) noexcept : number_(std::exchange(other.number_, 0)) {}
  LaunchTicket& operator=(LaunchTicket other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~LaunchTicket();

  bool is_first() const;

  /// Whether several collectives are queued, as when ranks have issued them in other orders.
  static bool is_contended();

 private:
  explicit LaunchTicket(std::uint64_t number) noexcept : number_(number) {}

  std::uint64_t number_;
};

/// While a reservation exists, other ranks may launch collectives that this rank has yet to issue,
/// as in a backward pass. Messages then avoid NCCL.
class LaunchReservation {
 public:
  LaunchReservation();
  LaunchReservation(const LaunchReservation&) = delete;
  LaunchReservation& operator=(const LaunchReservation&) = delete;
  ~LaunchReservation();

  static std::uint64_t count();
};

/// Collectives that were due, but are deferred until the other ranks are known to have arrived.
class DeferredCollectives {
 public:
  /// Issues them after all, waiting if need be.
  virtual void issue() = 0;

 protected:
  ~DeferredCollectives() = default;
};

/// Makes the next collective issue these first, so that the launch order does not depend on timing.
void defer_launch(const std::shared_ptr<DeferredCollectives>& collectives);

/// Undoes `defer_launch`.
void cancel_deferred_launch(const DeferredCollectives& collectives);

}  // namespace cohort::detail::comm
