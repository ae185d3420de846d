#include "comm/mpi/communicator.hpp"

#include "comm/mpi/process.hpp"
#include "comm/wording.hpp"
#include "core/report.hpp"

namespace cohort::detail {

Communicator::~Communicator() {
  if (comm_ == MPI_COMM_NULL || !may_call_mpi()) return;
  const auto lock = lock_mpi();
  if (MPI_Comm_free(&comm_) != MPI_SUCCESS) warn("MPI_Comm_free failed");
}

Communicator Communicator::duplicate(MPI_Comm comm, Clock::duration timeout,
                                     std::string_view operation) {
  const auto copy = std::make_shared<MPI_Comm>(MPI_COMM_NULL);
  MPI_Request request = MPI_REQUEST_NULL;
  {
    const auto lock = lock_mpi();
    check_mpi(MPI_Comm_idup(comm, copy.get(), &request), "MPI_Comm_idup");
  }
  if (!wait_for(request, timeout)) {
    keep_forever(copy);
    fail<TimeoutError>("{}: not every rank of the communicator arrived within {}", operation,
                       in_words(timeout));
  }
  return Communicator(*copy);
}

bool wait_for(MPI_Request& request, Clock::duration timeout) {
  const auto start = Clock::now();
  int done = 0;
  wait_until([&] {
    const auto lock = lock_mpi();
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    return done != 0 || Clock::now() - start > timeout;
  });
  return done != 0;
}

}  // namespace cohort::detail
