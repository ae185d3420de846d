#include "rpc/termination_detector.hpp"

#include <cassert>
#include <climits>
#include <utility>

#include "comm/internal.hpp"

namespace cohort::detail::rpc {

void TerminationDetector::join(std::uint64_t sent, std::uint64_t handled,
                               std::optional<int> aborted_rank) {
  assert(!in_round_);
  counts_ = {sent, handled};
  aborted_rank_ = aborted_rank.value_or(INT_MAX);
  comm::check_mpi(MPI_Iallreduce(MPI_IN_PLACE, counts_.data(), 2, MPI_UINT64_T, MPI_SUM, comm_,
                                 &requests_.front()),
                  "MPI_Iallreduce");
  comm::check_mpi(
      MPI_Iallreduce(MPI_IN_PLACE, &aborted_rank_, 1, MPI_INT, MPI_MIN, comm_, &requests_.back()),
      "MPI_Iallreduce");
  in_round_ = true;
}

std::optional<TerminationDetector::Outcome> TerminationDetector::test() {
  for (MPI_Request& request : requests_) {
    int done = 0;
    comm::check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    if (done == 0) return {};
  }
  in_round_ = false;
  if (aborted_rank_ != INT_MAX) return Outcome::aborted;
  const bool unchanged = std::exchange(previous_counts_, counts_) == counts_;
  return unchanged && counts_[0] == counts_[1] ? Outcome::terminated : Outcome::undecided;
}

}  // namespace cohort::detail::rpc
