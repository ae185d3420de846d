#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

// A kernel of NCCL holds its GPU until its peers run theirs, so all ranks must launch in one order,
// across communicators. Collectives launch in the order that the program issued them.

namespace cohort::detail {

/// A place in this process's line for the right to launch. Thread-safe.
class Turn {
 public:
  /// Joins the line, behind any collectives that were postponed.
  static Turn for_collective();

  /// Joins it only if it holds no collective, which might be waiting for this message's peer.
  static std::optional<Turn> for_message();

  Turn(Turn&& other) noexcept : number_(std::exchange(other.number_, 0)) {}
  Turn& operator=(Turn other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Turn();

  bool has_come() const;

  /// Whether several collectives are in line, as when ranks have issued them in other orders.
  static bool is_contended();

 private:
  explicit Turn(std::uint64_t number) noexcept : number_(number) {}

  std::uint64_t number_;
};

/// While one lives, other ranks may launch collectives that this one has yet to issue.
class Commitment {
 public:
  Commitment();
  Commitment(const Commitment&) = delete;
  Commitment& operator=(const Commitment&) = delete;
  ~Commitment();

  static std::uint64_t count();
};

/// Collectives that were due, but are held back until the other ranks are known to have arrived.
class Postponed {
 public:
  /// Issues them after all, waiting if need be.
  virtual void issue() = 0;

 protected:
  ~Postponed() = default;
};

/// Has the next collective issue these first, so that timing has no say in the order.
void postpone(const std::shared_ptr<Postponed>& collectives);

/// Undoes that.
void withdraw(const Postponed& collectives);

}  // namespace cohort::detail
