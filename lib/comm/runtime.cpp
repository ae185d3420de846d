#include <cohort/comm/runtime.hpp>

#include "comm/bootstrap.hpp"
#include "comm/mpi/process.hpp"
#include "core/report.hpp"

namespace cohort {
namespace {

using namespace detail;

Group adopt(Name name, MPI_Comm comm, const std::shared_ptr<Settings>& settings) {
  require_mpi(name.text);
  refuse_in_handler(name.text);
  if (comm == MPI_COMM_NULL) {
    fail("{}: the communicator is MPI_COMM_NULL; only its members may pass one", name.text);
  }
  int inter = 0;
  {
    const auto lock = lock_mpi();
    check_mpi(MPI_Comm_test_inter(comm, &inter), "MPI_Comm_test_inter");
  }
  if (inter != 0) {
    fail("{}: this is an intercommunicator; merge it with MPI_Intercomm_merge first", name.text);
  }
  return Group(open_channel(name, Communicator::duplicate(comm, *settings, name.text), settings));
}

}  // namespace

Runtime::Runtime(MPI_Comm comm, const RuntimeOptions& options)
    : world_(adopt("Runtime", comm, resolve_settings(options))) {}

Group Runtime::group(MPI_Comm comm) const {
  return adopt("Runtime::group", comm, world_.channel().settings());
}

}  // namespace cohort
