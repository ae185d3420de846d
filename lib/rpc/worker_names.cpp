#include "rpc/worker_names.hpp"

#include <algorithm>

#include <cohort/comm/objects.hpp>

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

WorkerNames::WorkerNames(const Group& group, const std::string& own_name)
    : names_(all_gather_object(group, own_name.empty() ? default_name(group.rank()) : own_name)) {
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

std::string WorkerNames::describe(int rank) const {
  if (names_[rank] == default_name(rank)) return fmt::format("rank {}", rank);
  return fmt::format("rank {} ({})", rank, names_[rank]);
}

}  // namespace cohort::detail::rpc
