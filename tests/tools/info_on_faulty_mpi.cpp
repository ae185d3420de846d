// cohort-info on a network that changes one byte of every large message, by MPI's profiling
// interface.

#include <mpi.h>

#include <list>
#include <mutex>
#include <vector>

#include "cohort-info/command.hpp"

namespace {

/// A damaged copy, which stays for good, or the message itself if it is small.
const void* damaged(const void* message, int count, MPI_Datatype type) {
  if (type != MPI_BYTE || count < 4096) return message;
  static std::mutex mutex;
  static std::list<std::vector<char>> copies;
  const std::lock_guard lock(mutex);
  const auto* const bytes = static_cast<const char*>(message);
  std::vector<char>& copy = copies.emplace_back(bytes, bytes + count);
  // In a word's lowest byte, and added rather than flipped, so that two faults do not cancel.
  ++copy[count / 8 * 4];
  return copy.data();
}

}  // namespace

extern "C" int MPI_Isend(const void* buffer, int count, MPI_Datatype type, int destination, int tag,
                         MPI_Comm comm, MPI_Request* request) {
  return PMPI_Isend(damaged(buffer, count, type), count, type, destination, tag, comm, request);
}

int main(int argc, char** argv) { return cohort::info::run_command(argc, argv); }
