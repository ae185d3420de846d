#include "cohort-info/thread_levels.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include <fmt/core.h>

namespace cohort::info {
namespace {

constexpr std::string_view ring_label = "ring seconds: ";

std::string quoted_for_shell(const std::string& text) {
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

/// What a command prints, or nothing if it fails.
std::string output_of(const std::string& command) {
  std::FILE* const pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) return {};
  std::string output;
  std::array<char, 256> line{};
  while (std::fgets(line.data(), line.size(), pipe) != nullptr) output += line.data();
  return pclose(pipe) == 0 ? output : "";
}

}  // namespace

void print_ring(const CheckResult& ring) {
  fmt::print("{}{} {}\n", ring_label, ring.small_seconds, ring.large_seconds);
}

int compare_thread_levels(const std::string& launcher, const std::string& arguments) {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  const std::string job = fmt::format("{} {} {}", launcher, quoted_for_shell(program), arguments);
  const std::string output = output_of(job + " --thread-level serialized --ring-only");
  const std::size_t label = output.find(ring_label);
  if (label == std::string::npos) {
    fmt::print(stderr, "cohort-info: '{}' failed to run a job at thread level serialized\n",
               launcher);
    return 1;
  }
  char* rest = nullptr;
  const double small = std::strtod(output.c_str() + label + ring_label.size(), &rest);
  const double large = std::strtod(rest, nullptr);
  const std::string second =
      fmt::format("{} --thread-level multiple --serialized-ring {} {}", job, small, large);
  if (std::system(second.c_str()) == 0) return 0;
  fmt::print(stderr,
             "cohort-info: MPI's messages worked at thread level serialized, but the job failed at "
             "multiple. Try COHORT_THREAD_LEVEL=serialized\n");
  return 1;
}

}  // namespace cohort::info
