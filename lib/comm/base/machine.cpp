#include "comm/base/machine.hpp"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <string>
#include <thread>

#include "core/os/hash.hpp"

namespace cohort::detail::comm {

ProcessLocation find_process_location() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  std::string boot_id;
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id)) boot_id = name.data();

  Hash cores;
  std::int64_t core_count = 0;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &allowed)) cores.add(core);
    }
    core_count = CPU_COUNT(&allowed);
  } else {
    core_count = std::thread::hardware_concurrency();
  }
  return {hash_of(boot_id), hash_of(boot_id, name.data()), cores.value(), core_count};
}

}  // namespace cohort::detail::comm
