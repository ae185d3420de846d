#include "core/os/launcher.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include <fmt/core.h>

namespace cohort::detail::inline core {
namespace {

/// Empty if it cannot be read.
std::string process_file(long process, const char* name) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", process, name)).rdbuf();
  return text.str();
}

/// Whether `variable` describes another job. The ancestors that have it too are within the launched
/// task: wrappers such as shells, or an MPI program, which is then the real rank. The next is what
/// has set it, and Slurm's daemon for a batch script only passes on what sbatch had.
bool is_inherited(const char* variable) {
  const auto has = [](const std::string& text, const std::string& part) {
    return text.find(part) != std::string::npos;
  };
  long process = ::getppid();
  while (has('\0' + process_file(process, "environ"), fmt::format("{}{}=", '\0', variable))) {
    if (has(process_file(process, "maps"), "/libmpi")) return true;
    const std::string status = process_file(process, "status");
    const std::size_t parent = status.find("\nPPid:");
    if (parent == std::string::npos) return false;
    process = std::strtol(status.c_str() + parent + 6, nullptr, 10);
  }
  const std::string launcher = process_file(process, "cmdline");
  // Under srun --pty, one task has the user's shell, and the others do not run what is typed there.
  return launcher.starts_with("slurmstepd") &&
         (has(launcher, ".batch]") || std::getenv("SLURM_PTY_PORT") != nullptr);
}

}  // namespace

int launched_processes() {
  // Slurm's comes last: under mpirun, it counts the daemons that start the ranks.
  for (const char* variable :
       {"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* const text = std::getenv(variable);
    if (text == nullptr) continue;
    const auto count = static_cast<int>(std::strtol(text, nullptr, 10));
    return count <= 1 || is_inherited(variable) ? 1 : count;
  }
  return 1;
}

}  // namespace cohort::detail::inline core
