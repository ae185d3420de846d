#include "rpc/worker_names.hpp"

#include <algorithm>
#include <tuple>

#include <cohort/comm/objects.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::rpc {
namespace {

std::string default_name(int rank) { return "worker" + std::to_string(rank); }

}  // namespace

std::string list_names(std::span<const std::string> names, std::size_t most) {
  std::string text = names.empty() ? "none" : "";
  for (const std::string& name : names.first(std::min(names.size(), most))) {
    text += fmt::format("{}\"{}\"", text.empty() ? "" : ", ", name);
  }
  return names.size() > most ? text + " and more" : text;
}

WorkerNames::WorkerNames(const Group& group, const std::string& own_name, bool is_polled) {
  std::tuple own{own_name.empty() ? default_name(group.rank()) : own_name, is_polled, 0};
  {
    const auto lock = comm::lock_mpi();
    comm::check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &std::get<int>(own)), "MPI_Comm_rank");
  }
  for (auto& [name, polled, job_rank] : all_gather_object(group, own)) {
    names_.push_back(std::move(name));
    polled_.push_back(polled);
    job_ranks_.push_back(job_rank);
  }
  std::ranges::sort(job_ranks_);
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto [entry, is_new] = ranks_.emplace(names_[rank], rank);
    if (is_new) continue;
    fail("Agent: ranks {} and {} are both called \"{}\"; give each worker its own name",
         entry->second, rank, names_[rank]);
  }
}

int WorkerNames::rank_of(std::string_view operation, const rpc::Worker& worker) const {
  const std::optional<std::string_view>& wanted = worker.name();
  if (!wanted) {
    if (worker.rank() >= 0 && worker.rank() < std::ssize(names_)) return worker.rank();
    fail("{}: there is no rank {} in the agent's group of {}", operation, worker.rank(),
         names_.size());
  }
  if (const auto entry = ranks_.find(*wanted); entry != ranks_.end()) return entry->second;
  fail("{}: no worker is called \"{}\"; the names are {}", operation, *wanted,
       list_names(names_, 8));
}

bool WorkerNames::includes(const WorkerNames& other) const {
  return std::ranges::includes(job_ranks_, other.job_ranks_);
}

std::string WorkerNames::describe(int rank) const {
  if (names_[rank] == default_name(rank)) return fmt::format("rank {}", rank);
  return fmt::format("rank {} ({})", rank, names_[rank]);
}

}  // namespace cohort::detail::rpc
