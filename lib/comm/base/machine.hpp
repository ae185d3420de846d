#pragma once

#include <cstdint>

namespace cohort::detail::comm {

/// Where this process runs, as hashes that other ranks compare with their own.
struct ProcessLocation {
  std::uint64_t kernel;  ///< Containers on one machine share it, and so compete for its cores.
  std::uint64_t host;    ///< The kernel and the host name.
  std::uint64_t cores;   ///< The set of cores that the process may run on.
  std::int64_t core_count;
};

ProcessLocation find_process_location();

}  // namespace cohort::detail::comm
