#include "cohort-info/command.hpp"

#include <cstdlib>

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include <cohort/comm/run.hpp>

#include "cohort-info/report.hpp"
#include "cohort-info/self_check.hpp"
#include "cohort-info/survey.hpp"
#include "cohort-info/thread_levels.hpp"
#include "core/os/launcher.hpp"

namespace cohort::info {
namespace {

using namespace std::chrono_literals;

constexpr int usage_error = 2;

/// For messages that need no MPI, which may not start on a login node.
bool is_first_process() {
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const char* rank = std::getenv(variable)) return std::string_view(rank) == "0";
  }
  return true;
}

}  // namespace

int run_command(int argc, char** argv) {
  bool json = false;
  std::size_t bytes = 4 << 20;
  CLI::App app("Describes the MPI job that it runs in, checks Cohort there, and says what to set.",
               "cohort-info");
  app.footer(
      "Start it as you would the real job, as in: mpirun -np 8 cohort-info\n"
      "Exits with 0 if all results are right, 1 if not, and 2 for a bad option.");
  app.add_flag("--json", json, "Print one JSON object instead of text");
  app.add_option("--bytes", bytes, "Size of the largest array on a rank (default: 4MiB)")
      ->check(CLI::Range(4, 1 << 30).description(""))
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE");
  std::string launcher;
  app.add_option("--launcher", launcher,
                 "Start the job with this, such as 'srun -N2', and compare MPI's thread levels")
      ->type_name("COMMAND");
  // For the two jobs of --launcher. Not every launcher passes variables on to other hosts.
  std::string thread_level;
  bool ring_only = false;
  std::vector<double> serialized_ring;
  app.add_option("--thread-level", thread_level)->group("");
  app.add_flag("--ring-only", ring_only)->group("");
  app.add_option("--serialized-ring", serialized_ring)->expected(2)->group("");

  std::optional<std::string> refusal;
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    if (is_first_process()) fmt::print("{}", app.help());
    return 0;
  } catch (const CLI::ParseError& error) {
    refusal = error.what();
  }

  if (!refusal && !launcher.empty()) {
    if (detail::launched_processes() == 1)
      return compare_thread_levels(launcher,
                                   fmt::format("--bytes {}{}", bytes, json ? " --json" : ""));
    refusal = "--launcher starts the job itself, so run it without mpirun or srun in front";
  }
  if (!thread_level.empty()) setenv("COHORT_THREAD_LEVEL", thread_level.c_str(), 1);
  setenv("COHORT_TASK_FARM", "on", 1);  // A launcher of another MPI is a topic of the report.

  const auto body = [&](const Group& world) {
    // Inside the job, or the launcher could end rank 0 before it has spoken.
    if (refusal) {
      if (world.rank() == 0) fmt::print(stderr, "cohort-info: {}; see --help\n", *refusal);
      return usage_error;
    }
    const CheckResult ring = check_mpi_ring(world, bytes);
    if (ring_only) {
      if (world.rank() == 0) print_ring(ring);
      return ring.wrong_ranks.empty() ? 0 : 1;
    }
    Findings findings = survey(world);
    findings.mpi_ring = ring;
    if (!serialized_ring.empty()) {
      findings.serialized_ring = {
          ring.name, serialized_ring.front(), serialized_ring.back(), ring.large_bytes, {}};
    }
    findings.checks = check_collectives(world, bytes);
    if (world.rank() != 0) return 0;
    fmt::print("{}", json ? as_json(findings) : as_text(findings));
    return findings.all_correct() ? 0 : 1;
  };
  // Whoever runs this is waiting for the answer.
  return run(argc, argv, body, {.runtime = {.timeout = 2min, .warn_after = 15s}});
}

}  // namespace cohort::info
