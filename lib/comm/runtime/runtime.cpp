#include <cohort/comm/runtime.hpp>

#include <cstdlib>

#include "comm/runtime/bootstrap.hpp"
#include "comm/runtime/own_program.hpp"
#include "comm/runtime/tracing_hooks.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/error/report.hpp"
#include "gpu/gpu.hpp"
#include "tensor/rank_stream.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

Group adopt(Name name, MPI_Comm comm, const std::shared_ptr<Settings>& settings) {
  require_mpi(name.text);
  require_outside_handler(name.text);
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
  trace::prepare();
  return GroupAccess::make(
      open_channel(name, Communicator::duplicate(comm, *settings, name.text), settings));
}

/// Runtimes on two halves of a host would each count from 0, so there the launcher knows better.
int rank_in_host(const Group& group) {
  if (group.size() == ranks_in(MPI_COMM_WORLD)) return group.local_rank();
  // Slurm's comes last: under mpirun, it describes the daemon that started the rank.
  for (const char* variable :
       {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"}) {
    if (const char* value = std::getenv(variable))
      return static_cast<int>(std::max(0L, std::strtol(value, nullptr, 10)));
  }
  return group.local_rank();
}

}  // namespace

Runtime::Runtime(MPI_Comm comm, const RuntimeOptions& options)
    : world_(adopt("Runtime", comm, resolve_settings(options))) {
  // Only a warning, since how the job is launched is the host program's business.
  if (const auto problem = comm == MPI_COMM_WORLD ? describe_split_launch() : std::nullopt)
    warn("Runtime: " + *problem);
  gpu::prefer_device(rank_in_host(world_));
  tensor::set_random_rank(rank_in(MPI_COMM_WORLD));
  trace::start(world_);
}

Group Runtime::group(MPI_Comm comm) const {
  return adopt("Runtime::group", comm, channel_of(world_).settings());
}

}  // namespace cohort
