#pragma once

#include <mpi.h>

#include <array>
#include <cstdint>
#include <optional>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// Detects that no rank has work left or can get any, by Mattern's four-counter method.
///
/// A rank joins a round only while it has nothing to do, and only a message can give it more. If
/// two rounds in a row count the same messages sent, and as many handled, then none was sent or in
/// flight between them, and no rank can wake again. Call it under `lock_mpi`.
class TerminationDetector {
 public:
  enum class Outcome : std::uint8_t { undecided, terminated, aborted };

  explicit TerminationDetector(MPI_Comm comm) noexcept : comm_(comm) {}

  bool in_round() const noexcept { return in_round_; }

  /// `aborted_rank` is this rank, if its agent has been destroyed.
  void join(std::uint64_t sent, std::uint64_t handled, std::optional<int> aborted_rank);

  /// Gives the round's outcome, the same on all ranks, once it has ended.
  std::optional<Outcome> test();

  /// After `Outcome::aborted`: the lowest rank whose agent has been destroyed.
  int aborted_rank() const noexcept { return aborted_rank_; }

 private:
  MPI_Comm comm_;
  std::array<MPI_Request, 2> requests_{};
  std::array<std::uint64_t, 2> counts_{};
  std::optional<std::array<std::uint64_t, 2>> previous_counts_;
  int aborted_rank_ = 0;
  bool in_round_ = false;
};

}  // namespace cohort::detail::rpc
